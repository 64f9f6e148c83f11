"""Which axis of an output holds the samples, which the features, and which the positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

Shape = Sequence[int]


@dataclass(frozen=True)
class Hint:
    """The width of the last module with a known convention, and whether that axis comes first."""

    width: int
    first: bool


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

    def arrange(self, output: torch.Tensor, count: int) -> torch.Tensor:
        """Samples by positions by features."""
        moved = self.by_sample(output, count).movedim(self.feature + 1, -1)
        return moved.reshape(count, -1, moved.shape[-1])


def hint_of(module: nn.Module, output: torch.Tensor) -> Hint | None:
    channels = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
    if isinstance(module, channels) and output.ndim > 1:
        return Hint(output.shape[1], first=True)
    rows = isinstance(module, nn.Linear | nn.Embedding | nn.RNNBase | nn.MultiheadAttention)
    normed = isinstance(module, nn.LayerNorm | nn.RMSNorm) and len(module.normalized_shape) == 1
    return Hint(output.shape[-1], first=False) if (rows or normed) and output.ndim else None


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


def find_feature_axis(shape: Shape, hint: Hint | None, varying: Sequence[int] = ()) -> int:
    """For one sample's shape. ``varying`` lists the axes that change with the input's length."""
    axes = [axis for axis in range(len(shape)) if axis not in varying] or [len(shape) - 1]
    if len(shape) == 2 and math.prod(shape) == max(shape) and hint is None:
        return max(axes, key=lambda axis: shape[axis])
    fitting = [axis for axis in axes if hint and shape[axis] == hint.width]
    first = hint.first if hint and fitting else len(shape) > 2
    return (fitting or axes)[0 if first else -1]
