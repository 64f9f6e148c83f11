"""One capture by several ranks: each runs whichever shard of work is next when it is free."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from repscope.core.errors import InputError
from repscope.data.block import Block
from repscope.distributed.group import current_group
from repscope.models.capture.job import Job
from repscope.models.feed import CHUNK_BATCHES

# A shard of work is at most one chunk, which is as far as samples are sorted by length, or else
# this share of a rank's work, which is what a kill can cost.
_MOST_SHARE = 1 / 64
_PARCEL_BYTES = 2**24


def work_shards(job: Job, start: int = 0) -> Iterable[slice]:
    """The numbers of the samples that this rank runs. All ranks' together cover each once."""
    group = current_group()
    if group.size == 1:  # from the start, the data needs no counting and may come in any order
        return [slice(start, job.fingerprint.count if start else None)]
    count, shards = job.fingerprint.count, []
    # With whole batches, samples of one size run in the same company as in a single process.
    step = min(job.options.batch_size, -(-(count - start) // group.size))
    most = max(CHUNK_BATCHES * step, int(count * _MOST_SHARE / group.size))
    if job.samples.count is None:  # each shard reads a stream from its beginning
        step = most = -(-(count - start) // (4 * group.size))
    while start < count:  # shards shrink towards the end, so that the ranks finish together
        size = max(1, min(most, (count - start) // (2 * group.size)) // step) * step
        shards.append(slice(start, min(count, start + size)))
        start += size
    return (shards[n] for n in takewhile(lambda n: n < len(shards), group.claims()))


def run_shards(job: Job, shards: Iterable[slice]) -> Iterator[tuple[Block, int]]:
    """The blocks of shards of work. A part of a stream must hold the same samples as before."""
    for shard in shards:
        expected = shard.stop and set(job.fingerprint.order[shard])
        for block, done in job.blocks(shard.start, shard.stop):
            if expected and not expected.issuperset(map(str, block.ids)):
                raise InputError(
                    "The stream came in another order when it was read again, so it can be neither "
                    "shared among ranks nor resumed. Turn off its shuffling, or capture it afresh "
                    "in one process, with overwrite=True (--overwrite)."
                )
            yield block, done
            current_group().check()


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
