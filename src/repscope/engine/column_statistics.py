"""The first pass over the rows: each column's least, greatest and total. These merge."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from repscope.core.devices import workers
from repscope.core.errors import InputError
from repscope.core.progress import task
from repscope.data.store.reader import StoredLayer
from repscope.distributed.group import current_group, memory_budget
from repscope.engine.precision import is_narrow
from repscope.engine.scanning import Chunk, scan, side_by_side
from repscope.engine.source import BLOCK, Source, spans

# A rough total sums runs of this many rows in float32, since casting them would triple the traffic.
_RUN = 32
# A column is far from zero if its mean is this many times its range. Float32 cannot centre it.
_FAR = 100
_CHUNK_NUMBERS = 2**23
# The least height of a block of a wide layer, which is cut into columns instead.
_TALL = 512


class ColumnStatistics(NamedTuple):
    """A number for each column of one layer, in float64."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray

    @property
    def far_from_zero(self) -> bool:
        width = self.high - self.low
        return bool(((np.abs(self.low) / _FAR > width) & (width > 0)).any())


class RunningColumnStatistics:
    """Running figures for several layers. They stay on the device until ``merged`` is called."""

    def __init__(self, dims: Sequence[int], device: torch.device, rough: bool = False) -> None:
        self._edges = list(pairwise(accumulate(dims, initial=0)))
        start = torch.tensor([[math.inf], [-math.inf], [0]], dtype=torch.float64, device=device)
        self._figures = start.repeat(1, sum(dims))
        self._rough = rough

    def measure(self, raw: torch.Tensor) -> torch.Tensor:
        """The figures of some rows. Any thread may call this."""
        if raw.is_cuda:
            block = raw if raw.is_floating_point() else raw.double()
            return torch.stack([*block.aminmax(dim=0), _total(block, self._rough)])
        height = min(len(raw), max(_TALL, BLOCK // raw.shape[1]))
        strips = [
            torch.cat([self._measure_block(part) for part in strip.split(BLOCK // height, 1)], 1)
            for strip in raw.split(height)
        ]
        return strips[0] if len(strips) == 1 else _combined(torch.stack(strips))

    def add(self, found: Sequence[torch.Tensor], first: int = 0) -> None:
        """Take in the figures of consecutive layers, from number ``first`` on."""
        own = self._figures[:, self._edges[first][0] : self._edges[first + len(found) - 1][1]]
        own.copy_(_combined(torch.stack([own, torch.cat(list(found), 1)])))

    @property
    def known_to_be_spoilt(self) -> bool:
        """Whether NaN or infinity has turned up. A GPU is not stopped to ask."""
        return not (self._figures.is_cuda or self._figures[2].isfinite().all())

    def merged(self) -> list[ColumnStatistics]:
        figures = _combined(torch.stack(current_group().gather(self._figures.cpu()))).numpy()
        return [ColumnStatistics(*figures[:, start:stop]) for start, stop in self._edges]

    def _measure_block(self, raw: torch.Tensor) -> torch.Tensor:
        block = raw.float() if is_narrow(raw.dtype) else raw.double()
        low, high = block.amin(0), block.amax(0)
        # A column that is constant here may vary elsewhere, so it counts as far too.
        size = np.abs(low.numpy())
        rough = self._rough and high.numpy().max() < 1e30 and size.max() < 1e30
        rough = rough and bool((size <= _FAR * (high - low).numpy()).all())
        return torch.stack([low, high, _total(block, rough)])


def _total(block: torch.Tensor, rough: bool) -> torch.Tensor:
    cut = len(block) - len(block) % _RUN if rough and is_narrow(block.dtype) else 0
    if not cut:
        return block.sum(0, dtype=torch.float64)
    runs = block[:cut].unflatten(0, (-1, _RUN)).sum(1, dtype=torch.float32)
    total = runs.sum(0, dtype=torch.float64)
    return total if cut == len(block) else total + block[cut:].sum(0, dtype=torch.float64)


def column_statistics(sources: Sequence[Source], rough: bool) -> list[ColumnStatistics]:
    """Read every row once, and refuse NaN and infinity.

    ``rough`` lets means be off by a millionth of their column's range.
    """
    if sources[0].device.type == "cuda":
        # A GPU is not asked whether a column is far from zero until the end, and may start again.
        rough = rough and all(source.on_gpu for source in sources)
    found = _one_pass(sources, rough)
    for index, source in enumerate(sources):
        spoilt = not np.isfinite(found[index].total).all()
        if rough and source.device.type == "cuda" and (spoilt or found[index].far_from_zero):
            (found[index],) = _one_pass([source], rough=False)
        if not np.isfinite(found[index].total).all():
            raise _not_finite(source)
    return found


def _one_pass(sources: Sequence[Source], rough: bool) -> list[ColumnStatistics]:
    n, device, dims = sources[0].n, sources[0].device, [source.dim for source in sources]
    if device.type == "cpu":
        copied = any(isinstance(s.matrix, StoredLayer) or s.order is not None for s in sources)
        least = min(_TALL, _CHUNK_NUMBERS // max(dims)) if copied else 2 * _TALL
        step = max(_CHUNK_NUMBERS // sum(dims), least)
    elif rough and all(source.order is None for source in sources):  # so no row is copied
        step = memory_budget(device) // (8 * max(dims))
    else:
        step = min(8 * _CHUNK_NUMBERS, memory_budget(device) // 32) // sum(dims)
    chunks = current_group().share(list(spans(n, max(16, step))))
    running = RunningColumnStatistics(dims, device, rough)

    def measured(item: tuple[Chunk, int]) -> torch.Tensor:
        return running.measure(item[0].raw(item[1]))

    def items() -> Iterator[tuple[Chunk, int]]:
        return ((chunk, i) for chunk in scan(sources, chunks) for i in range(len(sources)))

    tasks = side_by_side(sources, len(sources) * len(chunks))
    with (
        workers(device, tasks, 10 * n * sum(dims)) as run,
        task("Reading layers", len(chunks)) as advance,
    ):
        results = run(measured, items())
        for _ in chunks:
            running.add([next(results) for _ in sources])
            current_group().check()
            advance(1)
            if running.known_to_be_spoilt:
                break
    return running.merged()


def _combined(figures: torch.Tensor) -> torch.Tensor:
    return torch.stack([figures[:, 0].amin(0), figures[:, 1].amax(0), figures[:, 2].sum(0)])


def _not_finite(source: Source) -> InputError:
    for rows in source.row_blocks():
        block = source.read(rows)
        if not block.isfinite().all():
            row, column = (~block.isfinite()).nonzero()[0].tolist()
            what = "NaN" if block[row, column].isnan() else "infinity"
            return InputError(
                f"Layer {source.name!r} holds {what} at row "
                f"{int(source.taking(torch.tensor(rows.start + row)))}, column {column} (counting "
                "from 0). Leave that sample out, or run the model in a wider dtype."
            )
    return InputError(f"Layer {source.name!r} is too large to sum in float64. Scale it down.")
