"""Decompositions of many small matrices: side by side on a CPU, and as batches on a GPU."""

from collections.abc import Sequence

import torch

from repscope.core.devices import budget, workers
from repscope.engine.precision import DOUBLE, SINGLE, Precision
from repscope.engine.source import spans

Decomposed = tuple[torch.Tensor, torch.Tensor | None]

# Allowed error in the sum of the singular values, relative to that sum's natural size.
_TOLERANCE = 2e-5
# The solver's copy, vectors and workspace, in matrices.
_WORKSPACE = 6
_MANY = 256


def eigen(matrices: Sequence[torch.Tensor], vectors: bool) -> list[Decomposed]:
    """The eigenvalues of symmetric matrices, ascending, and with ``vectors`` those too."""
    alike: dict[torch.Size, list[int]] = {}
    for index, matrix in enumerate(matrices):
        alike.setdefault(matrix.shape, []).append(index)
    batches = []
    for indices in alike.values():
        first = matrices[indices[0]]
        most = budget(first.device) // (_WORKSPACE * first.nbytes) if first.is_cuda else 1
        batches += [indices[part] for part in spans(len(indices), most)]

    def solve(batch: list[int]) -> dict[int, Decomposed]:
        stack = torch.stack([matrices[index] for index in batch])
        if vectors:
            return dict(zip(batch, zip(*torch.linalg.eigh(stack), strict=True), strict=True))
        return {i: (v, None) for i, v in zip(batch, torch.linalg.eigvalsh(stack), strict=True)}

    flops = sum(10 * len(matrix) ** 3 for matrix in matrices)
    found: dict[int, Decomposed] = {}
    with workers(matrices[0].device, len(batches), flops) as run:
        for part in run(solve, batches):
            found |= part
    return [found[index] for index in range(len(matrices))]


def singular(
    asked: Sequence[tuple[torch.Tensor, float]], precision: Precision, left: bool = False
) -> list[Decomposed]:
    """Each matrix's singular values, descending, and with ``left`` their left vectors.

    The eigenvalues of MMᵀ come several times faster than an SVD, but squaring blurs the small
    ones. So each cheap way is tried, and kept if its error bound is small beside the size that
    comes with the matrix.
    """
    found: dict[int, Decomposed] = {}
    for trial in () if precision is DOUBLE else (SINGLE, DOUBLE):
        eps, squared = torch.finfo(trial.operand).eps, {}
        for index, (matrix, size) in enumerate(asked):
            # The bound is on the values. Errors in the vectors average out only over many.
            if index not in found and (trial is DOUBLE or not left or min(matrix.shape) >= _MANY):
                short = matrix if left or len(matrix) == min(matrix.shape) else matrix.T
                square = trial.gram(short.to(trial.operand))
                # The rows' lengths may already show a steep spectrum.
                if trial is DOUBLE or _error(square.diagonal(), eps) <= _TOLERANCE * size:
                    squared[index] = square
        solved = eigen(list(squared.values()), left) if squared else []
        for index, (squares, vectors) in zip(squared, solved, strict=True):
            count = min(asked[index][0].shape)
            squares = squares[-count:].flip(0).double().clamp(min=0)
            if _error(squares, eps) <= _TOLERANCE * asked[index][1]:
                found[index] = (
                    squares.sqrt(),
                    None if vectors is None else vectors[:, -count:].flip(1),
                )
    return [found.get(i) or _exactly(matrix.double(), left) for i, (matrix, _) in enumerate(asked)]


def _exactly(matrix: torch.Tensor, left: bool) -> Decomposed:
    if not left:
        return torch.linalg.svdvals(matrix), None
    vectors, values, _ = torch.linalg.svd(matrix, full_matrices=False)
    return values, vectors


def _error(squares: torch.Tensor, eps: float) -> float:
    """How far the sum of roots can move if each square moves by eps times the largest."""
    squares = squares.double()
    return float(((squares + eps * squares.max()).sqrt() - squares.sqrt()).sum())
