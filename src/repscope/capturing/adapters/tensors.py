"""Arrays, and anything that a function turns into arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from repscope.capturing.adapters.base import MASK, Adapter, Piece, leading
from repscope.capturing.runner import Inputs, ModelError, Runner
from repscope.core.errors import InputError, listing
from repscope.data.arrays import as_tensor
from repscope.data.inputs.records import is_scalar
from repscope.data.inputs.samples import BadSampleError

# What the model predicts is never its input, though forward may accept it to compute a loss.
_TARGETS = ("label", "labels", "target", "targets")


class Tensors(Adapter):
    """Binds a sample's arrays to the arguments of ``forward``.

    Padding that an ``attention_mask`` marks is taken off, so that each sample runs as it would
    alone, unless the model only works at the padded length.

    Args:
        decode: From a sample's value to its windows, each an array, a tuple or a dict of them.
    """

    def __init__(
        self, runner: Runner, example: Any, decode: Callable[[Any], list[Any]] = lambda v: [v]
    ) -> None:
        super().__init__()
        self._runner, self._decode = runner, decode
        self.pad_id = getattr(runner.model.config, "pad_token_id", None) or 0
        self._is_whisper = getattr(runner.model.config, "model_type", None) == "whisper"
        self._trim = not self._is_whisper
        piece = self.pieces(example)[0]
        self.can_pad = self._trim and MASK in piece.inputs
        if self.can_pad:
            self.position = "token"
            try:
                runner.call(
                    self.collate(
                        [Piece(_cut(piece.inputs, slice(0, -1)), 0) if piece.length > 2 else piece]
                    )
                )
            except ModelError:
                self._trim = self.can_pad = False

    def pieces(self, value: Any) -> list[Piece]:
        return [self._piece(self._bind(window)) for window in self._decode(value)]

    def real(self, pieces: Sequence[Piece], positions: int) -> torch.Tensor | None:
        if not self._is_whisper:
            return super().real(pieces, positions)
        frames = pieces[0].inputs["input_features"].shape[-1]
        return leading([-(-piece.length * positions // frames) for piece in pieces], positions)

    def _bind(self, value: Any) -> Inputs:
        runner, required = self._runner, self._runner.required
        if not isinstance(value, Mapping):
            parts = value if isinstance(value, tuple) else (value,)
            value = dict(zip(required, parts, strict=False))
            second = parts[1] if len(parts) > 1 and len(required) == 1 else None
            if runner.accepts(MASK) and _is_mask(second, parts[0]):
                value[MASK] = second
        named = {
            n: v for n, v in value.items() if (runner.accepts(n) or n == MASK) and n not in _TARGETS
        }
        if required[0] not in named:
            arrays = [
                n for n, v in value.items() if not (is_scalar(v) or n in named or n in _TARGETS)
            ]
            main = [name for name in arrays if name in ("input_ids", "pixel_values")] or arrays
            if len(main) != 1:
                raise InputError(
                    f"The model takes {listing(required)}, and the data has {listing(value, 12)}. "
                    "Rename the fields to match, or name the input with column=."
                )
            named[required[0]] = value[main[0]]
        names = [required[0], *(name for name in named if name != required[0])]
        return {name: self._tensor(name, named[name]) for name in names}

    def _tensor(self, name: str, value: Any) -> torch.Tensor:
        tensor = as_tensor(value, f"The input {name!r}").cpu()
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise BadSampleError(f"holds NaN or infinity in {name!r}")
        return tensor

    def _piece(self, inputs: Inputs) -> Piece:
        main, mask = next(iter(inputs.values())), inputs.get(MASK)
        if self._is_whisper:
            # With no mask, the padding shows as a run of equal frames at the end.
            mask = (main != main[:, -1:]).any(0) if mask is None else mask
            return Piece(inputs, min(int(mask.cumsum(0).argmax()) + 1, main.shape[-1]))
        if mask is None and self._runner.model.is_transformers and "input_ids" in inputs:
            real = main != _padding_only_id(self._runner.model.config)
            mask = inputs[MASK] = (
                real.cumsum(0).bool() & real.flip(0).cumsum(0).flip(0).bool()
            ).long()
        if mask is not None and mask.ndim == 1:
            if not len(kept := mask.nonzero()):
                raise BadSampleError("is all padding")
            if self._trim:
                inputs = _cut(inputs, slice(int(kept[0]), int(kept[-1]) + 1))
        main = next(iter(inputs.values()))
        return Piece(inputs, len(main) if main.ndim else 1)


def only_sample(batch: Mapping[str, torch.Tensor]) -> Inputs:
    """A processor's output for one sample, without its batch axis."""
    return {name: values[0] for name, values in batch.items()}


def _padding_only_id(config: Any) -> int:
    """The pad token, unless it also starts or ends a text, as in GPT-2. Otherwise no token."""
    pad, *marks = (getattr(config, f"{role}_token_id", None) for role in ("pad", "bos", "eos"))
    return -1 if pad is None or pad in marks else pad


def _cut(inputs: Inputs, span: slice) -> Inputs:
    length = inputs[MASK].shape[:1]
    return {name: v[span] if v.shape[:1] == length else v for name, v in inputs.items()}


def _is_mask(value: Any, main: Any) -> bool:
    if not (isinstance(value, torch.Tensor) and isinstance(main, torch.Tensor) and value.ndim == 1):
        return False
    return value.shape == main.shape[:1] and bool(((value == 0) | (value == 1)).all())
