"""Activations that are kept nowhere: the models are run again for each reading of the rows."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any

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
from repscope.models.checking import CheckedSamples

_CHANGED = (
    "The data gave different samples when it was read again, and on the fly it is read more than "
    "once. Turn off shuffling of streams and random augmentation, or capture into stores."
)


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
            cuts = [(b.layers, slice(max(0, rows.start - at), rows.stop - at)) for at, _, b in held]
            yield {name: torch.cat([x[name][cut] for x, cut in cuts]) for name in self.job.widths}

    def sources(self, device: torch.device) -> list[Source]:
        job, rounding = self.job, model_rounding(self.job.describe())
        shapes = {name: (self.rows[-1], width) for name, width in job.widths.items()}
        matrices = [Replayed(name, shapes[name], job.dtypes[name], self) for name in shapes]
        return [Source(m.name, m, device, None, rounding=rounding) for m in matrices]


def first_run(jobs: Sequence[Job], device: torch.device) -> tuple[list[Layer], torch.Tensor]:
    """Run the models side by side for their column statistics, and each sample's row count."""
    firsts = list(accumulate((len(job.widths) for job in jobs), initial=0))
    widths = [width for job in jobs for width in job.widths.values()]
    group, statistics = current_group(), RunningColumnStatistics(widths, device)
    own = []  # for each block, the number of the sample after it, and its samples' row counts
    with jobs[0].progress():
        for shard in jobs[0].shards():
            for side, block, done in _in_step(jobs, shard):
                measured = [statistics.measure(x.to(device)) for x in block.layers.values()]
                statistics.add(measured, firsts[side])
                if side == 0:
                    own.append((done, np.array(block.counts)))
                group.check()
    blocks = dict(chain.from_iterable(group.gather(own)))
    for job in jobs:
        job.take_remarks(group.gather(job.remarks))
    # A later run can start at each sample, but in a block that skips some only at the first.
    rows, samples = [0], [0]
    for done, counts in sorted(blocks.items()):
        stops = (rows[-1] + counts.cumsum()).tolist()
        unbroken = done - samples[-1] == len(counts)
        rows += stops if unbroken else stops[-1:]
        samples += range(samples[-1] + 1, done + 1) if unbroken else [done]
    sources = [source for job in jobs for source in Replay(job, rows, samples).sources(device)]
    sizes = torch.from_numpy(np.concatenate([blocks[done] for done in sorted(blocks)]))
    return layers_from(sources, statistics.merged()), sizes


def _in_step(jobs: Sequence[Job], shard: slice) -> Iterator[tuple[int, Block, int]]:
    """Each side's blocks, from whichever is behind, so that a mismatch shows at once."""
    runs = {side: job.blocks(shard.start, shard.stop) for side, job in enumerate(jobs)}
    ahead: list[deque[tuple[Any, int]]] = [deque() for _ in jobs]
    while waiting := [side for side in runs if not ahead[side]]:
        if (found := next(runs[side := waiting[0]], None)) is None:
            del runs[side]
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
        for index, sample in enumerate(samples.read(start), start):
            digest = hashlib.sha256()
            feed(digest, (sample.id, sample.value))
            if digests.setdefault(index, short := digest.digest()[:8]) != short:
                raise InputError(_CHANGED)
            yield sample

    return replace(samples, read=read)
