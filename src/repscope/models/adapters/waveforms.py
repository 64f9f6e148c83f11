"""Recordings, for a user's own module."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from repscope.core.errors import InputError
from repscope.data.readers.audio import Clip
from repscope.models.adapters.base import Window, WindowLimit
from repscope.models.adapters.tensors import Tensors
from repscope.models.options import Options
from repscope.models.session import ModelSession


class Waveforms(Tensors):
    """Feeds what ``prepare`` makes of each float32 waveform."""

    def __init__(
        self, session: ModelSession, example: Clip, prepare: Callable[[Any], Any], options: Options
    ) -> None:
        rate = options.sample_rate or getattr(session.body, "sample_rate", None)
        self._rate, self._resamples = int(rate or example.header[1]), rate is not None
        self._limit = WindowLimit(options.window, None, "s", self._rate)
        self.most_per_batch = 240 * self._rate
        super().__init__(session, example, prepare)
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
