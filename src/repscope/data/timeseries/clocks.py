"""Columns that tell the time, and the rows that lie one step apart."""

import re
import warnings

import numpy as np
import pandas as pd

# Months differ in length, and times get rounded. A skipped step is off by a whole one.
_JITTER = 0.35
_DATE = re.compile(r"\d.*[-/.: ].*\d|[a-z]{3,9}[- ]\d{2,4}$", re.IGNORECASE)


def as_seconds(text: pd.Series) -> pd.Series | None:
    """Dates or times of day as numbers, or None if the column is not that."""
    present = text.dropna()
    if present.empty or not _DATE.match(present.iloc[0]):
        return None
    readings = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas says which format it guessed
        for how in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
            dates = pd.to_datetime(text, errors="coerce", utc=True, **how)
            if dates.count() == len(present):
                readings.append((dates - dates.min()).dt.total_seconds())
                if "format" in how:
                    break
    # Of 01/02 as January and as February, the right reading is the one that ticks evenly.
    return max(readings, key=lambda s: regularity(np.diff(np.unique(s.dropna()))), default=None)


def usual_step(steps: np.ndarray) -> float:
    forward = np.sort(steps[steps > 0])
    return float(forward[(len(forward) - 1) // 2]) if len(forward) else np.nan


def on_beat(steps: np.ndarray, jitter: float = _JITTER) -> np.ndarray:
    return np.abs(steps / usual_step(steps) - 1) <= jitter


def regularity(steps: np.ndarray, jitter: float = _JITTER) -> float:
    """The share of the steps that are one usual step forward."""
    return float(on_beat(steps, jitter).mean()) if len(steps) else 0.0


def steps_within(values: np.ndarray, group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The changes from row to row of ``order``, except between groups."""
    return np.diff(values[order])[np.diff(group[order]) == 0]


def arrange(time: np.ndarray, group: np.ndarray, named: bool) -> np.ndarray | None:
    """The rows by group and then in the order of time, or None if the times do not tell it.

    Args:
        named: Whether the groups are known to be trajectories. If not, rows that tick in the
            order of the file stay in it, since sorting could join two runs.
    """
    by_time = np.lexsort((time, group))
    steps = steps_within(time, group, by_time)
    sortable = bool(steps.all()) and regularity(steps) >= 0.5
    if sortable and named:
        return by_time
    rows = np.arange(len(time))
    for direction in (rows, -rows):
        order = np.lexsort((direction, group))
        steps = steps_within(time, group, order)
        if steps.all() and regularity(steps) >= 0.5:
            return order
    return by_time if sortable else None
