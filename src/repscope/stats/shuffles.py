"""Permutation tests on groups of rows. A shuffle repeats no row, which would inflate a score.

Throughout, each group's rows stand together, and ``sizes`` gives the groups' lengths in order.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from repscope.core.errors import InputError

# 4! orders can just give p below 0.05; 3! cannot.
_FEWEST_FOR_PERMUTATIONS = 4
# One group in each stratum stays with its partner on average, so strata must not be tiny.
_SMALLEST_STRATUM = 8
_MISMATCHES = 12


@dataclass(frozen=True)
class Shuffles:
    """The ``rows`` that a test uses, and orders of those. The first leaves them as they are."""

    rows: np.ndarray
    orders: list[torch.Tensor]
    notes: list[str]


def draw_shuffles(sizes: np.ndarray, count: int, seed: int) -> Shuffles:
    """Permutations of whole groups, or of rows where each is its own.

    Only groups of one size can trade places. So groups are sorted by size into strata, and for the
    test each is cut to its stratum's smallest. That test is exact, and serves every measure.
    """
    if len(sizes) < _FEWEST_FOR_PERMUTATIONS:
        raise InputError(
            f"A permutation test needs at least {_FEWEST_FOR_PERMUTATIONS} independent rows or "
            f"groups, and there are {len(sizes)}. Add more, or leave out permutations."
        )
    rng, strata, kept = np.random.default_rng(seed), _strata(sizes), sizes.copy()
    for members in strata:
        kept[members] = sizes[members].min()
    groups, places = _places(sizes)
    rows = np.flatnonzero(places < kept[groups])
    starts, orders = kept.cumsum() - kept, [torch.arange(len(rows))]
    for _ in range(count):
        partner = np.arange(len(sizes))
        for members in strata:
            partner[members] = rng.permutation(members)
        orders.append(orders[0] + torch.from_numpy(np.repeat(starts[partner] - starts, kept)))
    cut = (
        "Groups differ in size, so the permutation test cuts similar groups to a common size, and "
        f"uses {len(rows):,} of the {len(groups):,} rows."
    )
    return Shuffles(rows, orders, [cut] if len(rows) < len(groups) else [])


def mismatches(sizes: np.ndarray, seed: int) -> list[torch.Tensor]:
    """Orders of all rows in which no group is paired with itself, for grouped rows' chance level.

    The test's own shuffles would not do: they may use fewer rows, and leave some groups paired.
    Here each group faces another of similar size, and rows left over fill the places left over.
    """
    rng, starts, orders = np.random.default_rng(seed), sizes.cumsum() - sizes, []
    groups, places = _places(sizes)
    for _ in range(_MISMATCHES):
        partner = np.arange(len(sizes))
        for stratum in _strata(sizes):
            members = rng.permutation(stratum)
            partner[members] = np.roll(members, 1)
        order, faced = starts[partner[groups]] + places, places < sizes[partner[groups]]
        order[~faced] = np.setdiff1d(np.arange(len(groups)), order[faced])
        orders.append(torch.from_numpy(order))
    return orders


def _places(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and its place in that group."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return groups, np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups]


def _strata(sizes: np.ndarray) -> list[np.ndarray]:
    least = max(_SMALLEST_STRATUM, math.isqrt(len(sizes)))
    ordered = np.argsort(sizes, kind="stable")
    cuts = [0]
    for cut in np.flatnonzero(np.diff(sizes[ordered])) + 1:
        if cut - cuts[-1] >= least and len(sizes) - cut >= least:
            cuts.append(int(cut))
    return np.split(ordered, cuts[1:])


def corrected_p_values(draws: np.ndarray) -> np.ndarray:
    """p-values that hold for the whole grid, from draws by cells, the observed grid first.

    Each cell is standardised before the grid's maximum is taken; otherwise cells with a high
    chance level would hide all others. The observed grid is treated like every shuffle, which
    keeps the test exact.
    """
    p_values = np.full(draws.shape[1], np.nan)
    defined = np.isfinite(draws).all(0)
    if defined.any():
        values = draws[:, defined]
        values = values / np.maximum(np.abs(values).max(0), 1e-300)
        # Differences that rounding could make are ties.
        spread = np.maximum(values.std(0), 1e-5)
        scores = (values - values.mean(0)) / spread
        p_values[defined] = (scores.max(1)[:, None] >= scores[0] - 1e-6 / spread).mean(0)
    return p_values
