"""Which pairs continue each other, when nobody says so."""

import numpy as np
import pandas as pd

# A system with fewer states than this revisits them, so equal rows need not be one observation.
_FEW_STATES = 200


def state_codes(*arrays: np.ndarray) -> list[np.ndarray]:
    """A number for each row, the same wherever the same state occurs."""
    rows = pd.DataFrame(np.concatenate(arrays) + 0.0)  # −0.0 hashes apart from 0.0
    codes = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    return np.split(codes, len(arrays))


def discrete_states(x: np.ndarray) -> np.ndarray | None:
    """Each row's state as a number, if the system keeps returning to a few."""
    (state,) = state_codes(x)
    return state if state.max() < min(_FEW_STATES, len(x) / 5) else None


def first_copies(x: np.ndarray, x_next: np.ndarray) -> np.ndarray:
    """The rows that do not repeat an earlier pair. Repeats that a discrete system made stay."""
    before, after = state_codes(x, x_next)
    first = np.flatnonzero(~pd.DataFrame({"x": before, "next": after}).duplicated())
    starts = len(np.unique(before))
    return first if starts > max(_FEW_STATES, 0.99 * len(first)) else np.arange(len(x))


def follow(x: np.ndarray, x_next: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows that walks each trajectory in turn, and their trajectories' numbers."""
    successor = _successors(*state_codes(x, x_next))
    rows = np.arange(len(x))
    if _overlap_in_time(x, x_next, successor):
        reach = np.maximum.accumulate(np.maximum(successor, rows))
        return rows, np.cumsum(np.r_[False, reach[:-1] < rows[1:]])

    order, trajectory, seen = [], [], np.zeros(len(x), bool)
    # Rows that follow none come first. What is then left forms cycles, which are entered anywhere.
    for start in np.argsort(np.isin(rows, successor), kind="stable").tolist():
        row = start
        while row >= 0 and not seen[row]:
            seen[row] = True
            order.append(row)
            trajectory.append(start)
            row = successor[row]
    return np.array(order), pd.factorize(np.array(trajectory))[0]


def _successors(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each pair, the one that starts where it ends, or −1."""
    size = max(before.max(), after.max()) + 1
    once = (np.bincount(before, minlength=size) == 1) & (np.bincount(after, minlength=size) == 1)
    row_of = np.full(size, -1)
    row_of[before] = np.arange(len(before))
    successor = np.where(once[after], row_of[after], -1)
    adjacent = np.flatnonzero(after[:-1] == before[1:])
    # States that recur link two rows only if the rows are plainly in the order of time.
    if len(adjacent) > len(before) / 2:
        successor[adjacent] = adjacent + 1
    return successor


def _overlap_in_time(x: np.ndarray, x_next: np.ndarray, successor: np.ndarray) -> bool:
    """Whether pairs span several rows of one series, as ``s[:-k]`` and ``s[k:]`` do.

    Their links look like those of k interleaved trajectories, but neighbouring rows are close.
    """
    linked = np.flatnonzero(successor >= 0)
    strides = successor[linked] - linked
    if not len(linked) or strides.min() < 2 or strides.min() != strides.max():
        return False
    spread = np.ptp(x, axis=0)
    spread[spread == 0] = 1
    beside = np.square(np.diff(x, axis=0) / spread).sum(1)
    ahead = np.square((x_next - x) / spread).sum(1)
    return bool(np.median(beside) < np.median(ahead))
