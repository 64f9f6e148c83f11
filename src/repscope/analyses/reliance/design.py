"""The experiment's layout: the cue, the target, and the two halves that fit and judge in turn."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from repscope.analyses.reliance.concept import RowLabels
from repscope.core.errors import InputError, counted
from repscope.stats.folds import assign_class_folds, assign_folds
from repscope.stats.groups import IndependentGroups
from repscope.stats.labels import Target, read_target

_QUANTILES = 4
_PROBE_FOLDS = 4
# Rows on which the cue departs from its class's usual value: this share of all, within bounds.
_DEPARTING_SHARE, _DEPARTING_BOUNDS = 0.03, (10, 50)


@dataclass(frozen=True, eq=False)
class ExperimentDesign:
    """Only usable rows are held.

    Attributes:
        groups: Each row's independent group.
        half: 0 or 1 for each row. What is fitted on one half is judged on the other.
        fold: Folds within each half, for the probes that check an erasure.
        other: For each row, another value of the cue to swap in.
    """

    cue: Target
    target: Target
    groups: np.ndarray
    half: np.ndarray
    fold: np.ndarray
    other: np.ndarray

    @staticmethod
    def draw(
        cue: Target, target: Target, groups: IndependentGroups, rng: np.random.Generator
    ) -> "ExperimentDesign":
        groups.require(4, "to fit on some and judge on others")
        groups.require_spread(cue)
        cells = np.unique(cue.values * len(target.classes) + target.values, return_inverse=True)[1]
        usable, values = groups.usable, len(cue.classes)
        half = assign_class_folds(groups, cells, cue, 2, rng)[usable]
        cue, target, of_row = cue.take(usable), target.take(usable), groups.of_row[usable]
        fold = np.zeros_like(half)
        for rows in (half == 0, half == 1):
            if (count := len(np.unique(of_row[rows]))) < 2:
                raise InputError(
                    f"There are too few {groups.noun}s: one of them holds half of the rows, and "
                    "each half needs two. Add more, or thin out the largest."
                )
            fold[rows] = assign_folds(
                of_row[rows], cells[usable][rows], min(_PROBE_FOLDS, count), rng
            )
        other = (cue.values + rng.integers(1, values, len(half))) % values
        return ExperimentDesign(cue, target, of_row, half, fold, other)

    @property
    def labels(self) -> RowLabels:
        cue, target, group = map(torch.tensor, (self.cue.values, self.target.values, self.groups))
        return RowLabels(cue, target, group, len(self.cue.classes), len(self.target.classes))

    def turns(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The rows to fit on and the rows to judge on, both ways round."""
        first, second = (torch.from_numpy(np.flatnonzero(self.half == side)) for side in (0, 1))
        yield first, second
        yield second, first

    def cell_weights(self) -> np.ndarray:
        """Row weights under which the target says nothing about the cue.

        Each value of the cue weighs the same within a class. A class that has only one value
        weighs nothing, since guessing would be right there.
        """
        counts = self._counts
        present = (counts > 0).sum(1, keepdims=True)
        totals = counts.sum(1, keepdims=True) * (present > 1) / np.maximum(present, 1)
        return (totals / np.maximum(counts, 1))[self.target.values, self.cue.values]

    def chance(self) -> float:
        """What a guess of the cue from the target alone scores under ``cell_weights``."""
        present = (self._counts > 0).sum(1)
        weights = self.cell_weights()
        if not weights.any():
            return np.nan
        return float(np.average(1 / present[self.target.values], weights=weights))

    def confounding(self) -> str | None:
        """Why cue and target cannot be told apart, if they cannot."""
        counts = self._counts
        departing = int((counts.sum(1) - counts.max(1)).sum())
        needed = int(np.clip(_DEPARTING_SHARE * len(self.half), *_DEPARTING_BOUNDS))
        start = "cue and target cannot be told apart"
        if departing < needed:
            return (
                f"{start}: the cue departs from its class's usual value on "
                f"{counted(departing, 'row')}, and it takes {needed}; add rows where they disagree"
            )
        halves = (self.labels[fit].contrasts for fit, _ in self.turns())
        if any(torch.linalg.matrix_rank(half, rtol=1e-9) < counts.shape[1] - 1 for half in halves):
            return (
                f"{start}: some values of the cue share no class of the target with the others, "
                "or do so in one group only; add such rows, or merge those values"
            )
        return None

    @cached_property
    def _counts(self) -> np.ndarray:
        """Classes of the target by values of the cue."""
        counts = np.zeros((len(self.target.classes), len(self.cue.classes)), dtype=np.int64)
        np.add.at(counts, (self.target.values, self.cue.values), 1)
        return counts


def read_cue(column: pd.Series, notes: list[str]) -> Target:
    """A cue's values are classes, whatever their type. A measurement is cut at its quartiles."""
    cue = read_target(column, "cue")
    if not cue.is_numeric:
        return cue
    if column.nunique() > _QUANTILES:
        column = pd.qcut(column.astype(float), _QUANTILES, duplicates="drop")
        notes.append(f"The cue {cue.name!r} is numbers, so it was cut at its quartiles.")
    return read_target(column, "cue", "classification")


def read_classes(column: pd.Series) -> Target:
    target = read_target(column, "target")
    if target.is_numeric:
        raise InputError(
            f"target ({target.name!r}) is numbers, and reliance is about a classifier's decisions. "
            "Give each row's true class."
        )
    return target
