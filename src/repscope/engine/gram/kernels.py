"""Kernel matrices, produced one tile at a time."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch

from repscope.core.errors import InputError, UndefinedError
from repscope.data.arrays import as_tensor
from repscope.engine.gram.median import median_squared_distance
from repscope.engine.layer import Layer
from repscope.engine.precision import DOUBLE, Precision
from repscope.engine.source import ALL, spans

# Columns multiplied at a time, so that a very wide layer is never centred whole. Rows that lie a
# power of two apart would compete for the same lines of the cache.
_COLUMNS = 4080


class Kernel(Protocol):
    """A layer's n by n kernel, to within an added constant, which centring removes."""

    layer: Layer

    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None: ...


class Linear:
    """Inner products of centred rows. With ``hold``, rows are centred once and kept."""

    def __init__(self, layer: Layer, precision: Precision, hold: bool = False) -> None:
        self.layer = layer
        self.precision = precision
        self._held = layer.centred(ALL, dtype=precision.operand) if hold else None

    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None:
        for index, features in enumerate(spans(self.layer.dim, _COLUMNS)):
            x, into = self._block(rows, features), None if index else out
            if rows == columns:
                part = self.precision.gram(x, into)
            else:
                part = self.precision.product(x, self._block(columns, features), into)
            if index:
                out += part

    def _block(self, rows: slice, features: slice) -> torch.Tensor:
        if self._held is not None:
            return self._held[rows, features]
        return self.layer.centred(rows, features, dtype=self.precision.operand)


class SquaredDistance(Linear):
    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None:
        super().tile(rows, columns, out)
        out.mul_(-2).add_(self.norms[rows, None]).add_(self.norms[columns]).clamp_(min=0)
        if rows == columns:
            out.fill_diagonal_(0)

    @cached_property
    def norms(self) -> torch.Tensor:
        """Each centred row's squared length."""
        blocks = (self._block(rows, ALL) for rows in self.layer.row_blocks())
        return torch.cat([block.square().sum(1) for block in blocks])


class Distance(SquaredDistance):
    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None:
        super().tile(rows, columns, out)
        # Taking off a typical distance here spares the centring a cancellation.
        out.sqrt_().sub_(self._typical)

    @cached_property
    def _typical(self) -> float:
        return math.sqrt(2 * float(self.norms.median()))


class Bandwidth(NamedTuple):
    """A layer's median squared distance, and whether its distances need float64."""

    median: float
    delicate: bool

    @staticmethod
    def of(layer: Layer, precision: Precision, hold: bool, threshold: float) -> "Bandwidth":
        squares = SquaredDistance(layer, precision, hold)
        typical, median = float(squares.norms.mean()), _median(squares)
        # Distances far below the rows' lengths are lost in float32.
        delicate = precision is not DOUBLE and min(1, threshold**2) * median < 0.01 * typical
        if delicate:
            median = _median(SquaredDistance(layer, DOUBLE))
        if median <= 1e-13 * typical:
            raise UndefinedError(
                f"Layer {layer.name!r} has no RBF bandwidth: over half of its pairs of rows "
                "coincide. Use cka_debiased."
            )
        return Bandwidth(median, delicate)


def _median(squares: SquaredDistance) -> float:
    sample = torch.randperm(squares.layer.n, generator=torch.Generator().manual_seed(0))[:512]
    pilot = SquaredDistance(squares.layer.shuffled(sample), squares.precision)
    return median_squared_distance(squares.tile, squares.norms, whole(pilot, squares.norms.dtype))


class Gaussian:
    """exp(−d²/2s²), where s is ``threshold`` times the median distance."""

    def __init__(
        self, layer: Layer, precision: Precision, hold: bool, threshold: float, width: Bandwidth
    ) -> None:
        self.layer = layer
        precision, hold = (DOUBLE, False) if width.delicate else (precision, hold)
        self._squares = SquaredDistance(layer, precision, hold)
        self._rate = -1 / (2 * threshold**2 * width.median)
        self._at_median = math.expm1(self._rate * width.median)

    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None:
        dtype = self._squares.precision.result
        squares = out if out.dtype == dtype else torch.empty_like(out, dtype=dtype)
        self._squares.tile(rows, columns, squares)
        out.copy_(squares.mul_(self._rate).expm1_().sub_(self._at_median))


class Custom:
    """A user's function of two blocks of raw rows."""

    def __init__(self, layer: Layer, function: Callable[[Any, Any], Any]) -> None:
        self.layer = layer
        self._function = function

    def tile(self, rows: slice, columns: slice, out: torch.Tensor) -> None:
        x, y = (self.layer.raw(part).to(torch.float64, copy=True) for part in (rows, columns))
        values = as_tensor(self._function(x, y), "The kernel's result")
        where = f"On layer {self.layer.name!r}, the kernel returned"
        if values.shape != out.shape:
            raise InputError(
                f"{where} shape {tuple(values.shape)} for {len(x)} and {len(y)} rows. "
                "kernel(x, y) must give a value for each row of x with each row of y."
            )
        out.copy_(values)
        if not out.isfinite().all():
            raise InputError(f"{where} NaN or infinity. Rescale the rows inside it.")
        if rows == columns and (out - out.T).abs().max() > 1e-4 * out.abs().max():
            raise InputError(f"{where} a matrix that is not symmetric. k(x, y) must be k(y, x).")


def whole(kernel: Kernel, dtype: torch.dtype) -> torch.Tensor:
    """All of a kernel matrix, for callers that have checked that it fits."""
    n = kernel.layer.n
    out = torch.empty(n, n, dtype=dtype, device=kernel.layer.device)
    kernel.tile(slice(0, n), slice(0, n), out)
    return out
