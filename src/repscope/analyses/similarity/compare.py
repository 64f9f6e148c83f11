"""``rs.compare`` and ``rs.similarity``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from repscope.analyses.similarity.catalogue import choose_measures
from repscope.analyses.similarity.comparison import ComparisonSettings
from repscope.analyses.similarity.repeats import repeats_note
from repscope.analyses.similarity.result import Comparison
from repscope.analyses.similarity.row_alignment import align_rows
from repscope.analyses.similarity.scoring import score_comparison
from repscope.analyses.similarity.statistics.linear import LinearKernels
from repscope.analyses.similarity.tabulating import comparison_result, grid_pairs, record_of
from repscope.core.errors import InputError, UndefinedError, check_count, listing
from repscope.core.registry import Measure
from repscope.data.activations import Activations
from repscope.data.loading import as_activations

FEWEST_FOR_INTERVALS = 6


def compare(
    a: Any,
    b: Any = None,
    measures: str | Sequence[str] = ("cka_debiased", "cka"),
    permutations: int = 0,
    intervals: bool = False,
    groups: Any = None,
    *,
    layers: str | Sequence[str | int] | None = None,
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
        layers: The layers to take of both sides, by name, number or glob. All of them by default.

    Options:
        threshold: The RBF bandwidth, as a multiple of the median distance (1).
        variance_kept: The share of each side's variance that SVCCA keeps (0.99).
        k: The number of neighbours for ``mutual_knn`` (10).
        ridge: The regularisation of ``gulp`` (0.01).
        kernel: A function of two blocks of raw rows (float64 tensors) that gives the kernel
            between them. It replaces the linear kernel in ``hsic``, ``cka`` and ``cka_debiased``.
        route: ``"gram"`` or ``"covariance"``, to overrule the planner.
        precision: ``"float64"``, ``"float32"``, ``"half"`` or ``"bfloat16"``, to overrule the
            choice by dtype and device. The last two give the arithmetic of tensor cores and of AMX
            units, on any CPU too.
        device: Where to compute. ``"auto"`` takes a GPU if there is one.
        seed: For permutations and the jackknife's blocks.
    """
    sides = [as_activations(side).select(layers) for side in ([a] if b is None else [a, b])]
    chosen, settings = choose_measures(measures), ComparisonSettings.of(options)
    check_count("permutations", permutations, least=0)
    check_measures(chosen, settings, sides)

    aligned = align_rows(sides, groups, settings, blocks=intervals)
    if intervals and aligned.units < FEWEST_FOR_INTERVALS:
        raise InputError(
            f"Intervals need at least {FEWEST_FOR_INTERVALS} independent rows or groups, and "
            f"there are {aligned.units}. Add more, or leave out intervals."
        )
    pairs = grid_pairs([len(side.layers) for side in sides])
    with aligned.shared(pairs, chosen, permutations) as comparison:
        scores = score_comparison(comparison, chosen, permutations)
        notes = aligned.notes + repeats_note(comparison)
    records = [record_of(side) for side in sides]
    result = comparison_result(records, comparison, chosen, scores, groups, permutations)
    sources = tuple(path for side in sides for path in side.sources)
    return replace(result, notes=notes + result.notes, sources=sources)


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


def check_measures(
    measures: Sequence[Measure], settings: ComparisonSettings, sides: Sequence[Activations]
) -> None:
    width = max(side.matrix(name).shape[1] for side in sides for name in side.layers)
    for measure in measures:
        measure.needs.check_size(measure.name, len(sides[0]), width)
    if settings.kernel and not any(measure.needs is LinearKernels for measure in measures):
        raise InputError("kernel applies to hsic, cka and cka_debiased. Ask for one of them.")
