"""Recordings, read as mono at the rate that a model needs."""

import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from repscope.core.errors import optional
from repscope.data.readers.samples import BadSampleError

SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph"}
# These cannot be read. They count as audio so that they are reported, not passed over.
SUFFIXES |= {".m4a", ".aac", ".wma", ".amr", ".webm"}
LONGEST_SECONDS = 3600


@dataclass(frozen=True)
class Clip:
    """A file, a file's bytes, or a waveform with its ``given_rate``."""

    content: Path | bytes | np.ndarray
    given_rate: int = 0

    @cached_property
    def header(self) -> tuple[int, int]:
        """The number of frames and their rate, found without decoding."""
        if isinstance(self.content, np.ndarray):
            frames, rate = max(self.content.shape, default=0), self.given_rate
        else:
            info = self._call("info")
            frames, rate = info.frames, info.samplerate
            # libsndfile reads a cut WAV without complaint, and says so only in its log. A
            # length near 2³¹ or 2³² is what programs write when they stream.
            cut = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", info.extra_info)
            if cut and int(cut[2]) + 1 < int(cut[1]) < 0x7FFF0000:
                raise BadSampleError(f"is truncated: {cut[2]} of {cut[1]} bytes of sound are there")
            if re.search(r"lacks an end-of-stream|ended unexpectedly|Junk after", info.extra_info):
                raise BadSampleError("is truncated: its Ogg stream has no end")
        if frames == 0:
            raise BadSampleError("holds no sound")
        if frames > LONGEST_SECONDS * rate:
            raise BadSampleError(f"is over the limit of {LONGEST_SECONDS:,} s; split it")
        return frames, rate

    def check(self) -> None:
        _ = self.header

    def length(self, rate: int) -> int:
        frames, own = self.header
        return round(frames * rate / own)

    def read(self, rate: int) -> np.ndarray:
        """float32 samples, with the channels averaged."""
        own = self.header[1]
        if isinstance(self.content, np.ndarray):
            wave = self.content
            if wave.dtype.kind == "i":
                wave = wave / -np.iinfo(wave.dtype).min
            wave = wave.astype(np.float32)
            wave = wave.mean(int(np.argmin(wave.shape))) if wave.ndim == 2 else wave
        else:
            wave = self._call("read", dtype="float32", always_2d=True)[0].mean(1)
            # An MP3 with no frame count in its header has only an estimate of its length.
            if len(wave) < 0.9 * self.header[0]:
                raise BadSampleError(f"is truncated: {len(wave)} of {self.header[0]} frames decode")
        if not len(wave) or not np.isfinite(wave).all():
            raise BadSampleError("holds NaN, infinity or no sound")
        return wave if own == rate else optional("soxr", "models").resample(wave, own, rate)

    def _call(self, function: str, **options: Any) -> Any:
        """What one of soundfile's functions makes of the file."""
        soundfile, content = optional("soundfile", "models"), self.content
        if isinstance(content, Path) and not content.is_file():
            raise BadSampleError(f"is missing (looked for {content})")
        file = content if isinstance(content, Path) else io.BytesIO(bytes(content))
        try:
            return getattr(soundfile, function)(file, **options)
        except soundfile.SoundFileError as error:
            detail = str(getattr(error, "error_string", error)).rstrip(".")
            raise BadSampleError(f"is not readable as WAV, FLAC, OGG or MP3 ({detail})") from error
