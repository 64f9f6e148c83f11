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
    if text.dtype.kind in "mM":
        return (text - text.min()).dt.total_seconds()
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


def is_regular(steps: np.ndarray, jitter: float = _JITTER) -> np.ndarray:
    return np.abs(steps / usual_step(steps) - 1) <= jitter


def regularity(steps: np.ndarray, jitter: float = _JITTER) -> float:
    """The share of the steps that are one usual step forward."""
    return float(is_regular(steps, jitter).mean()) if len(steps) else 0.0


def is_evenly_spaced(
    time: np.ndarray,
    group: np.ndarray,
    share: float,
    by: np.ndarray | None = None,
    jitter: float = _JITTER,
) -> bool:
    """Whether, sorted (``by`` something else) in each group, a ``share`` of its steps are even."""
    order = np.lexsort((time if by is None else by, group))
    steps = np.diff(time[order])[np.diff(group[order]) == 0]
    return bool(steps.all()) and regularity(steps, jitter) >= share


def arrange(time: np.ndarray, group: np.ndarray, named: bool) -> np.ndarray | None:
    """The rows by group and then in the order of time, or None if the times do not tell it.

    Args:
        named: Whether the groups are known to be trajectories. If not, rows that tick in the
            order of the file stay in it, since sorting could join two runs.
    """
    rows = np.arange(len(time))
    keys = (time, rows, -rows) if named else (rows, -rows, time)
    return next(
        (np.lexsort((by, group)) for by in keys if is_evenly_spaced(time, group, 0.5, by)), None
    )
