"""Recordings, for a user's own module."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from repscope.core.errors import InputError
from repscope.data.readers.audio import Clip
from repscope.models.adapters.base import Window, WindowLimit
from repscope.models.adapters.tensors import Tensors, processed
from repscope.models.runner import Runner


class Waveforms(Tensors):
    """Feeds float32 waveforms as (batch, samples), or what the processor makes of each."""

    def __init__(
        self, runner: Runner, example: Clip, processor: Any, window: bool | float, rate: int | None
    ) -> None:
        rate = rate or getattr(runner.body, "sample_rate", None)
        self._rate, self._resamples = int(rate or example.header[1]), rate is not None
        self._window = WindowLimit.of(window, None, "s", self._rate)
        self._processor = processor
        self.most_per_batch = 240 * self._rate
        super().__init__(runner, example)
        self.position, self.record["sample_rate"] = "frame", self._rate

    def size(self, value: Clip) -> int:
        if not self._resamples and value.header[1] != self._rate:
            raise InputError(
                f"The recordings differ in rate ({self._rate} and {value.header[1]} Hz), and the "
                "model does not say which it needs. Give it with sample_rate= (--sample-rate)."
            )
        return value.length(self._rate)

    def pieces(self, value: Clip) -> list[Window]:
        self.size(value)
        wave = value.read(self._rate)
        # The module's shortest input is not known, so no window is left as a sliver.
        spans = self._window.spans(len(wave), shortest=(self._window.size or 0) // 4)
        return [
            piece if self.is_whisper else replace(piece, length=span.stop - span.start)
            for span in spans
            for piece in Tensors.pieces(self, self._prepare(wave[span]))
        ]

    def _prepare(self, wave: np.ndarray) -> Any:
        return processed(self._processor, torch.from_numpy(wave)) if self._processor else wave
