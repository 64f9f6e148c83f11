"""Users' text, made fit to show, sort and look up."""

import re
from collections.abc import Sequence

Names = str | Sequence[str] | None

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def printable(value: object) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(value))


def natural_key(name: str) -> list[str | int]:
    """Sorts ``layer2`` before ``layer10``."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def column_key(name: str) -> str:
    """A column's name as it is kept and looked up: ``File Name`` is ``file_name``."""
    return "_".join(name.lower().split())
