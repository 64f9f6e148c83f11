"""``@measure``: from a function to a measure that gets chance levels, p-values and intervals."""

import inspect
import math
import reprlib
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from repscope.analyses.similarity.statistics.base import Statistic
from repscope.analyses.similarity.statistics.neighbours import Neighbours
from repscope.analyses.similarity.statistics.rows import CentredRows, RowPair
from repscope.core.errors import InputError, UndefinedError, check_choice, check_count
from repscope.core.plugins import import_all
from repscope.core.registry import ANY_MAP, MEASURES, Invariance, Measure
from repscope.core.text import as_names

# A value may pass the end of its range by this much, through rounding.
_ROUNDING = 1e-6
_STATISTICS: dict[str, type[Statistic]] = {"rows": CentredRows, "neighbours": Neighbours}
_FORMULAS = f"{__package__}.formulas"
# The options of rs.compare that reach a measure, by the statistic that it needs.
_OPTIONS: dict[type[Statistic], tuple[str, ...]] = {CentredRows: (), Neighbours: ("k",)}
_SETTINGS = ("threshold", "variance_kept", "ridge")


def measure(
    function: Callable[..., Any] | None = None,
    /,
    *,
    needs: Literal["rows", "neighbours"] | type[Statistic] = "rows",
    range: tuple[float, float] = (-math.inf, math.inf),
    invariances: Invariance | Sequence[Invariance] = (),
    citation: str = "",
    symmetric: bool = True,
    distance: bool = False,
    fewest_rows: int = 2,
    parameters: str | Sequence[str] = (),
    chance: Callable[[Any], float] | None = None,
) -> Callable[..., Any]:
    """Declare a similarity measure, under its function's name and its docstring's first line.

    The function takes two layers, as float64 tensors of rows by features with the column means
    removed, and returns a number. Where it raises or returns anything else, the cell is undefined,
    and its note says why. Declaring a name of your own again replaces it.

    Args:
        function: The measure, where ``@measure`` is used with no options.
        needs: ``"neighbours"`` to have the function take one ``NeighbourPair`` in place of the
            rows. Such statistics are computed once, for all measures that need them.
        range: The least and greatest values. ``rs.compare_models`` needs a greatest value of 1,
            or a distance.
        invariances: Which of ``"rotation"``, ``"scale"`` and ``"invertible"`` it ignores.
        citation: Its source.
        symmetric: Whether swapping the layers keeps the value. Both orders are computed anyway.
        distance: Whether lower means more alike. The p-values and best matches follow this.
        fewest_rows: With fewer rows, it is undefined.
        parameters: ``["k"]`` for a measure of neighbours, so that ``meta`` records that option.
        chance: A function of the same arguments that gives the value of unrelated layers. Without
            it, ``chance`` comes from ``permutations=``.

    Returns:
        A decorator, which gives the function back unchanged.

    Raises:
        InputError: If the name is a built-in measure's, or an argument is not of its kind.

    Example:
        >>> import torch, repscope as rs
        >>> from repscope.extend import measure
        >>> @measure(range=(-1, 1), invariances=["scale"])
        ... def flat_cosine(x, y):
        ...     return (x * y).sum() / (x.norm() * y.norm())
        >>> x = torch.arange(12.0).view(6, 2)
        >>> round(rs.similarity(x, -3 * x, "flat_cosine"), 6)
        -1.0
    """
    if not isinstance(needs, type):
        check_choice("statistic", needs, _STATISTICS)
    statistic = needs if isinstance(needs, type) else _STATISTICS[needs]
    ignored: list[Any] = as_names(invariances)
    recorded = as_names(parameters)
    for invariance in ignored:
        check_choice("invariance", invariance, ANY_MAP)
    for option in recorded:
        check_choice("option, for this measure, called", option, _OPTIONS.get(statistic, _SETTINGS))
    check_count("fewest_rows", fewest_rows)
    numbers = np.shape(range) == (2,) and all(isinstance(end, Real) for end in range)
    if not (numbers and range[0] < range[1]):
        raise InputError(f"range is a least and a greatest value, such as (0, 1), not {range!r}.")

    def declare(formula: Callable[..., Any]) -> Callable[..., Any]:
        if not (inspect.isroutine(formula) and (chance is None or callable(chance))):
            raise InputError(
                "@measure goes above a def, whose name it takes, and its chance= is a function "
                "too. Pass anything else to rs.compare, as measures={'name': function}."
            )
        declared = Measure(
            name=formula.__name__,
            summary=_summary(formula),
            range=range,
            invariances=frozenset(ignored),
            citation=citation,
            symmetric=symmetric,
            distance=distance,
            estimated=statistic.estimates,
            fewest_rows=fewest_rows,
            parameters=tuple(recorded),
            needs=statistic,
            formula=formula,
            chance=chance,
            built_in=str(formula.__module__).startswith(_FORMULAS),
        )
        MEASURES[declared.name] = declared if declared.built_in else _guarded(declared)
        return formula

    return declare if function is None else declare(function)


def undeclared(name: str, function: Callable[..., Any]) -> Measure:
    """A user's function of two layers, as a measure of which nothing is assumed."""
    return _guarded(
        Measure(name=name, summary=_summary(function), needs=CentredRows, formula=function)
    )


def _summary(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").split("\n")[0] if inspect.isroutine(function) else ""


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A measure's name must be text, not {name!r}.")
    import_all(_FORMULAS)
    if name == "all" or (name in MEASURES and MEASURES[name].built_in):
        raise InputError(f"{name!r} is the name of a built-in measure. Give yours another.")


def _guarded(own: Measure) -> Measure:
    """The same measure, which is undefined wherever the user's code gives no number."""
    check_name(own.name)

    @wraps(own.formula)
    def formula(pair: Any) -> float:
        value = _number(own.name, own.formula, pair)
        low, high = own.range
        if not low - _ROUNDING <= value <= high + _ROUNDING:
            raise UndefinedError(f"{own.name} returned {value:g}, outside its range {own.range}.")
        return min(high, max(low, value))

    def chance(pair: Any) -> float:
        try:
            return _number(own.name, own.chance, pair) if own.chance else math.nan
        except UndefinedError:  # permutations can still give it
            return math.nan

    return replace(own, formula=formula, chance=own.chance and chance)


def _number(name: str, function: Callable[..., Any], pair: Any) -> float:
    # Each call has rows of its own, so one that changes them in place harms no other.
    arguments = [rows.clone() for rows in pair] if isinstance(pair, RowPair) else [pair]
    try:
        value = function(*arguments)
    except UndefinedError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        place = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        raise UndefinedError(f"{name} raised {type(error).__name__}{place}: {error}") from error
    if isinstance(value, torch.Tensor | np.ndarray):
        if math.prod(value.shape) != 1:
            raise UndefinedError(
                f"{name} returned an array of shape {tuple(value.shape)}, not one number."
            )
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UndefinedError(f"{name} returned {reprlib.repr(value)}, not a finite number.")
    return float(value)
