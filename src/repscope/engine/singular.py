"""Singular values of a cross-product, by the cheapest way that keeps the promised precision."""

import torch

from repscope.engine.precision import DOUBLE, SINGLE, Arithmetic

# Allowed error in the sum of the singular values, relative to that sum's natural size.
_TOLERANCE = 2e-5


def singular(
    matrix: torch.Tensor, size: float, arithmetic: Arithmetic, left: bool = False
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The singular values, descending, and with ``left`` their left vectors.

    The eigenvalues of MMᵀ come several times faster than an SVD, but squaring blurs the small
    ones. So each cheap way is tried, and kept if its error bound is small beside ``size``.
    """
    count = min(matrix.shape)
    short = matrix if left or len(matrix) == count else matrix.T
    for trial in () if arithmetic is DOUBLE else (SINGLE, DOUBLE):
        square = trial.gram(short.to(trial.operand))
        eps = torch.finfo(trial.operand).eps
        if trial is SINGLE and _error(square.diagonal(), eps) > _TOLERANCE * size:
            continue  # the rows' lengths already show a steep spectrum
        if left:
            squares, vectors = torch.linalg.eigh(square)
            vectors = vectors[:, -count:].flip(1)
        else:
            squares, vectors = torch.linalg.eigvalsh(square), None
        squares = squares[-count:].flip(0).double().clamp(min=0)
        if _error(squares, eps) <= _TOLERANCE * size:
            return squares.sqrt(), vectors
    if left:
        vectors, values, _ = torch.linalg.svd(matrix.double(), full_matrices=False)
        return values, vectors
    return torch.linalg.svdvals(matrix.double()), None


def _error(squares: torch.Tensor, eps: float) -> float:
    """How far the sum of roots can move if each square moves by eps times the largest."""
    squares = squares.double()
    return float(((squares + eps * squares.max()).sqrt() - squares.sqrt()).sum())
