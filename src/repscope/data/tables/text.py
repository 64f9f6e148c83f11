"""A file's bytes as text."""

from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from repscope.core.errors import InputError

# Given every code page, the detector takes most short Western files for something else.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class DecodedText(NamedTuple):
    """``content`` has every kind of line ending as a newline."""

    path: Path
    content: str
    notes: tuple[str, ...]


def read_text(path: Path) -> DecodedText:
    try:
        matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # The detector's own ranking can put Windows-1252 above valid UTF-8.
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(
            f"{path} is not text in a known encoding (UTF-8, UTF-16 or Windows-1252), or holds "
            "NUL characters. Save it as UTF-8; from a spreadsheet, as CSV."
        )
    note = f"{path.name} was read as Windows-1252. If it is in another encoding, save it as UTF-8."
    content = str(match).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return DecodedText(path, content, (note,) * (match.encoding == "cp1252"))
