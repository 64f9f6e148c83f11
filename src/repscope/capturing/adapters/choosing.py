"""The adapter for a model and a kind of data."""

from typing import Any

import numpy as np
import torch
from torch import nn

from repscope.capturing.adapters.base import Adapter, Window
from repscope.capturing.adapters.speech import speech_adapter
from repscope.capturing.adapters.tensors import Tensors
from repscope.capturing.adapters.text import Text
from repscope.capturing.runner import Runner
from repscope.core.errors import InputError, optional
from repscope.data.inputs.audio import Clip
from repscope.data.inputs.images import Picture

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
    takes = _TAKES.get(runner.required[0]) if model.is_transformers else None
    if takes and kind not in (takes, "array"):
        raise InputError(f"{model.name} takes {takes}, and the data is {kind}. Check both names.")
    if kind == "array" and takes and _is_raw(example, takes) and model.processor_for(takes):
        kind = takes
    processor = model.processor if kind == "array" else model.processor_for(kind)
    if processor is None and kind != "array" and (model.is_transformers or kind == "text"):
        what = "tokenizer" if kind == "text" else f"{kind} processor"
        raise InputError(
            f"No {what} came with {model.name}. Pass one, or a function that prepares one sample, "
            "as processor=; a factory can return (model, processor)."
        )

    if kind == "text" and hasattr(processor, "pad_token_id"):
        return Text(model, processor, window)
    if kind == "audio" and model.is_transformers and hasattr(processor, "sampling_rate"):
        if sample_rate not in (None, processor.sampling_rate):
            raise InputError(
                f"{model.name} needs {processor.sampling_rate} Hz. Leave out sample_rate."
            )
        return speech_adapter(runner, processor, window)
    if kind == "audio":
        return _waveforms(runner, example, processor, window, sample_rate)
    if window is not False:
        raise InputError("window applies to audio, and to text with a tokenizer. Leave it out.")
    if kind == "image":
        return _images(runner, example, processor)
    if processor is None:
        return Tensors(runner, example)
    return Tensors(runner, example, lambda v: [processor(v[0] if isinstance(v, tuple) else v)])


def _is_raw(example: Any, takes: str) -> bool:
    """Whether an array is a waveform or a picture's bytes, as opposed to prepared input."""
    if not isinstance(example, tuple):
        return False
    if takes == "audio":
        return np.ndim(example[0]) == 1
    return takes == "image" and str(getattr(example[0], "dtype", "")).endswith("uint8")


def _waveforms(
    runner: Runner, example: Clip, processor: Any, window: bool | float, sample_rate: int | None
) -> Adapter:
    """A user's own module, fed float32 waveforms as (batch, samples)."""
    wanted = sample_rate or getattr(processor, "sampling_rate", None)
    wanted = wanted or getattr(runner.body, "sample_rate", None)
    rate = int(wanted or example.header[1])
    windows = Window.of(window, None, "s", rate)

    def decode(clip: Clip) -> list[Any]:
        if not wanted and clip.header[1] != rate:
            raise InputError(
                f"The recordings differ in rate ({rate} and {clip.header[1]} Hz), and the model "
                "does not say which it needs. Give it with sample_rate= (--sample-rate)."
            )
        wave = clip.read(rate)
        parts = [wave[span] for span in windows.spans(len(wave), (windows.size or 0) // 4)]
        if hasattr(processor, "sampling_rate"):
            return [
                _one(processor(part, sampling_rate=rate, return_tensors="pt")) for part in parts
            ]
        return [processor(torch.from_numpy(part)) if processor else part for part in parts]

    adapter = Tensors(runner, example, decode)
    adapter.position, adapter.record["sample_rate"] = "frame", rate
    return adapter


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
            return [_one(processor(image, return_tensors="pt"))]
        if processor is not None:
            return [processor(image)]
        return [np.moveaxis(np.atleast_3d(np.asarray(image, dtype=np.float32)), -1, 0) / 255]

    return Tensors(runner, example, decode)


def _one(batch: Any) -> dict[str, torch.Tensor]:
    return {name: values[0] for name, values in batch.items()}
