"""Finding the tensor in what a module returns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from repscope.core.errors import unknown

_MAIN = ("last_hidden_state", "hidden_state", "hidden", "out", "output", "features", "logits")


def main_tensor(output: Any) -> torch.Tensor | None:
    """The entry with a usual name, or else the first tensor of real numbers."""
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output, batch_first=True)[0]
    if isinstance(output, torch.Tensor):
        return output
    parts = _parts(output)
    names = [name for name in _MAIN if name in parts] + list(parts)
    tensors = [t for name in names if (t := main_tensor(parts[name])) is not None]
    return min(tensors, key=lambda t: (t.ndim == 0, not t.is_floating_point()), default=None)


def pick(output: Any, path: Sequence[str], layer: str) -> torch.Tensor | None:
    """Follow keys, fields and indices into an output, and take the main tensor from there."""
    for step in path:
        parts = _parts(output)
        if step not in parts:
            raise unknown(f"part of the output of {layer!r} called", step, parts)
        output = parts[step]
    return main_tensor(output)


def _parts(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return {str(key): value for key, value in output.items()}
    if dataclasses.is_dataclass(output):
        return {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    if isinstance(output, tuple | list):
        named = dict(zip(getattr(output, "_fields", ()), output, strict=False))
        return named | {str(index): value for index, value in enumerate(output)}
    return {}
