"""Cross-fitting: every row is scored by a model that was fitted without it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """``held[f]`` are the rows that model ``f`` is scored on, in a random order."""

    held: list[np.ndarray]

    @staticmethod
    def deal(units: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> "Folds":
        """Deal the units of ``rows`` out in turn, by size, so that the folds are about equal."""
        rows = rng.permutation(rows)
        present, first, sizes = np.unique(units[rows], return_index=True, return_counts=True)
        count = min(FOLDS, len(present))
        order = present[np.lexsort((first, sizes))]
        fold_of = np.empty(units.max() + 1, dtype=np.int64)
        fold_of[order] = np.arange(len(order)) % count
        return Folds([rows[fold_of[units[rows]] == fold] for fold in range(count)])

    def __len__(self) -> int:
        return len(self.held)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each model's training rows and held-out rows."""
        for fold, held in enumerate(self.held):
            yield np.concatenate(self.held[:fold] + self.held[fold + 1 :]), held

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self.held)


def chosen_by_others(totals: np.ndarray) -> np.ndarray:
    """For each fold, the option that scored best on the other folds, from options by folds.

    A fold that picked its own best option would report that option's luck as well.
    """
    return (totals.sum(1, keepdims=True) - totals).argmax(0)
