"""The adapter for a model and a kind of data."""

from typing import Any

import numpy as np
from torch import nn

from repscope.core.errors import InputError, optional
from repscope.data.readers.audio import Clip
from repscope.data.readers.images import Picture
from repscope.models.adapters.base import Adapter
from repscope.models.adapters.padding import is_mask
from repscope.models.adapters.speech import speech_adapter
from repscope.models.adapters.tensors import Tensors, only_sample, processed
from repscope.models.adapters.text import Text
from repscope.models.adapters.waveforms import Waveforms
from repscope.models.runner import Runner

_TAKES = {
    "input_ids": "text",
    "input_values": "audio",
    "input_features": "audio",
    "pixel_values": "image",
}


def kind_of(value: Any) -> str:
    kinds = {str: "text", Clip: "audio", Picture: "image"}
    return kinds.get(type(value), "array")


def choose_adapter(
    runner: Runner, example: Any, window: bool | float, sample_rate: int | None
) -> Adapter:
    model, kind = runner.model, kind_of(example)
    takes = _TAKES.get(runner.signature.required[0]) if model.is_transformers else None
    if takes and kind not in (takes, "array"):
        raise InputError(
            f"{model.name} takes {takes}, and the data is {kind}. Check both names, or pick "
            "the table's column with column= (--column)."
        )
    if kind == "array" and takes and _is_raw(example, takes) and model.processor_for(takes):
        kind = takes
    processor = model.processor if kind == "array" else model.processor_for(kind)
    if processor is None and kind != "array" and (model.is_transformers or kind == "text"):
        what = "tokenizer" if kind == "text" else f"{kind} processor"
        raise InputError(
            f"No {what} came with {model.name}. Pass one, or a function that prepares one sample, "
            "as processor=; a factory can return (model, processor)."
        )

    if processor is not None and not callable(processor):
        raise InputError(
            f"processor must be a function or a name, not a {type(processor).__name__}."
        )
    if kind == "text" and hasattr(processor, "pad_token_id"):
        return Text(model, processor, window)
    if kind == "audio" and hasattr(processor, "model_input_names"):
        if sample_rate not in (None, processor.sampling_rate):
            raise InputError(
                f"{model.name} needs {processor.sampling_rate} Hz. Leave out sample_rate."
            )
        return speech_adapter(runner, processor, window)
    if kind == "audio":
        return Waveforms(runner, example, processor, window, sample_rate)
    if window is not False:
        raise InputError("window applies to audio, and to text with a tokenizer. Leave it out.")
    if kind == "image":
        return _images(runner, example, processor)
    if processor is None:
        return Tensors(runner, example)
    return Tensors(
        runner, example, lambda v: [processed(processor, v[0] if isinstance(v, tuple) else v)]
    )


def _is_raw(example: Any, takes: str) -> bool:
    """Whether an array is a waveform or a picture's bytes, as opposed to prepared input."""
    if not isinstance(example, tuple):
        return False
    if takes == "audio":
        return np.ndim(example[0]) == 1 and not any(is_mask(v, example[0]) for v in example[1:])
    return takes == "image" and str(getattr(example[0], "dtype", "")).endswith("uint8")


def _images(runner: Runner, example: Any, processor: Any) -> Adapter:
    """Through a processor; or else as they are, as (channels, height, width) from 0 to 1."""
    first = next((part for part in runner.body.modules() if isinstance(part, nn.Conv2d)), None)
    mode = "L" if first is not None and first.in_channels == 1 else "RGB"

    def decode(value: Any) -> list[Any]:
        if not isinstance(value, Picture):
            pixels = np.asarray(value[0]).squeeze()
            pixels = (
                np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and pixels.shape[-1] > 4 else pixels
            )
            value = Picture(optional("PIL.Image", "models").fromarray(pixels))
        image = value.read(mode)
        if hasattr(processor, "preprocess"):
            return [only_sample(processor(image, return_tensors="pt"))]
        if processor is not None:
            return [processed(processor, image)]
        return [np.moveaxis(np.atleast_3d(np.asarray(image, dtype=np.float32)), -1, 0) / 255]

    return Tensors(runner, example, decode)
