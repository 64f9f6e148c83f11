"""Cross-fitting: every row is scored by a model that was fitted without it."""

import numpy as np

from repscope.stats.counts import joint_codes
from repscope.stats.folds import assign_folds

FOLDS = 5

# For each model, the rows that it is scored on, in a random order.
Folds = list[np.ndarray]


def draw_folds(groups: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Folds:
    """Split ``rows``, with each group whole. Fewer than five groups are a fold each."""
    rows = rng.permutation(rows)
    assigned = assign_folds(joint_codes(groups[rows]), None, FOLDS, rng=None)
    return [rows[assigned == fold] for fold in range(assigned.max() + 1)]


def training_rows(folds: Folds) -> list[np.ndarray]:
    return [np.concatenate(folds[:fold] + folds[fold + 1 :]) for fold in range(len(folds))]


def chosen_by_others(totals: np.ndarray) -> np.ndarray:
    """For each fold, the option that scored best on the other folds, from options by folds.

    A fold that picked its own best option would report that option's luck as well.
    """
    return (totals.sum(1, keepdims=True) - totals).argmax(0)
