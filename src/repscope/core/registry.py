"""The registry of similarity measures.

The command line, the docs' table and the contract tests all read a measure's declaration.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from repscope.core.errors import unknown

Invariance = Literal["rotation", "scale", "invertible"]
RIGID: tuple[Invariance, ...] = ("rotation", "scale")
ANY_MAP: tuple[Invariance, ...] = (*RIGID, "invertible")


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What is declared about a measure. ``repscope.extend.measure`` describes the fields."""

    name: str
    summary: str
    range: tuple[float, float] = (-math.inf, math.inf)
    invariances: frozenset[Invariance] = frozenset()
    citation: str = ""
    symmetric: bool = False
    distance: bool = False
    estimated: bool = False
    fewest_rows: int = 2
    parameters: tuple[str, ...] = ()
    built_in: bool = False


@dataclass(frozen=True, kw_only=True)
class Measure(Declaration):
    """A declaration with its code: ``formula`` and ``chance`` take the statistics it ``needs``."""

    needs: type[Any]
    formula: Callable[[Any], float]
    chance: Callable[[Any], float] | None = None

    @property
    def declaration(self) -> Declaration:
        """Without the code, which would keep a result from being pickled."""
        return Declaration(**{each.name: getattr(self, each.name) for each in fields(Declaration)})


MEASURES: dict[str, Measure] = {}


def lookup(name: str) -> Measure:
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]
