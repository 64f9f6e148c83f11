"""Five parts of the pairs, such that none gives away another."""

import numpy as np

from repscope.stats.folds import assign_folds

FOLDS = 5
BLOCKS = 50
_GAP = 0.05
_SMALLEST_FOLD = 0.08
# Training draws a few hundred thousand pairs, so more than this would hardly be seen twice.
_MOST_PAIRS = 100_000


def assign_pair_folds(
    trajectory: np.ndarray, state: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, str]:
    """The pairs are in the order of their ``trajectory``, and then in that of time.

    Args:
        state: For a discrete system, the state that each pair starts from.

    Returns:
        Each pair's fold, from 0 to 4, or −1 if it is not used; and what a fold consists of.
    """
    count = len(trajectory)
    start = np.searchsorted(trajectory, trajectory)
    # Short trajectories and lone pairs travel with their neighbours, which they may continue.
    fold = _interleaved(start * BLOCKS // count, rng)
    held_out = "whole trajectories" if trajectory[-1] < 0.9 * count else "blocks of rows"
    if np.bincount(fold, minlength=FOLDS).min() < _SMALLEST_FOLD * count:
        fold, held_out = _contiguous(trajectory), "stretches of time"
    if state is not None and _hides_a_state(fold, state):
        # Nothing can be learnt of a state from the others, and its visits share no noise to leak.
        fold, held_out = _interleaved(np.arange(count) * BLOCKS // count, rng), "blocks of rows"
    if count > _MOST_PAIRS:
        fold[rng.permutation(count)[_MOST_PAIRS:]] = -1
    return fold, held_out


def _hides_a_state(fold: np.ndarray, state: np.ndarray) -> bool:
    """Whether holding out two folds could take all visits to a common state from training."""
    visits = np.zeros((state.max() + 1, FOLDS + 1))
    np.add.at(visits, (state, fold), 1)
    common = visits[visits.sum(1) > len(state) / BLOCKS, :FOLDS]
    return bool((np.count_nonzero(common, axis=1) <= 2).any())


def _interleaved(block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every five neighbouring blocks are a stratum, so that sorted rows reach every fold."""
    block = np.unique(block, return_inverse=True)[1]
    return assign_folds(block, block // FOLDS, FOLDS, rng)


def _contiguous(trajectory: np.ndarray) -> np.ndarray:
    """Unbroken fifths. Finer blocks would let a network fill in a slow path between them."""
    count = len(trajectory)
    fold = np.arange(count) * FOLDS // count
    gap = max(2, round(_GAP * count / FOLDS))
    for cut in np.flatnonzero(np.diff(fold)) + 1:
        after = slice(cut, cut + gap)
        fold[after][trajectory[after] == trajectory[cut - 1]] = -1
    return fold
