"""The training data and the encoder, joined the way ``rs.capture`` joins them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from repscope.core import memory
from repscope.core.errors import InputError, counted
from repscope.core.progress import task
from repscope.data.readers.digest import feed
from repscope.models.adapters.base import Window
from repscope.models.capture.job import Job

_READ_TOGETHER = 256


class Examples:
    """Checks every sample once, then serves batches as local features and codes.

    Args:
        job: A capture of two layers: the local one, then the one that gives the code.
        fresh: Read a sample anew each time, since a ``Dataset`` may augment it at random.
        prior: Whether the code must lie in [0, 1].

    Attributes:
        digest: A checksum of the prepared samples, by which a checkpoint knows its data.
        varies: Whether the samples differ in size.
        squashed: Whether the code is the sigmoid of the encoder's output, and not the output.
    """

    def __init__(self, job: Job, *, fresh: bool, prior: bool) -> None:
        self._job, self.encoder, self.device = job, job.model.module, job.runner.device
        self.dtype = torch.float64 if job.runner.dtype == torch.float64 else torch.float32
        self._items: list[Any] = []
        self._numbers: list[int] | None = [] if fresh else None
        whole, distinct, shapes = hashlib.sha256(), set(), set()
        room = memory.available() / 3
        with task("Reading the data", job.samples.count) as advance:
            for chunk in job.feed.chunks(0, _READ_TOGETHER, lambda piece: 0):
                for sample, (piece,), done in chunk:
                    own = hashlib.sha256()
                    feed(own, piece.inputs)
                    whole.update(own.digest())
                    distinct.add(own.digest())
                    shapes.add(piece.shape)
                    room -= sum(value.nbytes for value in piece.inputs.values())
                    if self._numbers is not None:
                        self._numbers.append(done - 1)
                    else:
                        # Once memory runs short, files are decoded again for each batch.
                        self._items.append(piece if room > 0 else sample.value)
                advance(len(chunk))
        self.digest, self.varies = whole.hexdigest(), len(shapes) > 1
        if len(distinct) < 2:
            raise InputError(
                f"The data has {counted(len(self), 'sample')}{', all alike' * (len(self) > 1)}. "
                "Each sample needs others that differ from it, as its negatives."
            )
        self.squashed = prior and not self._ends_in_sigmoid()

    def __len__(self) -> int:
        return len(self._items if self._numbers is None else self._numbers)

    def encode(self, indices: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """The features as (samples, positions, width), and the code, averaged over positions."""
        job = self._job
        pieces = _cropped([self._piece(index) for index in indices])
        outputs = job.runner.record(
            job.adapter.collate(pieces),
            job.pipeline.hook_points,
            # The copy is safe from a later in-place operation.
            lambda hook_point, output: job.pipeline.arranged(
                hook_point.name, output.clone(), pieces
            )[0],
        )
        features, code = outputs.values()
        return features, code.mean(1).sigmoid() if self.squashed else code.mean(1)

    def _ends_in_sigmoid(self) -> bool:
        """The graph tells, whether the sigmoid is a module or a function call."""
        job = self._job
        inputs = job.adapter.collate([self._piece(0)])
        with torch.enable_grad():
            _, last = job.runner.record(
                inputs, job.pipeline.hook_points, lambda _, t: t.grad_fn
            ).values()
        return last is not None and last.name().startswith("Sigmoid")

    def _piece(self, index: int) -> Window:
        if self._numbers is None:
            item = self._items[index]
        else:
            item = next(self._job.samples.read(self._numbers[index])).value
        return item if isinstance(item, Window) else self._job.adapter.pieces(item)[0]


def _cropped(pieces: list[Window]) -> list[Window]:
    """Each piece cut at random to the batch's smallest size.

    Padding would not do: a critic could match a frame to its code by the clip's length alone.
    """
    if all(piece.shape == pieces[0].shape for piece in pieces):
        return pieces
    smallest = {
        name: [min(sizes) for sizes in zip(*(p.inputs[name].shape for p in pieces), strict=True)]
        for name in pieces[0].inputs
    }
    length = min(piece.length for piece in pieces)
    places = torch.rand(len(pieces), max(map(len, smallest.values()))).tolist()
    return [
        replace(
            piece,
            inputs={name: _cut(piece.inputs[name], smallest[name], place) for name in smallest},
            length=length,
        )
        for piece, place in zip(pieces, places, strict=True)
    ]


def _cut(values: torch.Tensor, sizes: list[int], place: list[float]) -> torch.Tensor:
    for axis, size in enumerate(sizes):
        values = values.narrow(axis, int(place[axis] * (values.shape[axis] - size + 1)), size)
    return values
