"""The measures on offer."""

from collections.abc import Iterable

import pandas as pd

from repscope.core.errors import InputError
from repscope.core.plugins import import_all
from repscope.core.registry import MEASURES, Measure, lookup

import_all("repscope.analyses.similarity.formulas")


def choose_measures(names: str | Iterable[str]) -> list[Measure]:
    """The measures with these names, each once. ``"all"`` stands for every exact one."""
    listed = [names] if isinstance(names, str) else list(names)
    if not listed:
        raise InputError("No measure was named. Try measures=['cka_debiased'].")
    if listed == ["all"]:
        listed = [name for name in list_measures().index if not MEASURES[name].estimated]
    return [lookup(name) for name in dict.fromkeys(listed)]


def list_measures() -> pd.DataFrame:
    """A row for each similarity measure: its range, symmetry, invariances and source."""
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
