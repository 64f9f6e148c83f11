"""Permutation tests and jackknife intervals. They repeat no row, which would inflate a score."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import stdtrit

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.core.errors import InputError

FEWEST_FOR_INTERVALS = 6
# 4! orders can just give p below 0.05; 3! cannot.
_FEWEST_FOR_PERMUTATIONS = 4
# One group in each stratum stays with its partner on average, so strata must not be tiny.
_SMALLEST_STRATUM = 8
_MISMATCHES = 12


@dataclass(frozen=True)
class Shuffles:
    """Orders of a study's rows. The first leaves them as they are."""

    comparison: ComparisonJob
    orders: list[torch.Tensor]
    notes: list[str]


def shuffles(comparison: ComparisonJob, count: int) -> Shuffles:
    """Permutations of rows, or of whole groups.

    Only groups of one size can trade places. So groups are sorted by size into strata, and for the
    test each is cut to its stratum's smallest. That test is exact, and serves every measure.
    """
    if comparison.units < _FEWEST_FOR_PERMUTATIONS:
        raise InputError(
            f"A permutation test needs at least {_FEWEST_FOR_PERMUTATIONS} independent rows or "
            f"groups, and there are {comparison.units}. Add more, or leave out permutations."
        )
    rng = np.random.default_rng(comparison.settings.seed)
    sizes = np.bincount(comparison.codes.numpy())
    strata = _strata(sizes)
    kept = sizes.copy()
    for members in strata:
        kept[members] = sizes[members].min()

    notes = []
    if (kept < sizes).any():
        codes = comparison.codes.numpy()
        within = np.arange(comparison.n) - (sizes.cumsum() - sizes)[codes]
        rows = torch.from_numpy(np.flatnonzero(within < kept[codes]))
        notes.append(
            f"Groups differ in size, so the permutation test cuts similar groups to a common size, "
            f"and uses {len(rows):,} of the {comparison.n:,} rows."
        )
        comparison = comparison.subset(rows)

    starts = kept.cumsum() - kept
    orders = [torch.arange(comparison.n)]
    for _ in range(count):
        partner = np.arange(len(sizes))
        for members in strata:
            partner[members] = rng.permutation(members)
        orders.append(orders[0] + torch.from_numpy(np.repeat(starts[partner] - starts, kept)))
    return Shuffles(comparison, orders, notes)


def mismatches(comparison: ComparisonJob) -> list[torch.Tensor]:
    """Orders of all rows in which no group meets itself, for the chance level of grouped rows.

    The test's own shuffles would not do: they may use fewer rows, and leave some groups paired.
    Here each group faces another of similar size, and rows left over fill the places left over.
    """
    rng = np.random.default_rng(comparison.settings.seed)
    codes = comparison.codes.numpy()
    sizes = np.bincount(codes)
    starts = sizes.cumsum() - sizes
    within = np.arange(comparison.n) - starts[codes]
    orders = []
    for _ in range(_MISMATCHES):
        partner = np.arange(len(sizes))
        for stratum in _strata(sizes):
            members = rng.permutation(stratum)
            partner[members] = np.roll(members, 1)
        order, faced = starts[partner[codes]] + within, within < sizes[partner[codes]]
        order[~faced] = np.setdiff1d(np.arange(comparison.n), order[faced])
        orders.append(torch.from_numpy(order))
    return orders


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


def interval(
    values: np.ndarray, left_out: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """95% intervals from the values with each block left out in turn: blocks by cells."""
    blocks = len(left_out)
    quantile = stdtrit(blocks - 1, 0.975)

    def around(centre: np.ndarray, draws: np.ndarray) -> np.ndarray:
        reach = quantile * math.sqrt(blocks - 1) * draws.std(0)
        return np.stack([centre - reach, centre + reach])

    low, high = around(values, left_out)
    if limits[1] == 1:
        # Near 1 a score's spread shrinks with its distance from 1, which Fisher's z undoes.
        centre, draws = (np.arctanh(v.clip(-1 + 1e-12, 1 - 1e-12)) for v in (values, left_out))
        z_low, z_high = np.tanh(around(centre, draws))
        low, high = np.minimum(low, z_low), np.maximum(high, z_high)
    return np.minimum(low.clip(*limits), values), np.maximum(high.clip(*limits), values)
