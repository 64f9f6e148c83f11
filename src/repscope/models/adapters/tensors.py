"""Arrays, and anything that a function turns into arrays, recordings included."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from repscope.core.errors import InputError, listing
from repscope.data.arrays import as_tensor
from repscope.data.readers.audio import Clip
from repscope.data.readers.records import is_scalar
from repscope.data.readers.samples import BadSampleError
from repscope.models.adapters.base import Adapter, Window, WindowLimit, leading
from repscope.models.options import Options
from repscope.models.padding import LENGTHS, is_mask, real_positions
from repscope.models.session import ModelError, ModelSession
from repscope.models.signature import MASK, Inputs

Decode = Callable[[Any], Any]

# What the model predicts is never its input, though forward may accept it to compute a loss.
_TARGETS = ("label", "labels", "target", "targets")


class Tensors(Adapter):
    """Binds a sample's arrays to the arguments of ``forward``.

    Padding that a mask or a length marks is taken off, so that each sample runs as it would alone.
    If the model only works at the padded length, it stays on and is not pooled.

    Args:
        decode: From a sample's value to an array, or a tuple or a dict of them.
    """

    def __init__(self, session: ModelSession, example: Any, decode: Decode) -> None:
        self._session, self._decode = session, decode
        self.pad_id = getattr(session.config, "pad_token_id", None) or 0
        self.is_whisper = getattr(session.inner_config, "model_type", None) == "whisper"
        self._trim = not self.is_whisper
        signature = session.signature
        takes_one = len(signature.required) == 1 and not signature.takes_any_name
        lacks_it = isinstance(example, Mapping) and signature.required[0] not in example
        if takes_one and lacks_it and not session.is_transformers:
            signature.takes_dict = True  # on trial: it may want all the fields in its one argument
            signature.takes_dict = self._runs(self.windows(example)[0])
        window = self.windows(example)[0]
        if self._trim and MASK in window.inputs:
            self.position = "token"
            shorter = _cut(window.inputs, slice(0, -1)) if window.length > 2 else window.inputs
            self._trim = self.can_pad = self._runs(Window(shorter, 0))

    def windows(self, value: Any) -> list[Window]:
        decoded = self._decode(value)
        try:
            return [self._window(self._bind(decoded))]
        except InputError as error:
            if isinstance(error, BadSampleError) or not (origin := self._session.input_origin):
                raise
            raise InputError(f"The model cannot take the input{origin}. {error}") from error

    def real(self, windows: Sequence[Window], positions: int) -> torch.Tensor | None:
        if not self.is_whisper:
            return super().real(windows, positions)
        frames = windows[0].shape[0][-1]
        return leading([-(-window.length * positions // frames) for window in windows], positions)

    def _runs(self, window: Window) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._session.call(self.collate([window]))
        except ModelError:
            return False
        return True

    def _bind(self, value: Any) -> Inputs:
        signature = self._session.signature
        required = signature.required
        if not isinstance(value, Mapping):
            parts = value if isinstance(value, tuple) else (value,)
            value = dict(zip(required, parts, strict=False))
            masks = [name for name in signature.names if "mask" in name and name not in value]
            if masks and len(parts) > len(value) and is_mask(parts[len(value)], parts[0]):
                value[MASK if MASK in masks else masks[0]] = parts[len(value)]
        fields = {name: v for name, v in value.items() if name in required or name not in _TARGETS}
        arrays = [name for name, v in fields.items() if not is_scalar(v)]
        named = {n: v for n, v in fields.items() if n in signature.names or n == MASK}
        first = required[0]
        if first not in named:
            spare = [name for name in arrays if name not in named and "mask" not in name]
            main = [name for name in spare if name in ("input_ids", "pixel_values")] or spare
            if not main or (len(main) > 1 and not signature.takes_any_name):
                raise InputError(
                    f"The model takes {listing(required)}, and the data has {listing(value, 12)}. "
                    "Rename the fields to match, or name the input with column=."
                )
            first = main[0] if signature.takes_any_name else first
            named[first] = fields[main[0]]
            arrays.remove(main[0])
        named |= {name: fields[name] for name in arrays if signature.accepts(name)}
        inputs = {}
        for name in dict.fromkeys([first, *named]):
            inputs[name] = tensor = as_tensor(named[name], f"The input {name!r}").cpu()
            if tensor.is_floating_point() and not tensor.isfinite().all() and "mask" not in name:
                raise BadSampleError(f"holds NaN or infinity in {name!r}")
        return inputs

    def _window(self, inputs: Inputs) -> Window:
        main = next(iter(inputs.values()))
        if self.is_whisper:
            # With no mask, the padding shows as a run of equal frames at the end.
            mask = inputs[MASK] if MASK in inputs else (main != main[..., -1:]).any(0)
            return Window(inputs, int(mask.cumsum(0).argmax()) + 1)
        if (real := real_positions(inputs, self._session.config)) is not None:
            if not len(kept := real.nonzero()):
                raise BadSampleError("is all padding")
            inputs.setdefault(MASK, real.long())
            if self._trim:
                inputs = _cut(inputs, slice(int(kept[0]), int(kept[-1]) + 1))
        main = next(iter(inputs.values()))
        return Window(inputs, len(main) if main.ndim else 1)


class Waveforms(Tensors):
    """Feeds what ``decode`` makes of each float32 waveform."""

    def __init__(self, session: ModelSession, clip: Clip, decode: Decode, options: Options) -> None:
        rate = options.sample_rate or getattr(session.body, "sample_rate", None)
        self._rate, self._resamples = int(rate or clip.header[1]), rate is not None
        self._limit = WindowLimit(options.window, None, "s", self._rate)
        self.most_per_batch = 240 * self._rate
        super().__init__(session, clip, decode)
        self.position, self.sample_rate = "frame", self._rate

    def size(self, value: Clip) -> int:
        if not self._resamples and value.header[1] != self._rate:
            raise InputError(
                f"The recordings differ in rate ({self._rate} and {value.header[1]} Hz), and the "
                "model does not say which it needs. Give it with sample_rate= (--sample-rate)."
            )
        return value.length(self._rate)

    def windows(self, value: Clip) -> list[Window]:
        self.size(value)
        wave = torch.from_numpy(value.read(self._rate))
        # The module's shortest input is not known, so no window is left as a sliver.
        spans = self._limit.spans(len(wave), shortest=(self._limit.size or 0) // 4)
        return [
            window if self.is_whisper else replace(window, length=span.stop - span.start)
            for span in spans
            for window in Tensors.windows(self, wave[span])
        ]


def only_sample(batch: Mapping[str, torch.Tensor]) -> Inputs:
    """A processor's output for one sample, without its batch axis."""
    return {name: values[0] for name, values in batch.items()}


def processed(processor: Decode, value: Any, what: str = "the processor") -> Any:
    """What a user's function makes of one sample."""
    try:
        made = processor(value)
    except Exception as error:
        raise BadSampleError(f"made {what} fail ({type(error).__name__}: {error})") from error
    if made is None:
        raise BadSampleError(f"made {what} return None")
    # transformers' processors add a batch axis when they are asked for tensors.
    batched = hasattr(made, "convert_to_tensors") and all(
        getattr(part, "ndim", 0) > 1 and len(part) == 1 for part in made.values()
    )
    return only_sample(made) if batched else made


def _cut(inputs: Inputs, span: slice) -> Inputs:
    length = inputs[MASK].shape[:1]
    cut = {name: v[span] if v.shape[:1] == length else v for name, v in inputs.items()}
    # A length may not exceed what is left.
    return {name: v.clamp(max=len(cut[MASK])) if name in LENGTHS else v for name, v in cut.items()}
