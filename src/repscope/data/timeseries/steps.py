"""From rows to pairs of rows that follow each other, for measurements and discrete states alike."""

import numpy as np
import pandas as pd


def skips_lines(lines: pd.Index) -> np.ndarray:
    """Whether an empty line parts each row from the next, beyond a double-spaced file's own."""
    steps = np.diff(lines)
    return steps > steps.min(initial=lines[-1])


def by_trajectory(trajectory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trajectory's rows in turn, and whether each is in the same one as the next.

    A table that is sorted by time has its trajectories interleaved.
    """
    order = np.argsort(trajectory, kind="stable")
    return order, np.diff(trajectory[order]) == 0


def pair_starts(linked: np.ndarray, lag: int = 1) -> np.ndarray:
    """The places from which ``lag`` steps in a row are ``linked``."""
    segment = np.cumsum(np.r_[False, ~linked])
    return np.flatnonzero(segment[:-lag] == segment[lag:])
