"""Activations that are kept nowhere: the models are run again for each reading of the rows."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, count
from typing import Any, NamedTuple

import numpy as np
import torch

from repscope.core.errors import InputError
from repscope.data.block import Block
from repscope.data.readers.digest import feed
from repscope.data.readers.samples import Sample
from repscope.distributed.group import current_group
from repscope.engine.column_statistics import RunningColumnStatistics
from repscope.engine.layer import Layer, layers_from
from repscope.engine.source import Replayed, Source, model_rounding
from repscope.models.capture.job import Job
from repscope.models.capture.sharding import merge_remarks, work_shards
from repscope.models.checking import CheckedSamples

_CHANGED = (
    "The data gave different samples when it was read again, and on the fly it is read more than "
    "once. Turn off shuffling of streams and random augmentation, or capture into stores."
)


class _Mark(NamedTuple):
    """A block of the first run: the number of the sample after it, and its samples' rows."""

    done: int
    sizes: np.ndarray


@dataclass(frozen=True, eq=False)
class Replay:
    """A model's rows on demand. Its run can start at each of ``rows``, with that sample."""

    job: Job
    rows: Sequence[int]
    samples: Sequence[int]

    def __call__(self, chunks: Sequence[slice]) -> Iterator[dict[str, torch.Tensor]]:
        first = bisect_right(self.rows, chunks[0].start) - 1
        last = bisect_left(self.rows, chunks[-1].stop)
        blocks = self.job.blocks(self.samples[first], self.samples[last])
        held: deque[tuple[int, int, Block]] = deque()
        reached = self.rows[first]
        for rows in chunks:
            while held and held[0][1] <= rows.start:
                held.popleft()
            while reached < rows.stop:
                if (found := next(blocks, None)) is None:
                    raise InputError(_CHANGED)
                held.append((reached, reached := reached + sum(found[0].counts), found[0]))
            cuts = [(b, slice(max(0, rows.start - at), rows.stop - at)) for at, _, b in held]
            yield {
                name: torch.cat([b.layers[name][c] for b, c in cuts]) for name in self.job.widths
            }

    def sources(self, device: torch.device) -> list[Source]:
        job, rounding = self.job, model_rounding(self.job.describe())
        matrices = (
            Replayed(name, (self.rows[-1], width), job.dtypes[name], self)
            for name, width in job.widths.items()
        )
        return [Source(m.name, m, device, None, rounding=rounding) for m in matrices]


def expected_sources(jobs: Sequence[Job], device: torch.device) -> list[Source]:
    """Layers of about the size that the jobs will give, to plan with."""
    rows = [0, max(2, round(jobs[0].rows))]
    return [source for job in jobs for source in Replay(job, rows, ()).sources(device)]


def first_run(jobs: Sequence[Job], device: torch.device) -> tuple[list[Layer], torch.Tensor]:
    """Run the models side by side for their column statistics, and each sample's row count."""
    firsts = list(accumulate((len(job.widths) for job in jobs), initial=0))
    statistics = RunningColumnStatistics(
        [width for job in jobs for width in job.widths.values()], device
    )
    group = current_group()
    parts: Any = [(0, None)]
    if group.size > 1:
        parts = ((s.start, s.stop) for s in work_shards(jobs[0], 0, jobs[0].fingerprint.count))
    marks = []
    with jobs[0].progress(0) as advance:
        for start, stop in parts:
            for side, block, done in _in_step(jobs, start, stop, lambda n: advance(n * group.size)):
                measured = [statistics.measure(x.to(device)) for x in block.layers.values()]
                statistics.add(measured, firsts[side])
                marks += [_Mark(done, np.array(block.counts))] * (side == 0)
                group.check()
    marks = sorted(chain.from_iterable(group.gather(marks)), key=lambda mark: mark.done)
    for job in jobs:
        merge_remarks(job)
    rows, samples = _starts(marks)
    sources = [source for job in jobs for source in Replay(job, rows, samples).sources(device)]
    sizes = torch.from_numpy(np.concatenate([mark.sizes for mark in marks]))
    return layers_from(sources, statistics.merged()), sizes


def _starts(marks: Sequence[_Mark]) -> tuple[list[int], list[int]]:
    """The rows and samples at which a run can start: each sample, or a block that skips some."""
    rows, samples = [0], [0]
    for done, sizes in marks:
        stops = (rows[-1] + sizes.cumsum()).tolist()
        unbroken = done - samples[-1] == len(sizes)
        rows += stops if unbroken else stops[-1:]
        samples += range(samples[-1] + 1, done + 1) if unbroken else [done]
    return rows, samples


def _in_step(
    jobs: Sequence[Job], start: int, stop: int | None, advance: Callable[[float], None]
) -> Iterator[tuple[int, Block, int]]:
    """Each side's blocks, from whichever is behind, so that a mismatch shows at once."""
    runs = [jobs[0].blocks(start, stop, advance), *(job.blocks(start, stop) for job in jobs[1:])]
    ahead: list[deque[tuple[Any, int]]] = [deque() for _ in jobs]
    ended: set[int] = set()
    while waiting := [side for side in range(len(jobs)) if side not in ended and not ahead[side]]:
        if (found := next(runs[side := waiting[0]], None)) is None:
            ended.add(side)
            continue
        ahead[side].extend(zip(found[0].ids, found[0].counts, strict=True))
        while all(ahead):
            _check_paired([queue.popleft() for queue in ahead])
        yield side, *found
    if any(ahead):
        _check_paired([queue[0] if queue else (None, 0) for queue in ahead])


def _check_paired(entries: Sequence[tuple[Any, int]]) -> None:
    (a, rows_a), (b, rows_b) = entries[0], entries[-1]
    if a != b:
        named = " and ".join(repr(id_) for id_ in (a, b) if id_ is not None)
        raise InputError(
            f"The two models skip different samples, around {named}. Remove those from the data, "
            "or run the ones that are too long with window=True (--window)."
        )
    if rows_a != rows_b:
        raise InputError(
            f"The two models split sample {a!r} differently ({rows_a} rows against {rows_b}). "
            "Tokens pair up only between models that cut the input alike; pool them with "
            "pool='mean' instead."
        )


def steady(samples: CheckedSamples) -> CheckedSamples:
    """The same samples, refused if one is not what it was at an earlier reading."""
    if samples.listed:
        return samples
    digests: dict[int, bytes] = {}

    def read(start: int) -> Iterator[Sample]:
        for index, sample in zip(count(start), samples.read(start)):
            digest = hashlib.sha256()
            feed(digest, (sample.id, sample.value))
            if digests.setdefault(index, short := digest.digest()[:8]) != short:
                raise InputError(_CHANGED)
            yield sample

    return replace(samples, read=read)
