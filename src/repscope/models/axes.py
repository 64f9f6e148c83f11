"""Which axis of an output holds the samples, which the features, and which the positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

Shape = Sequence[int]


@dataclass(frozen=True)
class Layout:
    """An output's axes. ``feature`` counts within one sample, without the batch axis."""

    ndim: int
    batch: int
    merged: bool
    feature: int

    def by_sample(self, output: torch.Tensor, count: int) -> torch.Tensor:
        """The output with its samples first, and their own axes as they were."""
        if output.ndim < self.ndim:  # a squeeze() took the batch of one away
            output = output.unsqueeze(self.batch)
        if self.merged:
            output = output.unflatten(self.batch, (count, -1))
        output = output.movedim(self.batch, 0)
        return output if output.ndim > 1 else output[:, None]

    def without_batch(self, axis: int | None, ndim: int) -> int | None:
        """An axis of an output for a batch of one, counted without the batch axis."""
        if axis is None or self.merged or ndim < self.ndim:
            return axis
        return None if axis == self.batch else axis - (axis > self.batch)

    def arrange(self, output: torch.Tensor, count: int) -> torch.Tensor:
        """Samples by positions by features."""
        moved = self.by_sample(output, count).movedim(self.feature + 1, -1)
        return moved.reshape(count, -1, moved.shape[-1])


def guess_layout(alone: Shape) -> Layout:
    """With no second batch size to go by, the batch axis is the first of size one."""
    if 1 in alone:
        return Layout(len(alone), list(alone).index(1), False, 0)
    return Layout(len(alone) + 1, 0, False, 0)


def find_batch_axis(alone: Shape, together: Shape, count: int) -> int | None:
    """The one axis that grows with the batch. Sizes alone cannot tell; two batch sizes can."""
    for axis, size in enumerate(together):
        if size % count == 0:
            shrunk = [*together[:axis], size // count, *together[axis + 1 :]]
            if list(alone) == shrunk or (
                size == count and list(alone) == shrunk[:axis] + shrunk[axis + 1 :]
            ):
                return axis
    return None


def find_feature_axis(shape: Shape, traced: int | None, varying: Sequence[int]) -> tuple[int, bool]:
    """The axis within one sample's shape, and whether that is more than the usual convention.

    ``varying`` lists the axes that change with the input's length.
    """
    axes = [axis for axis in range(len(shape)) if axis not in varying] or [len(shape) - 1]
    if traced in axes:
        return traced, True
    axes = [axis for axis in axes if shape[axis] > 1] or axes
    return axes[0 if len(shape) > 2 else -1], len(axes) == 1
