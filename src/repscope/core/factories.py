"""The one reading of ``file.py:factory``. The command line uses it, so it imports no torch."""

import re
from pathlib import Path
from typing import NamedTuple


class Factory(NamedTuple):
    """A user's file, and the function in it that builds a model. The name may be missing."""

    path: Path
    function: str | None

    @property
    def name(self) -> str:
        """What results call the model."""
        return f"{self.path.name}:{self.function}"


def parse_factory(source: object) -> Factory | None:
    """None if the source is no Python file: a model's name, a folder or a table, say."""
    found = re.fullmatch(r"(.+\.py)(?::(\w*))?", str(source))
    return Factory(Path(found[1]).expanduser(), found[2] or None) if found else None
