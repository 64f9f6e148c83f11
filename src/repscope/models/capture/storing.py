"""A capture into a store, by one process or by several.

Every rank writes its own files, under names that no reader knows. Rank 0 holds the lock, and gives
them their place in the manifest in the order of the data. So an unfinished store is always a prefix
of the finished one, and any number of ranks can go on from there.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from repscope.core.errors import InputError
from repscope.core.files import PARTIAL, write_atomically
from repscope.data.activations import Activations, StoredActivations
from repscope.data.block import Block
from repscope.data.store.manifest import Manifest
from repscope.data.store.shards import Buffer, write_shard
from repscope.data.store.writer import Writer, writing
from repscope.distributed.collectives import DistributedGroup
from repscope.distributed.group import current_group
from repscope.distributed.roll_call import in_a_job
from repscope.models.capture.job import Job
from repscope.models.capture.resuming import reproduces
from repscope.models.capture.sharding import remarks, run_shard, take_remarks, work_shards


def into_store(job: Job, folder: Path, overwrite: bool) -> Activations:
    if isinstance(group := current_group(), DistributedGroup):
        _store_together(job, group, folder, overwrite)
    else:
        _store_alone(job, folder, overwrite)
    return StoredActivations(folder)


def _store_alone(job: Job, folder: Path, overwrite: bool) -> None:
    with _opened(job, folder, overwrite) as writer:
        manifest = writer.manifest
        if not manifest.complete:
            with job.progress(manifest.samples_done) as advance:
                rest = range(manifest.samples_done, job.fingerprint.count)
                blocks = (
                    run_shard(job, rest, advance) if rest.start else job.blocks(advance=advance)
                )
                for block, done in blocks:
                    manifest.meta = job.describe()
                    writer.add(block, done)
            manifest.meta = job.describe()


def _store_together(job: Job, group: DistributedGroup, folder: Path, overwrite: bool) -> None:
    count = job.fingerprint.count
    with ExitStack() as stack:
        writer = stack.enter_context(_opened(job, folder, overwrite)) if group.rank == 0 else None
        target, start = _agree_on_place(group, writer, count)

        def commit() -> bool:
            return writer is None or _commit(job, group, writer) == count

        if start < count:
            with job.progress(start) as advance:
                for work in work_shards(job, start, count):
                    parts = _Parts(job, group, target, work.start)
                    for block, done in run_shard(job, work, advance):
                        parts.add(block, done)
                        commit()
                    parts.close(work.stop)
                group.wait(commit)
    group.gather(None)  # no rank opens the store before it is complete


@contextmanager
def _opened(job: Job, folder: Path, overwrite: bool) -> Iterator[Writer]:
    fresh = Manifest(meta=job.describe(), recipe=job.fingerprint.recipe)
    check = partial(reproduces, job)
    # A rank that came too late to join the others finds them writing, and waits for their store.
    with writing(
        folder, fresh, job.nbytes, overwrite, job.samples.files, check, wait=in_a_job()
    ) as writer:
        if not writer.manifest.complete:
            job.rejects.reasons |= writer.manifest.meta.get("skipped") or {}
            job.rejects.settle()
        yield writer


def _agree_on_place(group: DistributedGroup, writer: Writer | None, count: int) -> tuple[Path, int]:
    """The folder that is being filled, and the first sample that it lacks."""
    said = None
    if writer:
        start = count if writer.manifest.complete else writer.manifest.samples_done
        said = writer.folder / f".{uuid.uuid4().hex}{PARTIAL}", start
        if start < count:
            write_atomically(said[0], b"")
    marker, start = group.gather(said)[0] or (Path(), count)
    seen = group.gather(start == count or marker.exists())
    if writer:
        marker.unlink(missing_ok=True)
    if not all(seen):
        raise InputError(
            f"Rank {seen.index(False)} does not see rank 0's folder {marker.parent}. Put the store "
            "on a file system that all machines share, at the same path."
        )
    return marker.parent, start


class _Parts(Buffer):
    """The rows of a shard of work as files, each announced under the number of its first sample."""

    def __init__(self, job: Job, group: DistributedGroup, folder: Path, start: int) -> None:
        super().__init__(start)
        self._job, self._group, self._folder, self._start = job, group, folder, start

    def save(self, block: Block, samples_done: int) -> None:
        name = uuid.uuid4().hex
        self._announce(
            samples_done, name=name, shard=write_shard(block, _paths(self._folder, name))
        )

    def close(self, stop: int) -> None:
        self.flush()
        if self._start < stop:  # its last samples were skipped
            self._announce(stop)

    def _announce(self, stop: int, **files: Any) -> None:
        self._group.post(str(self._start), {"stop": stop, **files, **remarks(self._job)})
        self._start = stop


def _commit(job: Job, group: DistributedGroup, writer: Writer) -> int:
    """Add to the manifest every part that continues it, and say how far it then reaches."""
    manifest = writer.manifest
    before = manifest.samples_done
    while part := group.take(str(manifest.samples_done)):
        if "shard" in part:
            writer.adopt(part["shard"], _paths(writer.folder, part["name"]))
        manifest.samples_done = part["stop"]
        take_remarks(job, part)
    if manifest.samples_done > before:
        manifest.meta = job.describe()
        writer.publish()
    return manifest.samples_done


def _paths(folder: Path, name: str) -> dict[str, Path]:
    return {part: folder / f".{name}.{part}{PARTIAL}" for part in ("tensors", "samples")}
