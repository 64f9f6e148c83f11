"""Recordings, through a transformers feature extractor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from repscope.core.errors import InputError
from repscope.data.arrays import as_tensor
from repscope.data.readers.audio import Clip
from repscope.data.readers.samples import BadSampleError
from repscope.models.adapters.base import Adapter, Window, WindowLimit, leading
from repscope.models.adapters.tensors import only_sample
from repscope.models.session import ModelSession
from repscope.models.signature import MASK, Inputs

# For models with no window of their own. Their first layer holds about 6 MB for each second.
_LONGEST_SECONDS = 120


class Speech(Adapter):
    """Resamples a clip, cuts it into windows, and extracts each one's features alone."""

    position = "frame"
    shortest = 1

    def __init__(self, session: ModelSession, extractor: Any, window: bool | float) -> None:
        self.config, self.extractor = session.inner_config, extractor
        self.rate = self.sample_rate = int(extractor.sampling_rate)
        self.most_per_batch = 2 * _LONGEST_SECONDS * self.rate
        self._limit = WindowLimit(window, self.limit(), "s", self.rate)

    def limit(self) -> int:
        """The most audio samples that the model takes at once."""
        return _LONGEST_SECONDS * self.rate

    def size(self, value: Any) -> int:
        length = self._clip(value).length(self.rate)
        self._spans(length)
        return length

    def windows(self, value: Any) -> list[Window]:
        wave = self._clip(value).read(self.rate)
        return [Window(self.features(wave[s]), len(wave[s])) for s in self._spans(len(wave))]

    def features(self, wave: np.ndarray) -> Inputs:
        return only_sample(self.extractor(wave, sampling_rate=self.rate, return_tensors="pt"))

    def _clip(self, value: Any) -> Clip:
        if isinstance(value, Clip):
            return value
        return Clip(as_tensor(value[0], "A waveform").cpu().numpy(), self.rate)

    def _spans(self, length: int) -> list[slice]:
        if length < self.shortest:
            needed = 1000 * self.shortest / self.rate
            raise BadSampleError(f"is too short: the model needs {needed:g} ms for one frame")
        return self._limit.spans(length, self.shortest)


class Wav2Vec2(Speech):
    """wav2vec2, HuBERT, WavLM and their kin: convolutions on the waveform, of any length."""

    can_pad = True

    def __init__(self, session: ModelSession, extractor: Any, window: bool | float) -> None:
        super().__init__(session, extractor, window)
        self._convs = list(zip(self.config.conv_kernel, self.config.conv_stride, strict=True))
        for kernel, stride in reversed(self._convs):
            self.shortest = (self.shortest - 1) * stride + kernel

    def collate(self, windows: Sequence[Window]) -> Inputs:
        inputs = {"input_values": super().collate(windows)["input_values"]}
        lengths = [window.length for window in windows]
        if min(lengths) < max(lengths):
            inputs[MASK] = leading(lengths, max(lengths)).long()
        return inputs

    def real(self, windows: Sequence[Window], positions: int) -> torch.Tensor | None:
        frames = [window.length for window in windows]
        for kernel, stride in self._convs:
            frames = [(count - kernel) // stride + 1 for count in frames]
            if max(frames) == positions:
                return leading(frames, positions)
        return None


class Whisper(Speech):
    """Whisper always sees 30 s. The frames past a clip's end are silence, and are not pooled."""

    def limit(self) -> int:
        return int(self.extractor.n_samples)

    def real(self, windows: Sequence[Window], positions: int) -> torch.Tensor:
        frames = [-(-window.length * positions // self.limit()) for window in windows]
        return leading(frames, positions)


class Spectrogram(Speech):
    """AST: two class tokens, then a patch for each band and time step of a padded spectrogram."""

    position = "patch"
    # Its extractor's frames are fixed at 25 ms every 10 ms of 16 kHz audio.
    shortest, _HOP = 400, 160

    def limit(self) -> int:
        return int(self.shortest + self._HOP * self.extractor.max_length - 1)

    def real(self, windows: Sequence[Window], positions: int) -> torch.Tensor | None:
        config = self.config
        bands = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        steps = (config.max_length - config.patch_size) // config.time_stride + 1
        if positions - bands * steps not in (0, 2):
            return None
        frames = [(window.length - self.shortest) // self._HOP + 1 for window in windows]
        patches = leading([math.ceil(count / config.time_stride) for count in frames], steps)
        tokens = patches.new_ones(len(windows), positions - bands * steps)
        return torch.cat([tokens, patches.repeat(1, bands)], 1)


class AnyLength(Speech):
    """Any other model whose features grow with the clip, such as w2v-BERT."""

    can_pad = True
    shortest = 800

    def limit(self) -> int:
        short, long = (Window(self.features(np.ones(s * self.rate, np.float32)), 0) for s in (1, 2))
        if short.shape == long.shape:
            raise InputError(
                f"{type(self.extractor).__name__} pads or cuts every clip to one length, and which "
                "frames are real is not known for this model. Pass a function as processor= that "
                "prepares one waveform."
            )
        return super().limit()


def speech_adapter(session: ModelSession, extractor: Any, window: bool | float) -> Speech:
    """By the family of the transformers model, which may lie inside a user's own module."""
    config = session.inner_config
    if hasattr(config, "conv_stride") and "input_values" in extractor.model_input_names:
        return Wav2Vec2(session, extractor, window)
    families = {"whisper": Whisper, "audio-spectrogram-transformer": Spectrogram}
    return families.get(getattr(config, "model_type", ""), AnyLength)(session, extractor, window)
