"""What every analysis returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repscope.core import display
from repscope.core.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """A table of numbers, with a record of how they were made.

    Attributes:
        table: The numbers. An undefined one is NaN, with the reason in the ``note`` column.
        meta: How they were made: model, row unit, n, pooling, seed, version and so on.
        notes: What a reader should know that concerns the whole table.
        sources: The files and stores that were read. ``save`` never writes over them.
    """

    table: pd.DataFrame
    meta: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "meta", {**self.meta, "version": __version__})

    @property
    def findings(self) -> list[str]:
        """What the numbers say, in the sentences that the command line prints."""
        return display.backend().findings(self)

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        """Draw the result's main plot, or the one that ``kind`` names."""
        return display.backend().plot(self, kind, **options)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write .html, .csv, .json, .png, .svg or .pdf, as the extension says."""
        path = Path(path).expanduser()
        display.backend().save(self, path)
        return path

    def __repr__(self) -> str:
        return display.backend().as_text(self)

    def _repr_html_(self) -> str:
        return display.backend().as_html(self)
