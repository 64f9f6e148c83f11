"""The adapter for a model and a kind of data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from repscope.core.errors import InputError, optional
from repscope.data.readers.audio import Clip
from repscope.data.readers.images import Picture
from repscope.models.adapters.base import Adapter, kind_of
from repscope.models.adapters.registry import ADAPTERS, UsersAdapter
from repscope.models.adapters.speech import speech_adapter
from repscope.models.adapters.tensors import Decode, Tensors, Waveforms, only_sample, processed
from repscope.models.adapters.text import Text
from repscope.models.options import Options
from repscope.models.padding import is_mask
from repscope.models.session import ModelSession

_TAKES = {
    "input_ids": "text",
    "input_values": "audio",
    "input_features": "audio",
    "pixel_values": "image",
}


def choose_adapter(session: ModelSession, example: Any, options: Options) -> Adapter:
    """The latest of the user's own adapters that applies, and else a built-in one."""
    if ADAPTERS and session.processor is None and not options.prepared:
        module, sample = session.users_module, _as_given(example)
        for declared in reversed(ADAPTERS.values()):
            if declared.applies(module, sample):
                what = f"the adapter {declared.name!r}"
                session.input_origin = f" from {what}"
                prepare = partial(processed, partial(declared.prepare, module), what=what)
                own = replace(options, sample_rate=options.sample_rate or declared.sample_rate)
                inner = _through(prepare, kind_of(example), session, example, own)
                return UsersAdapter(declared, inner)
    return _built_in(session, example, options)


def _built_in(session: ModelSession, example: Any, options: Options) -> Adapter:
    kind = kind_of(example)
    takes = _TAKES.get(session.signature.required[0]) if session.is_transformers else None
    if takes and kind not in (takes, "array"):
        raise InputError(
            f"{session.name} takes {takes}, and the data is {kind}. Check both names, or pick "
            "the table's column with column= (--column)."
        )
    if kind == "array" and takes and _is_raw(example, takes) and session.processor_for(takes):
        kind = takes
    processor = session.processor if kind == "array" else session.processor_for(kind)
    if processor is None and kind != "array" and (session.is_transformers or kind == "text"):
        what = "tokenizer" if kind == "text" else f"{kind} processor"
        raise InputError(
            f"No {what} came with {session.name}. Pass one, or a function that prepares one "
            "sample, as processor=; a factory can return (model, processor)."
        )

    if processor is not None and not callable(processor):
        what = type(processor).__name__
        raise InputError(f"processor must be a function or a name, not a {what}.")
    if kind == "text" and hasattr(processor, "pad_token_id"):
        return Text(session, processor, options.window)
    if kind == "audio" and hasattr(processor, "model_input_names"):
        if options.sample_rate not in (None, rate := processor.sampling_rate):
            raise InputError(f"{session.name} needs {rate} Hz. Leave out sample_rate.")
        return speech_adapter(session, processor, options.window)
    if kind == "image" and hasattr(processor, "preprocess"):
        tensors = partial(processor, return_tensors="pt")
        return _through(lambda image: only_sample(tensors(image)), kind, session, example, options)
    prepare = None if processor is None else partial(processed, processor)
    return _through(prepare, kind, session, example, options)


def _through(
    prepare: Decode | None, kind: str, session: ModelSession, example: Any, options: Options
) -> Adapter:
    """The adapter that decodes each sample, and feeds the model that or what ``prepare`` gives."""
    if kind == "audio":
        return Waveforms(session, example, prepare or (lambda wave: wave), options)
    if options.window is not False:
        raise InputError("window applies to audio, and to text with a tokenizer. Leave it out.")
    if kind == "image":
        first = next((part for part in session.body.modules() if isinstance(part, nn.Conv2d)), None)
        mode = "L" if first is not None and first.in_channels == 1 else "RGB"
        return Tensors(session, example, lambda v: (prepare or _pixels)(_picture(v).read(mode)))
    return Tensors(session, example, lambda v: prepare(_as_given(v)) if prepare else v)


def _as_given(value: Any) -> Any:
    """A sample as a user's function gets it."""
    if isinstance(value, Clip):
        return torch.from_numpy(value.read(value.header[1]))
    if isinstance(value, Picture):
        return value.read()
    return value[0] if isinstance(value, tuple) else value


def _is_raw(example: Any, takes: str) -> bool:
    """Whether an array is a waveform or a picture's bytes, as opposed to prepared input."""
    if not isinstance(example, tuple):
        return False
    if takes == "audio":
        return np.ndim(example[0]) == 1 and not any(is_mask(v, example[0]) for v in example[1:])
    return takes == "image" and str(getattr(example[0], "dtype", "")).endswith("uint8")


def _picture(value: Any) -> Picture:
    if isinstance(value, Picture):
        return value
    pixels = np.asarray(value[0]).squeeze()
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[-1] > 4 else pixels
    return Picture(optional("PIL.Image", "models").fromarray(pixels))


def _pixels(image: Any) -> np.ndarray:
    """(channels, height, width), from 0 to 1."""
    return np.moveaxis(np.atleast_3d(np.asarray(image, dtype=np.float32)), -1, 0) / 255
