"""Samples on their way to the model: checked, prepared, and gathered into chunks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from repscope.core.errors import InputError
from repscope.data.readers.opening import check_value, repeated_ids
from repscope.data.readers.samples import BadSampleError, Rejects, Sample, Samples
from repscope.models.adapters.base import Adapter, Window
from repscope.models.adapters.choosing import kind_of

_TRIAL_SAMPLES = 8
# Samples are sorted by length within a chunk, then put back in order. A chunk grows to this many
# batches, or this many bytes; the first are small so that a store soon has something to resume.
CHUNK_BATCHES = 32
_CHUNK_BYTES = 2**27


class Prepared(NamedTuple):
    """``done`` counts the data's samples up to and including this one."""

    sample: Sample
    pieces: list[Window]
    done: int


class Feed:
    """Refuses, before the long work, every bad sample that can be known without decoding it.

    Args:
        adapt: From the first usable sample's value to the adapter for all of them.

    Attributes:
        total_length: The sum of all samples' lengths, where that is cheap to know.
        trial: The pieces of the first few samples.
    """

    def __init__(self, samples: Samples, rejects: Rejects, adapt: Callable[[Any], Adapter]) -> None:
        self.samples, self.rejects = samples, rejects
        self.chunk_bytes = _CHUNK_BYTES
        for _, sample in self._usable(0):
            with self._guard(sample):
                self.kind, self.adapter = kind_of(sample.value), adapt(sample.value)
                break
        self.total_length = 0
        for _, sample in self._usable(0) if samples.listed and hasattr(self, "adapter") else ():
            with self._guard(sample):
                self.total_length += self.adapter.size(self._value(sample)) or 0
        if self.total_length:
            rejects.settle()
        self.trial = [p for item in islice(self.prepared(0), _TRIAL_SAMPLES) for p in item.pieces]
        self._settle(0)
        if not self.trial:
            raise InputError(f"The data has no usable sample.\n{rejects.describe()}".strip())

    def chunks(
        self,
        start: int,
        batch_size: int,
        output_bytes: Callable[[Window], float],
        stop: int | None = None,
    ) -> Iterator[list[Prepared]]:
        """Where a chunk ends depends only on where it starts, so a resumed run has the same."""
        chunk: list[Prepared] = []
        seen: set[str] = set()
        held = 0.0
        for item in self.prepared(start, stop):
            self._settle(item.done)
            if str(item.sample.id) in seen:
                raise repeated_ids([str(item.sample.id)])
            seen.add(str(item.sample.id))
            chunk.append(item)
            for piece in item.pieces:
                held += output_bytes(piece) + sum(value.nbytes for value in piece.inputs.values())
            if held > self.chunk_bytes or len(chunk) % batch_size == 0:
                uniform = all(other.pieces[0].shape == item.pieces[0].shape for other in chunk)
                most = min(max(2 * batch_size, start), CHUNK_BATCHES * batch_size)
                if held > self.chunk_bytes or uniform or len(chunk) >= most:
                    yield chunk
                    chunk, held, start = [], 0, item.done
        self.rejects.settle()
        if chunk:
            yield chunk

    def _settle(self, start: int) -> None:
        if self.rejects.reasons and not self.rejects.skip:
            # Decode the rest too, so that one message lists every bad sample.
            for _ in self.prepared(start) if self.samples.listed else ():
                pass
            self.rejects.settle()

    @contextmanager
    def _guard(self, sample: Sample) -> Iterator[None]:
        try:
            yield
        except BadSampleError as reason:
            self.rejects.add(sample, reason)

    def _usable(self, start: int, stop: int | None = None) -> Iterator[tuple[int, Sample]]:
        wanted = islice(self.samples.read(start), None if stop is None else stop - start)
        for done, sample in enumerate(wanted, start + 1):
            with self._guard(sample):
                check_value(sample.value)
            if str(sample.id) not in self.rejects.reasons:
                yield done, sample

    def prepared(self, start: int, stop: int | None = None) -> Iterator[Prepared]:
        for done, sample in self._usable(start, stop):
            pieces = []
            with self._guard(sample):
                pieces = self.adapter.pieces(self._value(sample))
            if pieces:
                yield Prepared(sample, pieces, done)

    def _value(self, sample: Sample) -> Any:
        if (kind := kind_of(sample.value)) != self.kind:
            raise BadSampleError(f"is {kind}, and the first sample is {self.kind}")
        return sample.value
