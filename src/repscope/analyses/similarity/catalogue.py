"""The measures on offer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import pandas as pd
import torch
from typing_extensions import TypeAliasType

from repscope.analyses.similarity.declaring import check_name, undeclared
from repscope.core.errors import InputError
from repscope.core.plugins import import_all
from repscope.core.registry import MEASURES, Measure, lookup

import_all("repscope.analyses.similarity.formulas")


# Two layers, as centred float64 tensors, to a number.
MeasureFunction = Callable[[torch.Tensor, torch.Tensor], float | torch.Tensor]
# A measure's name, a function, or a dict that names functions. There, None stands for the
# measure that has the name.
MeasureLike = TypeAliasType(
    "MeasureLike", str | MeasureFunction | Mapping[str, MeasureFunction | None]
)
MeasuresLike = TypeAliasType("MeasuresLike", MeasureLike | Sequence[MeasureLike])


def choose_measures(asked: MeasuresLike) -> list[Measure]:
    """The measures that were asked for, each once. ``"all"`` stands for every exact one."""
    several = isinstance(asked, Iterable) and not isinstance(asked, str | Mapping)
    chosen: dict[str, Any] = {}
    for name, given in chain.from_iterable(map(_named, cast(Any, asked) if several else [asked])):
        if chosen.setdefault(name, given) is not given:
            raise InputError(f"Two measures are called {name!r}. Name them: {{'a': f, 'b': g}}.")
    if not chosen:
        raise InputError("No measure was named. Try measures=['cka_debiased'].")
    return [_measure(name, given) for name, given in chosen.items()]


def _named(entry: Any) -> list[tuple[str, Any]]:
    if isinstance(entry, Mapping):
        return list(entry.items())
    if callable(entry):
        name = getattr(entry, "__name__", "")
        return [(name if name.isidentifier() else "custom", entry)]
    if entry == "all":
        return [(name, None) for name in list_measures().index if not MEASURES[name].estimated]
    return [(lookup(entry).name, None)]


def _measure(name: str, given: Any) -> Measure:
    if not callable(given):
        if name not in MEASURES:
            raise InputError(
                f"The measure {name!r} must be a function of two layers, not {given!r}."
            )
        return MEASURES[name]
    check_name(name)
    # A declared function keeps what was declared about it, under whatever name.
    known = (m for m in MEASURES.values() if getattr(m.formula, "__wrapped__", None) is given)
    return replace(next(known, None) or undeclared(name, given), name=name)


def list_measures() -> pd.DataFrame:
    """List the similarity measures, your own declared ones included.

    Returns:
        A row for each measure: its ``range``, whether ``alike`` is high or low, whether it is
        ``symmetric``, whether it ignores ``rotation``, ``scale`` and ``invertible`` maps, whether
        it has a ``free_chance`` level, its ``fewest_rows`` and ``most_rows``, a ``summary`` and a
        ``citation``.
    """
    ordered = sorted(MEASURES.values(), key=lambda measure: measure.name != "cka_debiased")
    rows = [
        {
            "measure": measure.name,
            "range": "{:.3g} to {:.3g}".format(*measure.range),
            "alike": "low" if measure.distance else "high",
            "symmetric": measure.symmetric,
            **{name: name in measure.invariances for name in ("rotation", "scale", "invertible")},
            "free_chance": measure.chance is not None,
            "fewest_rows": measure.fewest_rows,
            "most_rows": measure.needs.most_rows,
            "summary": measure.summary,
            "citation": measure.citation,
        }
        for measure in ordered
    ]
    return pd.DataFrame(rows).astype({"most_rows": "Int64"}).set_index("measure")
