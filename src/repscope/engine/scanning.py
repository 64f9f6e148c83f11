"""One pass over several layers, a chunk of rows at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from repscope.core.devices import workers
from repscope.core.progress import track
from repscope.distributed.group import current_group, memory_budget
from repscope.engine.source import Replayed, Source, spans

_READERS = 8
_UPLOAD_BYTES = 2**28


class Chunk(NamedTuple):
    """``raw(i)`` gives these rows of source ``i`` on its device. Any thread may call it."""

    rows: slice
    raw: Callable[[int], torch.Tensor]


def scan(sources: Sequence[Source], chunks: Sequence[slice]) -> Iterator[Chunk]:
    """The chunks, which ascend, in turn."""
    if not chunks:
        return iter(())
    if sources[0].is_replayed:
        return _replayed(sources, chunks)
    if sources[0].device.type == "cuda" and not all(source.on_gpu for source in sources):
        return _uploaded(sources, chunks)
    return (Chunk(rows, partial(_raw, sources, rows)) for rows in chunks)


def summed(
    sources: Sequence[Source], measure: Callable[[int, torch.Tensor], torch.Tensor]
) -> list[torch.Tensor]:
    """For each source, the sum of ``measure(its number, some raw rows)`` over all ranks' rows."""
    device = sources[0].device
    empty = (torch.zeros(0, s.dim, dtype=s.dtype, device=device) for s in sources)
    totals = [measure(index, raw) for index, raw in enumerate(empty)]

    def add(chunk: Chunk, index: int) -> None:
        totals[index] += measure(index, chunk.raw(index))

    chunks = current_group().share(list(max(sources, key=lambda source: source.dim).row_blocks()))
    flops = sum(100 * source.n * source.dim for source in sources)
    with workers(device, side_by_side(sources, len(sources)), flops) as run:
        for chunk in track(scan(sources, chunks), "Reading layers", len(chunks)):
            list(run(partial(add, chunk), range(len(sources))))
            current_group().check()
    current_group().sum(*totals)
    return totals


def resident(sources: Sequence[Source]) -> Sequence[Source]:
    """Move layers to their GPU if they fit, so that they cross the bus only once."""
    away = [s for s in sources if s.device.type == "cuda" and not s.on_gpu]
    if not away or current_group().size > 1:  # a rank reads only its share of the rows
        return sources
    budget = memory_budget(away[0].device)
    if sum(s.n * s.dim * s.dtype.itemsize for s in away) > budget:
        return sources
    copies = [torch.empty(s.n, s.dim, dtype=s.dtype, device=s.device) for s in away]
    step = min(_UPLOAD_BYTES, budget // 8) // sum(s.dim * s.dtype.itemsize for s in away)
    unordered = [replace(source, order=None) for source in away]
    for chunk in scan(unordered, list(spans(away[0].n, step))):
        for index, copy in enumerate(copies):
            copy[chunk.rows] = chunk.raw(index)
    moved = {s: replace(s, matrix=copy) for s, copy in zip(away, copies, strict=True)}
    return [moved.get(source, source) for source in sources]


def side_by_side(sources: Sequence[Source], tasks: int) -> int:
    """How many tasks may run at once during a scan. A model that is replayed needs all cores."""
    return 1 if sources[0].is_replayed else tasks


def _raw(sources: Sequence[Source], rows: slice, index: int) -> torch.Tensor:
    return sources[index].raw(rows)


def _replayed(sources: Sequence[Source], chunks: Sequence[slice]) -> Iterator[Chunk]:
    matrices = [source.matrix for source in sources if isinstance(source.matrix, Replayed)]
    runs = {replay: replay(chunks) for replay in dict.fromkeys(m.replay for m in matrices)}
    for rows in chunks:
        given = {replay: next(run) for replay, run in runs.items()}
        blocks = [given[m.replay][m.name].to(sources[0].device) for m in matrices]
        yield Chunk(rows, blocks.__getitem__)


def _uploaded(sources: Sequence[Source], chunks: Sequence[slice]) -> Iterator[Chunk]:
    """While the GPU works on one chunk, the next is copied to it, and the one after is read."""
    device = sources[0].device
    computing, copying = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def fill(source: Source, rows: slice, buffer: torch.Tensor) -> torch.Tensor:
        return buffer.copy_(source.read(rows))

    def start_reading(rows: slice) -> dict[int, Future[torch.Tensor]]:
        height = rows.stop - rows.start
        # Only a copy from pinned memory can run beside the GPU's work.
        return {
            i: pool.submit(
                fill, s, rows, torch.empty(height, s.dim, dtype=s.dtype, pin_memory=True)
            )
            for i, s in enumerate(sources)
            if not s.on_gpu
        }

    finished: deque[torch.cuda.Event] = deque()
    with ThreadPoolExecutor(_READERS) as pool:
        reading = start_reading(chunks[0])
        for index, rows in enumerate(chunks, 1):
            read = {i: future.result() for i, future in reading.items()}
            reading = start_reading(chunks[index]) if index < len(chunks) else {}
            if len(finished) == 2:  # or uploads would pile up ahead of slower work
                finished.popleft().synchronize()
            with torch.cuda.stream(copying):
                copies = {i: block.to(device, non_blocking=True) for i, block in read.items()}
            computing.wait_stream(copying)
            for copy in copies.values():
                copy.record_stream(computing)
            blocks = [copies[i] if i in copies else s.raw(rows) for i, s in enumerate(sources)]
            yield Chunk(rows, blocks.__getitem__)
            finished.append(computing.record_event())
