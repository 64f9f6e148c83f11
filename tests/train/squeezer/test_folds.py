import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repscope.data.timeseries.pairs import as_pairs
from repscope.train.squeezer.folds import assign_pair_folds


def labelled(runs, steps):
    """States by run and step, whose columns are the run and a time that no other state has."""
    run, step = np.mgrid[:runs, :steps]
    return np.stack([run, step + 1e-3 * run], -1)


def folds_of(x, x_next, groups=None):
    pairs = as_pairs(x, x_next, groups)
    fold, _ = assign_pair_folds(pairs.trajectory, None, np.random.default_rng(0))
    return pairs.x.numpy(), fold


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(5, 80), st.integers(12, 40), st.sampled_from(["runs", "steps", "shuffled"]))
def test_a_trajectory_stays_in_one_fold_in_any_order_of_rows(runs, steps, layout):
    s = labelled(runs, steps)
    s[..., 0] = np.random.default_rng(0).permutation(runs)[:, None]
    sides = [part.swapaxes(0, 1) if layout == "steps" else part for part in (s[:, :-1], s[:, 1:])]
    x, x_next = (side.reshape(-1, 2) for side in sides)
    order = np.random.default_rng(0).permutation(len(x)) if layout == "shuffled" else slice(None)
    states, fold = folds_of(x[order], x_next[order])
    assert set(fold) == set(range(5))
    assert all(len(set(fold[states[:, 0] == run])) == 1 for run in range(runs))


@pytest.mark.parametrize("seed", range(5))
def test_sorted_rows_reach_every_fold_in_each_tenth_of_their_range(seed):
    fold, _ = assign_pair_folds(np.arange(1000), None, np.random.default_rng(seed))
    assert all(set(tenth) == set(range(5)) for tenth in np.split(fold, 10))


def test_groups_keep_together_pairs_that_share_no_state():
    rng = np.random.default_rng(0)
    groups = rng.integers(12, size=600)
    x = np.stack([groups, rng.random(600)], 1)
    states, fold = folds_of(x, x + rng.random((600, 2)), groups)
    assert all(len(set(fold[states[:, 0] == group])) == 1 for group in range(12))


@pytest.mark.parametrize(("lag", "shuffle"), [(1, False), (1, True), (8, False)])
def test_one_series_is_cut_into_fifths_with_gaps_between(lag, shuffle):
    time = np.arange(1000.0 + lag)
    order = np.random.default_rng(0).permutation(1000) if shuffle else slice(None)
    states, fold = folds_of(time[:-lag][order], time[lag:][order])
    spans = [states[fold == k, 0] for k in range(5)]
    assert all(np.ptp(span) == len(span) - 1 for span in spans)
    assert all(spans[k + 1].min() - spans[k].max() > lag for k in range(4))


def test_copies_of_a_pair_are_dropped_unless_the_system_is_discrete():
    rng = np.random.default_rng(0)
    x, x_next = rng.normal(size=(2, 300, 2))
    assert len(as_pairs(np.tile(x, (3, 1)), np.tile(x_next, (3, 1)))) == 300
    assert len(as_pairs(*rng.integers(4, size=(2, 900, 2)))) == 900
