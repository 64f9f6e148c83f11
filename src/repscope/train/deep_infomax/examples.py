"""The training data and the encoder, joined the way ``rs.capture`` joins them."""

import hashlib
from collections.abc import Sequence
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
    """Prepares every sample once, then serves batches as local features and codes.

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
        self._job, self.encoder, self.device = job, job.session.module, job.session.device
        self.dtype = torch.float64 if job.session.dtype == torch.float64 else torch.float32
        self._items: list[Any] = []
        self._numbers: list[int] | None = [] if fresh else None
        whole, distinct, shapes = hashlib.sha256(), set(), set()
        budget = memory.available() / 3
        with task("Reading the data", job.samples.count) as advance:
            for chunk in job.feed.chunks(_READ_TOGETHER):
                for sample, (window,), done in chunk:
                    own = hashlib.sha256()
                    feed(own, window.inputs)
                    whole.update(own.digest())
                    distinct.add(own.digest())
                    shapes.add(window.shape)
                    budget -= window.nbytes
                    if self._numbers is not None:
                        self._numbers.append(done - 1)
                    else:
                        # Once memory runs short, files are decoded again for each batch.
                        self._items.append(window if budget > 0 else sample.value)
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
        pipeline, windows = self._job.pipeline, _cropped([self._window(i) for i in indices])
        # The copy is safe from a later in-place operation.
        outputs = pipeline.record(windows, lambda n, t: pipeline.arranged(n, t.clone(), windows)[0])
        features, code = outputs.values()
        return features, code.mean(1).sigmoid() if self.squashed else code.mean(1)

    def _ends_in_sigmoid(self) -> bool:
        """The graph tells, whether the sigmoid is a module or a function call."""
        windows = [self._window(0)]
        with torch.enable_grad():
            _, last = self._job.pipeline.record(windows, lambda _, t: t.grad_fn).values()
        return last is not None and last.name().startswith("Sigmoid")

    def _window(self, index: int) -> Window:
        if self._numbers is None:
            item = self._items[index]
        else:
            item = next(self._job.samples.read(self._numbers[index])).value
        return item if isinstance(item, Window) else self._job.adapter.windows(item)[0]


def _cropped(windows: list[Window]) -> list[Window]:
    """Each window cut at random to the batch's smallest size.

    Padding would not do: a critic could match a frame to its code by the clip's length alone.
    """
    if all(window.shape == windows[0].shape for window in windows):
        return windows
    smallest = {
        name: [min(sizes) for sizes in zip(*(w.inputs[name].shape for w in windows), strict=True)]
        for name in windows[0].inputs
    }
    length = min(window.length for window in windows)
    places = torch.rand(len(windows), max(map(len, smallest.values()))).tolist()
    return [
        Window({n: _cut(window.inputs[n], sizes, place) for n, sizes in smallest.items()}, length)
        for window, place in zip(windows, places, strict=True)
    ]


def _cut(values: torch.Tensor, sizes: list[int], place: list[float]) -> torch.Tensor:
    for axis, size in enumerate(sizes):
        values = values.narrow(axis, int(place[axis] * (values.shape[axis] - size + 1)), size)
    return values
