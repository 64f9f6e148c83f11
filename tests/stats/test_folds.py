import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from repscope.stats.folds import assign_folds


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2)), min_size=1), st.integers(2, 5))
def test_groups_stay_whole_and_every_fold_is_filled(rows, folds):
    groups, strata = np.array(rows).T
    folds = min(folds, len(set(groups)))
    assigned = assign_folds(groups, strata, folds, np.random.default_rng(0))
    assert len(set(zip(groups, assigned, strict=True))) == len(set(groups))
    assert set(assigned) == set(range(folds))


@given(st.integers(1, 60), st.integers(1, 4), st.integers(2, 7), st.integers(0, 99))
def test_the_path_for_groups_of_one_size_gives_what_one_stratum_does(count, size, folds, seed):
    groups = np.random.default_rng(seed).permutation(3 * np.arange(count).repeat(size))
    fast, looped = (
        assign_folds(groups, strata, folds, np.random.default_rng(seed))
        for strata in (None, np.zeros_like(groups))
    )
    np.testing.assert_array_equal(fast, looped)


def test_unequal_groups_balance_the_rows_and_not_the_groups(rng):
    groups = np.repeat(np.arange(5), [1, 1, 4, 1, 1])
    assert np.bincount(assign_folds(groups, None, 2, rng)).tolist() == [4, 4]


def test_each_stratum_is_spread_evenly(rng):
    strata = rng.permutation(np.repeat([0, 1, 2], [5, 15, 50]))
    table = pd.crosstab(assign_folds(np.arange(70), strata, 5, rng), strata)
    assert table.to_numpy().tolist() == [[1, 3, 10]] * 5
