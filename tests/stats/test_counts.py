import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from repscope.stats.counts import counted_information, jackknife, joint_codes


def test_joint_codes_number_the_distinct_rows_in_order_of_appearance(rng):
    table = pd.DataFrame(rng.integers(3, size=(60, 3)))
    expected = table.groupby([0, 1, 2], sort=False).ngroup()
    assert joint_codes(*table.to_numpy().T).tolist() == expected.tolist()


def test_uncorrected_information_is_scikit_learns(rng):
    x, y = rng.integers(4, size=(2, 80))
    assert counted_information(x, y, "none") == pytest.approx(mutual_info_score(x, y))


def test_the_jackknife_equals_leaving_out_each_row_or_group(rng):
    codes = pd.factorize(rng.integers(12, size=40))[0]
    for size in (1, 4):
        groups = np.arange(40) // size
        count = 40 // size
        left_out = np.mean([entropy(np.bincount(codes[groups != group])) for group in range(count)])
        expected = count * entropy(np.bincount(codes)) - (count - 1) * left_out
        assert jackknife(codes, groups) == pytest.approx(expected)
