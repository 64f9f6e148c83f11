"""Images, read as a viewer shows them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from repscope.core.errors import optional
from repscope.data.readers.samples import BadSampleError

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm"}
SUFFIXES |= {".pgm", ".jfif", ".jpe"}
# HEIC cannot be read. It counts as an image so that it is reported, not passed over.
SUFFIXES |= {".heic"}
MOST_PIXELS = 64_000_000
# Pillow picks a decoder by content, and hands some formats, such as EPS, to another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


@dataclass(frozen=True)
class Picture:
    """A file, a file's bytes, or a Pillow image."""

    content: Any

    def check(self) -> None:
        """Read the header alone."""
        with self._opened():
            pass

    def read(self, mode: str = "RGB") -> Any:
        """The image upright, at 8 bits, with anything transparent laid on white."""
        pillow = optional("PIL.Image", "models")
        with self._opened() as opened:
            image = optional("PIL.ImageOps", "models").exif_transpose(opened)
            if image.mode in ("I", "F") or image.mode.startswith("I;16"):
                # Pillow's own conversion clips these at 255.
                levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
                if not 0 <= levels.min() <= levels.max() <= 1:
                    raise BadSampleError("has 32-bit values of unknown range; save it at 8 or 16")
                image = pillow.fromarray((levels * 255).round().astype(np.uint8))
            if image.has_transparency_data:
                white = pillow.new("RGBA", image.size, "white")
                image = pillow.alpha_composite(white, image.convert("RGBA"))
            return image.convert(mode)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        pillow = optional("PIL.Image", "models")
        content = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        if isinstance(content, pillow.Image):
            yield content
            return
        too_large = f"is over the limit of {MOST_PIXELS // 10**6} megapixels; scale it down"
        try:
            with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
                pillow.init()
                image = pillow.open(content, formats=[f for f in _FORMATS if f in pillow.OPEN])
            with image:
                if image.width * image.height > MOST_PIXELS:
                    raise BadSampleError(too_large)
                yield image
        except FileNotFoundError as error:
            raise BadSampleError(f"is missing (looked for {content})") from error
        except pillow.DecompressionBombError as error:
            raise BadSampleError(too_large) from error
        except (OSError, SyntaxError) as error:
            raise BadSampleError(f"is not readable as an image ({error})") from error
