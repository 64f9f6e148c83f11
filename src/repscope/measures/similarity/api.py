"""``rs.compare`` and ``rs.similarity``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from repscope.core.errors import InputError, UndefinedError, check_count, listing
from repscope.core.registry import Measure
from repscope.data.activations import Activations
from repscope.data.loading import as_activations
from repscope.engine.moments import Pair
from repscope.engine.precision import exact_products
from repscope.measures.similarity.catalogue import choose_measures
from repscope.measures.similarity.repeats import repeats_note
from repscope.measures.similarity.resampling import FEWEST_FOR_INTERVALS
from repscope.measures.similarity.result import Comparison
from repscope.measures.similarity.scoring import Scores, score_study
from repscope.measures.similarity.statistics.kernels import LinearKernels
from repscope.measures.similarity.study import Settings, Study, line_up


def compare(
    a: Any,
    b: Any = None,
    measures: str | Sequence[str] = ("cka_debiased", "cka"),
    permutations: int = 0,
    intervals: bool = False,
    groups: Any = None,
    **options: Any,
) -> Comparison:
    """Score every layer of ``a`` against every layer of ``b``.

    Args:
        a: Activations, a path, a dict or list of arrays, or one array.
        b: The same for the other side, joined to ``a`` by id. Without it, ``a`` meets itself.
        measures: Names from ``rs.list_measures()``, or ``"all"``. The first is the headline.
        permutations: How many shuffles give ``chance`` for every measure, and p-values that are
            corrected for all cells of a measure's grid.
        intervals: Whether to add 95% intervals, by the jackknife.
        groups: A label's name or an array that says which rows depend on each other, such as one
            speaker's clips. The rows of one sample always do.
        **options: ``threshold``, ``variance_kept``, ``k``, ``ridge``, ``kernel``, ``route``,
            ``precision``, ``device`` and ``seed``. See ``Settings``.
    """
    chosen, settings = choose_measures(measures), Settings.of(options)
    check_count("permutations", permutations, least=0)
    sides = [as_activations(side) for side in ([a] if b is None else [a, b])]
    check_measures(chosen, settings, sides)

    with exact_products():
        study, notes = line_up(sides, groups, settings, blocks=intervals)
        if intervals and study.units < FEWEST_FOR_INTERVALS:
            raise InputError(
                f"Intervals need at least {FEWEST_FOR_INTERVALS} independent rows or groups, and "
                f"there are {study.units}. Add more, or leave out intervals."
            )
        first, count = len(sides[0].layers), len(study.layers)
        pairs = [(i, j) for i in range(first) for j in range(0 if b is None else first, count)]
        study = replace(study, pairs=pairs)
        scores = score_study(study, chosen, permutations)
        notes += repeats_note(study)

    extra = ["p_value"] * bool(permutations) + ["low", "high"] * bool(intervals)
    table = grid_table(study, scores, chosen, pairs, extra)
    if len(unrated := table.measure[table.value.notna() & table.chance.isna()].unique()):
        scores.notes.append(
            f"For the chance level of {listing(unrated, 20)}, ask for permutations."
        )
    return Comparison(
        table=table,
        meta=describe(sides, study, chosen, scores, groups)
        | {"permutations": permutations, "intervals": "95%, jackknife" if intervals else None},
        notes=(*notes, *scores.notes),
        sources=tuple(path for side in sides for path in side.sources),
        names=_side_names(sides),
        within_one_model=b is None,
    )


def similarity(x: Any, y: Any, measure: str = "cka_debiased", **options: Any) -> float:
    """One measure for one pair of layers. It takes ``groups`` and the options of ``compare``.

    Raises:
        UndefinedError: If the number does not exist, as for a constant layer.
    """
    sides = one_layer_each(x, y)
    if measure == "all" or not isinstance(measure, str):
        raise InputError("similarity gives one measure. For several, use rs.compare.")
    cell = compare(*sides, [measure], 0, False, **options).table.iloc[0]
    if math.isnan(cell.value):
        raise UndefinedError(f"{measure} is undefined. {cell.note}")
    return float(cell.value)


def one_layer_each(x: Any, y: Any) -> tuple[Activations, Activations]:
    sides = as_activations(x, "x"), as_activations(y, "y")
    for side in sides:
        if len(side.layers) > 1:
            raise InputError(
                f"This takes one layer a side, and got {listing(side.layers)}. Pick one with "
                "acts[name], or use rs.compare for all of them."
            )
    return sides


def grid_table(
    study: Study,
    scores: Scores,
    measures: Sequence[Measure],
    pairs: Sequence[Pair],
    extra: Sequence[str] = (),
) -> pd.DataFrame:
    names = [layer.name for layer in study.layers]
    rows = [
        {
            "layer_a": names[i],
            "layer_b": names[j],
            "measure": m.name,
            **scores.cells[m.name, (i, j)],
        }
        for m in measures
        for i, j in pairs
    ]
    return pd.DataFrame(
        rows, columns=["layer_a", "layer_b", "measure", "value", "chance", *extra, "note"]
    )


def check_measures(
    measures: Sequence[Measure], settings: Settings, sides: Sequence[Activations]
) -> None:
    width = max(side.matrix(name).shape[1] for side in sides for name in side.layers)
    for measure in measures:
        measure.needs.check_size(measure.name, len(sides[0]), width)
    if settings.kernel and not any(measure.needs is LinearKernels for measure in measures):
        raise InputError("kernel applies to hsic, cka and cka_debiased. Ask for one of them.")


def describe(
    sides: Sequence[Activations],
    study: Study,
    measures: Sequence[Measure],
    scores: Scores,
    groups: Any,
) -> dict[str, Any]:
    """How a comparison was made. What differs between the sides is listed for each."""
    records = [side.describe() for side in sides]
    keys = dict.fromkeys(key for record in records for key in record)
    listed = {key: [record.get(key) for record in records] for key in keys}
    meta = {key: v[0] if v.count(v[0]) == len(v) else v for key, v in listed.items()}
    for key, by_measure in scores.record.items():
        values = list(by_measure.values())
        meta[key] = values[0] if len(set(values)) == 1 else by_measure
    grouping = groups if isinstance(groups, str) else "sample" if groups is None else "given"
    kernel = study.settings.kernel
    return meta | {
        **{name: getattr(study.settings, name) for m in measures for name in m.parameters},
        "layers": [side.layers for side in sides],
        "groups": None if study.groups is None else f"{study.units:,} by {grouping}",
        "kernel": getattr(kernel, "__name__", "custom") if kernel else None,
        "centring": "column means removed, except for rsa and mutual_knn",
        "device": study.device.type,
        "seed": study.settings.seed,
    }


def _side_names(sides: Sequence[Activations]) -> tuple[str, str]:
    a, b = (side.name or letter for side, letter in zip([*sides, *sides], "AB", strict=False))
    if len(sides) == 1:
        return a, a
    return (a, b) if a != b else (f"{a} (A)", f"{b} (B)")
