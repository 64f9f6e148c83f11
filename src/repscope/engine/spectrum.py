"""A layer's singular values and vectors, from the smaller of its two Gram matrices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from repscope.core import memory
from repscope.engine.layer import ALL, BLOCK, Layer, spans
from repscope.engine.planner import spectrum_route
from repscope.engine.precision import DOUBLE, is_narrow

_EPS32, _EPS64 = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The decomposition of a centred, scaled layer.

    Attributes:
        values: Its min(dim, n − 1) singular values, descending.
        vectors: The matching right vectors on the covariance route, the left on the Gram route.
        squares: Each column's sum of squares.
    """

    layer: Layer
    route: str
    values: torch.Tensor
    vectors: torch.Tensor | None
    squares: torch.Tensor

    def rank(self, eps: float) -> int:
        """The number of singular values above what rounding at this precision could make."""
        return max(1, int((self.values > tolerance(self.layer, self.squares, eps)).sum()))

    def directions(self, count: int) -> torch.Tensor:
        """The first principal axes, as the columns of a dim by ``count`` matrix."""
        assert self.vectors is not None
        if self.route == "covariance":
            return self.vectors[:, :count]
        weights = self.vectors[:, :count] / self.values[:count]
        return torch.cat([block @ weights for block in _blocks(self.layer, "gram")])

    def basis(self, rows: slice, count: int) -> torch.Tensor:
        """Some rows of the first left singular vectors: the whitened layer."""
        assert self.vectors is not None
        if self.route == "gram":
            return self.vectors[rows, :count]
        return self.layer.centred(rows) @ self._whitener[:, :count]

    @cached_property
    def _whitener(self) -> torch.Tensor:
        assert self.vectors is not None
        return self.vectors / self.values


def decompose(layer: Layer, route: str = "auto", vectors: bool = True) -> Spectrum:
    route = spectrum_route(route, layer)
    size = layer.n if route == "gram" else layer.dim
    memory.require(
        (4 if vectors else 2) * 8 * size**2,
        f"The spectrum of layer {layer.name!r}, {layer.n:,} rows by {layer.dim:,},",
        "Use fewer rows, or pool the layer to fewer features.",
    )
    product = torch.zeros(size, size, dtype=torch.float64, device=layer.device)
    squares = []
    for block in _blocks(layer, route):
        product += DOUBLE.gram(block.T)
        if route == "gram":
            squares.append(block.square().sum(1))
    column_squares = torch.cat(squares) if squares else product.diagonal().clone()

    keep = min(layer.dim, layer.n - 1)
    if vectors:
        eigenvalues, found = torch.linalg.eigh(product)
        found = found[:, -keep:].flip(1)
    else:
        eigenvalues, found = torch.linalg.eigvalsh(product), None
    eigenvalues = eigenvalues[-keep:].flip(0).clamp(min=0)
    values = eigenvalues.sqrt()

    # Squaring leaves an error of about 1e-15 of the largest eigenvalue. Where that blurs one which
    # the input's precision can resolve, QR gives it without squaring.
    noise = tolerance(layer, column_squares, min(layer.eps, _EPS32))
    blurred = eigenvalues < (1e-10 if is_narrow(layer.dtype) else 1e-7) * eigenvalues[0]
    if (blurred & (eigenvalues + 1e-15 * eigenvalues[0] > noise**2)).any():
        triangle = product[:0]
        for block in _blocks(layer, route):
            triangle = torch.linalg.qr(torch.cat([triangle, block]), mode="r").R
        if vectors:
            _, values, right = torch.linalg.svd(triangle, full_matrices=False)
            found = right[:keep].T
        else:
            values = torch.linalg.svdvals(triangle)
        values = values[:keep]
    floor = tolerance(layer, column_squares, _EPS64)
    values[1:][values[1:] <= floor] = 0
    return Spectrum(layer, route, values, found, column_squares)


def tolerance(layer: Layer, squares: torch.Tensor, eps: float) -> float:
    """The largest singular value that rounding alone would give this layer.

    Rounding acts on the raw numbers, offsets included, and its errors are independent, so it
    grows with √n + √d. The usual max(n, d)·eps·σ₁ would leave a float16 layer no rank at all.
    """
    n, dim = layer.n, layer.dim
    typical = (squares / n + (layer.mean * layer.scale).square()).sqrt()
    typical = typical[squares > 0] if squares.any() else typical
    # A huge unit's rounding can add one direction; it must not drown all the others.
    usual = typical.clamp(max=4 * float(typical.median())) if eps > _EPS32 else typical
    stored = 0.4 * eps * (math.sqrt(n) * usual.max() + usual.norm())
    computed = 4 * min(eps, _EPS32) * typical.norm() * (math.sqrt(n / dim) + 1)
    decomposed = _EPS64 * max(n, dim) * squares.sum().sqrt()
    return max(float(stored), float(computed), float(decomposed))


def _blocks(layer: Layer, route: str) -> Iterator[torch.Tensor]:
    """Blocks whose ``block.T @ block`` add up to the route's matrix."""
    if route == "covariance":
        return (layer.centred(rows) for rows in layer.row_blocks(least=min(2048, 4 * layer.dim)))
    return (layer.centred(ALL, units).T for units in spans(layer.dim, max(2048, BLOCK // layer.n)))
