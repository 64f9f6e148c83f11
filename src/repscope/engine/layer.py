"""A layer as the engine reads it: checked once, then shifted and scaled before any product."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch

from repscope.core.errors import InputError
from repscope.core.progress import track
from repscope.data.activations import Activations, Matrix
from repscope.engine.devices import pick_device, workers
from repscope.engine.precision import is_narrow

ALL = slice(None)
CONSTANT = "is constant: all its rows are alike"

# Numbers read at a time: large enough to amortise a call, small enough to stay in cache.
BLOCK = 2**19
# One input, run in different batches, differs by up to this many eps: in most units, and in any.
_TYPICAL_NOISE, _WORST_NOISE = 32, 256
_HALF_EPS = {"float16": 2**-10, "bfloat16": 2**-7}


class Rows(Protocol):
    """Anything that the engine can multiply, a block of rows at a time."""

    @property
    def n(self) -> int: ...
    @property
    def dim(self) -> int: ...
    @property
    def device(self) -> torch.device: ...
    def centred(self, rows: slice, *, dtype: torch.dtype) -> torch.Tensor: ...


def spans(total: int, step: int, start: int = 0) -> Iterator[slice]:
    step = max(1, step)
    return (slice(first, min(first + step, total)) for first in range(start, total, step))


@dataclass(frozen=True, eq=False)
class Source:
    """A named matrix, read in a given order of rows onto a device.

    ``rounding`` is the eps of the model that made it, if that is coarser than its dtype's.
    """

    name: str
    matrix: Matrix
    device: torch.device
    order: torch.Tensor | None
    rounding: float = field(default=0.0, kw_only=True)

    @property
    def n(self) -> int:
        return self.matrix.shape[0] if self.order is None else len(self.order)

    @property
    def dim(self) -> int:
        return self.matrix.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        return self.matrix.dtype

    @property
    def eps(self) -> float:
        """The relative precision of the input. Whole numbers are exact."""
        dtype = self.dtype if self.dtype.is_floating_point else torch.float64
        return max(self.rounding, torch.finfo(dtype).eps)

    def raw(self, rows: slice, columns: slice = ALL) -> torch.Tensor:
        """The input's own numbers. Never write to them."""
        return self.matrix[rows if self.order is None else self.order[rows], columns].to(
            self.device
        )

    def row_blocks(self, least: int = 1) -> Iterator[slice]:
        return spans(self.n, max(least, BLOCK // self.dim))

    def taking(self, rows: torch.Tensor) -> torch.Tensor:
        return rows if self.order is None else self.order[rows]


@dataclass(frozen=True, eq=False)
class Layer(Source):
    """A source with what one pass over it shows.

    Attributes:
        mean: The column means, in float64.
        scale: The power of two that brings the centred values within [-1, 1].
        peak: The largest raw magnitude.
        varies: Which columns change by more than rounding.
    """

    mean: torch.Tensor
    scale: float
    peak: float
    varies: torch.Tensor
    constant: bool

    def centred(
        self, rows: slice, columns: slice = ALL, *, dtype: torch.dtype = torch.float64
    ) -> torch.Tensor:
        """``(x - mean) * scale``, in a new tensor."""
        block, mean = self.raw(rows, columns), self.mean[columns]
        fits_single = is_narrow(self.dtype) and self.peak < 1e30 and self.scale < 1e30
        if dtype == torch.float64 or not fits_single:
            return block.to(torch.float64, copy=True).sub_(mean).mul_(self.scale).to(dtype)
        # The mean goes in two float32 parts: next to a large offset, one would leave a residue.
        coarse = mean.float()
        residue = ((coarse - mean) * self.scale).float()
        shifted = block.float() - coarse
        return torch.add(residue, shifted, alpha=self.scale, out=shifted).to(dtype)

    def shuffled(self, order: torch.Tensor) -> "Layer":
        """The same rows in another order, or a part of them centred as the whole is."""
        return replace(self, order=self.taking(order))

    def subset(self, rows: torch.Tensor) -> "Layer":
        """Some of the rows, centred afresh."""
        return profile(
            Source(self.name, self.matrix, self.device, self.taking(rows), rounding=self.rounding)
        )


def open_layers(
    acts: Activations,
    device: str | torch.device = "auto",
    order: torch.Tensor | None = None,
    names: str | Sequence[str] | None = None,
) -> list[Layer]:
    """Check and profile layers. ``order`` picks and arranges the rows."""
    place = pick_device(device)
    if place.type not in ("cpu", "cuda"):
        raise InputError(f"Measuring needs float64, so use 'cpu' or 'cuda', not {place.type!r}.")
    names = [names] if isinstance(names, str) else names
    rounding = _HALF_EPS.get(acts.meta.get("model_dtype", ""), 0.0)
    sources = [
        Source(name, acts.matrix(name), place, order, rounding=rounding)
        for name in names or acts.layers
    ]
    with workers(place, len(sources), 50 * sum(s.n * s.dim for s in sources)) as run:
        return list(track(run(profile, sources), "Reading layers", len(sources)))


def profile(source: Source) -> Layer:
    total = torch.zeros(source.dim, dtype=torch.float64, device=source.device)
    low, high = total + math.inf, total - math.inf
    for rows in source.row_blocks(least=16):
        block = source.raw(rows)
        block = block.float() if is_narrow(block.dtype) else block.double()
        torch.minimum(low, block.amin(0), out=low)
        torch.maximum(high, block.amax(0), out=high)
        total += block.sum(0, dtype=torch.float64)
        if not total.isfinite().all():
            raise _not_finite(source, block, rows)

    width = high - low
    magnitude = torch.maximum(low.abs(), high.abs())
    moving = width > 0
    spread = float(width.max())
    return Layer(
        source.name,
        source.matrix,
        source.device,
        source.order,
        rounding=source.rounding,
        mean=torch.where(moving, total / source.n, low),
        scale=math.ldexp(1, min(-math.frexp(spread)[1], 1000)),
        peak=float(magnitude.max()),
        varies=width > min(source.eps, torch.finfo(torch.float32).eps) * magnitude,
        constant=_only_rounding(width[moving], magnitude[moving], source),
    )


def _only_rounding(width: torch.Tensor, magnitude: torch.Tensor, source: Source) -> bool:
    """Whether units with these ranges and sizes differ by no more than rounding."""
    if not len(width):
        return True
    # A unit that is a near-zero sum of large terms carries the noise of those terms.
    steps = width / magnitude.clamp(min=magnitude.median()) / source.eps
    if source.eps > 1e-4:  # half-precision rounding swamps the arithmetic's
        return bool(steps.max() <= 1)
    return bool(steps.median() <= _TYPICAL_NOISE and steps.max() <= _WORST_NOISE)


def _not_finite(source: Source, block: torch.Tensor, rows: slice) -> InputError:
    if block.isfinite().all():
        return InputError(f"Layer {source.name!r} is too large to sum in float64. Scale it down.")
    row, column = (~block.isfinite()).nonzero()[0].tolist()
    value = float(block[row, column])
    row += rows.start
    return InputError(
        f"Layer {source.name!r} holds {'NaN' if math.isnan(value) else 'infinity'} at row "
        f"{row if source.order is None else int(source.order[row])}, column {column} (counting "
        "from 0). Leave that sample out, or run the model in a wider dtype."
    )
