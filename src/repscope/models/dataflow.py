"""Following the axis of features through a forward pass.

Shapes alone cannot tell channels from positions. Operations can: a convolution puts its features
second and a linear map puts them last, and every other operation inherits from its input.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from repscope.models.hooks import OperationWatcher

_CHANNELS_FIRST = ("conv1d", "conv2d", "conv3d", "batch_norm", "group_norm", "instance_norm")
_FEATURES_LAST = ("linear", "lstm", "gru", "rnn_tanh", "rnn_relu", "multi_head_attention_forward")
_NORMS = ("layer_norm", "rms_norm")


class Dataflow(OperationWatcher):
    """While active, notes the axis of features of each tensor for which that can be known.

    Attributes:
        packs: Whether the model packs sequences, which ties a sample's shape to its batch.
    """

    def __init__(self) -> None:
        super().__init__()
        self._axes = WeakTensorKeyDictionary()
        self._stated = WeakTensorKeyDictionary()  # as opposed to inherited
        self.packs = False

    def axis(self, tensor: torch.Tensor) -> int | None:
        return self._axes.get(tensor)

    def watch(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.packs |= name == "_pack_padded_sequence"
        inputs = list(_tensors([args, list(kwargs.values())]))
        if (fixed := _convention(name, args)) is not None:
            # It says as much about what went in as about what came out.
            read = inputs[:1] if name not in ("addmm", "embedding", "stft") else []
            for tensor in (*read, *_tensors(result)):
                if tensor not in self._stated:
                    self._axes[tensor] = self._stated[tensor] = fixed % max(tensor.ndim, 1)
        elif known := [tensor for tensor in inputs if tensor in self._axes and tensor.ndim]:
            source = max(known, key=torch.Tensor.numel)
            for tensor in (t for t in _tensors(result) if t not in self._axes and t.ndim):
                if (axis := _inherit(source, self._axes[source], tensor)) is not None:
                    self._axes[tensor] = axis


def _convention(name: str, args: Sequence[Any]) -> int | None:
    if name in _CHANNELS_FIRST or name.startswith("conv_transpose"):
        return 1
    if name in (*_FEATURES_LAST, "addmm", "embedding"):
        return -1
    if name in _NORMS and len(args) > 1 and len(args[1]) == 1:
        return -1
    return -2 if name == "stft" else None


def _inherit(source: torch.Tensor, axis: int, result: torch.Tensor) -> int | None:
    axis = min(axis, source.ndim - 1)
    as_wide = [a for a, size in enumerate(result.shape) if size == source.shape[axis]]
    if result._is_view() and result._base is (source._base if source._is_view() else source):
        # A transpose keeps each axis's stride, even where two sizes are equal, and a split into
        # heads leaves it to the inner part.
        same_stride = [
            a
            for a, size in enumerate(result.shape)
            if size > 1 and result.stride(a) == source.stride(axis)
        ]
        if len(same_stride) == 1 and source.shape[axis] > 1:
            return same_stride[0]
    if result.ndim == source.ndim and (
        axis in as_wide or len(as_wide) != 1 or not result._is_view()
    ):
        return axis
    was_last = axis == source.ndim - 1
    if as_wide:
        return as_wide[-1] if was_last else min(as_wide, key=lambda a: abs(a - axis))
    if source.ndim <= 2 < result.ndim:  # a vector folded into a map
        return None
    return result.ndim - 1 if was_last else min(axis, result.ndim - 1)


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
