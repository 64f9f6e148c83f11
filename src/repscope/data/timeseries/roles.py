"""What each column of a time series is: a variable, the time, or the name of a trajectory.

A counter taken for a variable is perfectly predictable, and would pose as a macro state. A missed
trajectory column pairs rows that have nothing to do with each other. So doubt is refused.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from repscope.core.errors import InputError
from repscope.data.tables.values import MISSING
from repscope.data.timeseries import clocks

_NUMBERED = r"(?:[_.-]?(?:id|no|nr|num|number|idx|index|name|label))?"
_TRAJECTORY = re.compile(
    r"(?:traj|trajectory|run|episode|ep|trial|subject|subj|series|sequence|seq|session|sim|"
    r"simulation|replicate|replica|rep|seed|group|participant|patient|chain|track|experiment|"
    rf"reali[sz]ation|rollout|recording|individual|animal|segment){_NUMBERED}|(?:.*[_.-])?id"
)
_TIME = re.compile(
    r"(?:t|ts|time|times|time_?step|time_?stamp|time_?point|step|date|date_?time|frame|tick|"
    r"year|month|week|day|hour|minute|second|sec|ms|iter|iteration|epoch|generation)s?"
    rf"{_NUMBERED}(?:_?[(\[].*[)\]]|_(?:s|ms|us|ns|sec|seconds|min|h|hours|days|utc))?"
)
_INDEX = re.compile(r"id|index|idx|row|row_id|unnamed:_0")
# A smooth variable may rise in similar steps, and only a counter in equal ones.
_EXACTLY = 1e-3


@dataclass(frozen=True, eq=False)
class Column:
    """``values`` holds numbers, dates as seconds, or codes for text. What is missing is NaN."""

    name: str
    values: np.ndarray
    is_text: bool
    is_date: bool = False

    @classmethod
    def of(cls, column: pd.Series) -> "Column":
        """From a column of ``Table.read``."""
        name = str(column.name)
        if not (pd.api.types.is_numeric_dtype(column) or column.dtype.kind in "mM"):
            text = column.astype(str)
            text = text.mask(column.isna() | text.str.lower().isin(MISSING))
            numbers = pd.to_numeric(text, errors="coerce")
            # Long ids that differ can be one float.
            column = numbers if numbers.nunique() == text.nunique() else text
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            return cls(name, np.where(np.isfinite(values), values, np.nan), is_text=False)
        if (seconds := clocks.as_seconds(column)) is not None:
            return cls(name, seconds.to_numpy(float), is_text=False, is_date=True)
        codes = pd.factorize(column)[0]
        return cls(name, np.where(codes < 0, np.nan, codes), is_text=True)

    @cached_property
    def present(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.present))

    @property
    def is_whole(self) -> bool:
        return bool((self.present % 1 == 0).all())

    @property
    def in_blocks(self) -> bool:
        """Whether each value fills one run of rows, and never comes back."""
        present = self.present
        return np.count_nonzero(np.diff(present)) + 1 == self.distinct <= len(present) / 2

    @property
    def cycles(self) -> bool:
        """Whether it counts up and falls back, as restarting time or interleaved ids do."""
        steps = np.diff(self.present)
        counts = steps.all() and (steps < 0).any() and clocks.regularity(steps, 0.01) >= 0.5
        return bool(counts) and not self.is_text

    @property
    def names_time(self) -> bool:
        return self.is_date or (not self.is_text and bool(_TIME.fullmatch(self.name)))

    @property
    def names_trajectory(self) -> bool:
        if not is_trajectory_name(self.name) or not self.is_whole or not self.distinct:
            return False
        if self.name.endswith("id") and self.distinct == len(self.values):
            return False
        # pandas' index, saved with no name, arrives as id.
        return not (self.name == "id" and self.cycles)


def is_trajectory_name(name: str) -> bool:
    return bool(_TRAJECTORY.fullmatch(name))


def counts_rows(column: Column, group: np.ndarray) -> bool:
    """Whether its values, once sorted, tick evenly through each group."""
    if column.is_text or np.isnan(column.values).any():
        return False
    return clocks.is_evenly_spaced(column.values, group, 0.7, jitter=_EXACTLY)


def is_variable(column: Column, first: np.ndarray, second: np.ndarray, others: np.ndarray) -> bool:
    """Judge a column by how it changes from the ``first`` rows to the ``second`` ones.

    Args:
        others: The table's columns of decimals, which are surely variables.
    """
    steps = column.values[second] - column.values[first]
    steps = steps[~np.isnan(steps)]
    if not len(steps):
        return bool(column.distinct) and not column.is_text
    if not steps.any():
        # A 0/1 flag that recurs, or a decimal, may be a conserved part of the state.
        flag = column.distinct == 2 and not column.in_blocks
        return not (column.is_text or column.names_time) and (flag or not column.is_whole)
    if column.is_text:
        if column.distinct > len(column.values) / 2 or len(column.present) < len(column.values):
            return False
        raise _ambiguous(column, "holds labels that change from one row of a pair to the next")
    if column.names_time and (column.is_date or column.is_whole or (steps >= 0).all()):
        return False
    if any((way > 0).all() and clocks.regularity(way, _EXACTLY) >= 0.7 for way in (steps, -steps)):
        return False
    if column.cycles:
        raise _ambiguous(column, "counts up and starts again")
    if _INDEX.fullmatch(column.name) or (is_trajectory_name(column.name) and column.is_whole):
        return False
    if (steps > 0).all() and np.var(np.diff(steps)) > np.var(steps) / 2:
        raise _ambiguous(column, "only ever rises, in jerks, as a time stamp does")
    if column.in_blocks:
        raise _ambiguous(column, "keeps each value for one run of rows")
    if column.is_whole and _unmixes(column, first, second, others):
        raise _ambiguous(column, "picks out rows that continue each other")
    return True


def _unmixes(column: Column, first: np.ndarray, second: np.ndarray, others: np.ndarray) -> bool:
    """Whether the variables move far less between rows of one value than between paired rows."""
    order = np.argsort(column.values, kind="stable")
    same = np.diff(column.values[order]) == 0
    if not others.size or same.mean() < 0.4:
        return False
    unmixed = np.nanmean(np.square(np.diff(others[order], axis=0)[same]), axis=0)
    paired = np.nanmean(np.square(others[second] - others[first]), axis=0)
    return bool((unmixed < 0.5 * paired).any())


def _ambiguous(column: Column, why: str) -> InputError:
    name = column.name
    options = f"--trajectory {name}" + ("" if column.is_text else f", --time {name}")
    variable = "" if column.is_text else ", or list it among the variables with --columns"
    return InputError(
        f"The column {name!r} {why}, so it may not be a variable. Say what it is: "
        f"{options} or --ignore {name}{variable}."
    )
