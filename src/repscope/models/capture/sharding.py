"""One capture by several ranks: each runs whichever shard of work is next when it is free."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from repscope.core.errors import InputError
from repscope.data.block import Block
from repscope.distributed.group import current_group
from repscope.models.capture.job import Job
from repscope.models.feed import CHUNK_BATCHES

# A shard of work is at most one chunk, which is as far as samples are sorted by length, or else
# this share of a rank's work, which is what a kill can cost.
_MOST_SHARE = 1 / 64
_PARCEL_BYTES = 2**24


def work_shards(job: Job, start: int, count: int) -> Iterator[range]:
    """The numbers of the samples that this rank runs. All ranks' together cover each once."""
    planned, taken = _plan(job, current_group().size, start, count), 0
    for number in current_group().claims():
        shard = next(islice(planned, number - taken, None), None)
        if shard is None:
            return
        taken = number + 1
        yield shard


def _plan(job: Job, ranks: int, start: int, count: int) -> Iterator[range]:
    """Shards shrink towards the end, so that the ranks finish together."""
    # With whole batches, samples of one size run in the same company as in a single process.
    step = min(job.options.batch_size, -(-(count - start) // ranks))
    most = max(CHUNK_BATCHES * step, int(count * _MOST_SHARE / ranks))
    if job.samples.count is None:  # each shard reads a stream from its beginning
        step = most = -(-(count - start) // (4 * ranks))
    while start < count:
        size = max(1, min(most, (count - start) // (2 * ranks)) // step) * step
        yield range(start, min(count, start + size))
        start += size


def run_shard(
    job: Job, shard: range, advance: Callable[[float], None]
) -> Iterator[tuple[Block, int]]:
    """The blocks of a shard of work. A part of a stream must hold the same samples as before."""
    group, expected = current_group(), set(job.fingerprint.order[shard.start : shard.stop])
    for block, done in job.blocks(shard.start, shard.stop, lambda n: advance(n * group.size)):
        if expected and not expected.issuperset(map(str, block.ids)):
            raise InputError(
                "The stream came in another order when it was read again, so it can be neither "
                "shared among ranks nor resumed. Turn off its shuffling, or capture it afresh in "
                "one process, with overwrite=True (--overwrite)."
            )
        yield block, done
        group.check()


def gather_blocks(own: dict[int, Block]) -> list[Block]:
    """All ranks' blocks, in the order of their keys. Sending copies them, so a few go at a time."""
    blocks: dict[int, Block] = {}
    while True:
        parcel, size = {}, 0
        while own and size < _PARCEL_BYTES:
            key, block = own.popitem()
            parcel[key] = block
            size += block.nbytes
        if not any(parcels := current_group().gather(parcel)):
            return [blocks[key] for key in sorted(blocks)]
        for each in parcels:
            blocks |= each


def remarks(job: Job) -> dict[str, Any]:
    """What a rank has learnt from its own samples, for ``take_remarks`` on another."""
    return {"skipped": dict(job.rejects.reasons), "notes": job.pipeline.notes}


def take_remarks(job: Job, other: dict[str, Any]) -> None:
    job.rejects.reasons |= other["skipped"]
    job.pipeline.notes[:] = dict.fromkeys([*job.pipeline.notes, *other["notes"]])


def merge_remarks(job: Job) -> None:
    """Give every rank the remarks of all."""
    for other in current_group().gather(remarks(job)):
        take_remarks(job, other)
