"""One capture by several ranks: each runs whichever stretch of the data is next when it is free."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from repscope.capturing.job import Job
from repscope.data.block import Block
from repscope.engine.team import Team

# A stretch is at most this many batches, which is as far as samples are sorted by length, or else
# this share of a rank's work, which is what a kill can cost.
_MOST_BATCHES, _MOST_SHARE = 32, 1 / 64


def stretches(job: Job, team: Team, start: int, count: int) -> Iterator[range]:
    """The numbers of the samples that this rank runs. All ranks' together cover each once."""
    planned, taken = _plan(job, team.size, start, count), 0
    for number in team.claims():
        stretch = next(islice(planned, number - taken, None), None)
        if stretch is None:
            return
        taken = number + 1
        yield stretch


def _plan(job: Job, ranks: int, start: int, count: int) -> Iterator[range]:
    """Stretches shrink towards the end, so that the ranks finish together."""
    # With whole batches, samples of one size run in the same company as in a single process.
    unit = min(job.options.batch_size, -(-(count - start) // ranks))
    most = max(_MOST_BATCHES * unit, int(count * _MOST_SHARE / ranks))
    if job.samples.count is None:  # each stretch reads a stream from its beginning
        unit = most = -(-(count - start) // (4 * ranks))
    while start < count:
        size = max(1, min(most, (count - start) // (2 * ranks)) // unit) * unit
        yield range(start, min(count, start + size))
        start += size


def run_share(
    job: Job, team: Team, stretch: range, advance: Callable[[float], None]
) -> Iterator[tuple[Block, int]]:
    for found in job.blocks(stretch.start, stretch.stop, lambda done: advance(done * team.size)):
        yield found
        team.check()


def gather_blocks(own: dict[int, Block], names: list[str], team: Team) -> list[Block]:
    """All ranks' blocks, in the order of their keys. They are sent a layer at a time."""
    bare = {key: Block({}, b.ids, b.counts, b.labels) for key, b in own.items()}
    blocks = dict(sorted(chain.from_iterable(part.items() for part in team.gather(bare))))
    for name in names:
        for part in team.gather({key: block.layers.pop(name) for key, block in own.items()}):
            for key, rows in part.items():
                blocks[key].layers[name] = rows
    return list(blocks.values())


def remarks(job: Job) -> dict[str, Any]:
    """What a rank has learnt from its own samples, for ``take_remarks`` on another."""
    return {"skipped": job.rejects.reasons, "notes": job.pipeline.notes}


def take_remarks(job: Job, other: dict[str, Any]) -> None:
    job.rejects.reasons |= other["skipped"]
    job.pipeline.notes[:] = dict.fromkeys([*job.pipeline.notes, *other["notes"]])
