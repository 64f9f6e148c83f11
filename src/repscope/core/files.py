"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from repscope.core.errors import InputError

MANIFEST = "manifest.json"
PARTIAL = ".partial"
FORMATS = (".html", ".csv", ".json", ".png", ".svg", ".pdf")


def write_atomically(path: Path, content: bytes) -> None:
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some disk space or choose "
            "another place, and run again. What was written before is intact."
        ) from error


def check_output(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse a place for a result that has no known format, or that would destroy an input."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(
            f"Cannot tell which format to write from the name {path.name!r}. "
            f"End it in one of {', '.join(FORMATS)}."
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not path.exists():
        return
    if (path.name == MANIFEST or path.match("shard-*.json")) and any(path.parent.glob("shard-*")):
        raise InputError(f"{path} is part of a store. Choose another name for the result.")
    for source in sources:
        if source.exists() and (path.samefile(source) or _is_input_in(source, path)):
            raise InputError(f"{path} is part of the input. Choose another name for the result.")


def _is_input_in(folder: Path, path: Path) -> bool:
    # A page is never read as data, so an earlier report in a data folder may be replaced.
    return path.suffix.lower() != ".html" and path.resolve().is_relative_to(folder.resolve())
