"""The registry of similarity measures.

A measure is a plain function of one pair's statistics, with one declaration. The command line,
the docs' table and the contract tests all read that declaration.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from repscope.core.errors import unknown

Invariance = Literal["rotation", "scale", "invertible"]
RIGID: tuple[Invariance, ...] = ("rotation", "scale")
ANY_MAP: tuple[Invariance, ...] = (*RIGID, "invertible")
Formula = TypeVar("Formula", bound=Callable[..., float])


@dataclass(frozen=True)
class Measure:
    """A measure's declaration.

    Attributes:
        formula: From a pair's statistics to the value. Raises ``UndefinedError`` if there is none.
        needs: The class that computes those statistics, once for all measures that name it.
        chance: From the same statistics to the value that unrelated layers get, if that is free.
        distance: Whether lower means more alike.
        estimated: Whether it is a statistical estimate, not an exact formula. Its invariances then
            hold only in the limit, and ``"all"`` leaves it out.
        parameters: The settings that it reads, which a result then records.
    """

    name: str
    formula: Callable[[Any], float]
    needs: type[Any]
    summary: str
    range: tuple[float, float]
    invariances: frozenset[Invariance]
    citation: str
    symmetric: bool
    distance: bool
    estimated: bool
    fewest_rows: int
    parameters: tuple[str, ...]
    chance: Callable[[Any], float] | None


MEASURES: dict[str, Measure] = {}


def measure(
    *,
    needs: type[Any],
    range: tuple[float, float],
    invariances: Iterable[Invariance],
    citation: str,
    symmetric: bool = True,
    distance: bool = False,
    estimated: bool = False,
    fewest_rows: int = 2,
    parameters: Iterable[str] = (),
    chance: Callable[[Any], float] | None = None,
) -> Callable[[Formula], Formula]:
    """Declare a measure. It takes the function's name, and its docstring's first line."""

    def declare(formula: Formula) -> Formula:
        MEASURES[formula.__name__] = Measure(
            name=formula.__name__,
            formula=formula,
            needs=needs,
            summary=(formula.__doc__ or "").split("\n")[0],
            range=range,
            invariances=frozenset(invariances),
            citation=citation,
            symmetric=symmetric,
            distance=distance,
            estimated=estimated,
            fewest_rows=fewest_rows,
            parameters=tuple(parameters),
            chance=chance,
        )
        return formula

    return declare


def lookup(name: str) -> Measure:
    if not isinstance(name, str) or name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return MEASURES[name]
