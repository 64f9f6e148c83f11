import numpy as np
import pandas as pd

from repscope.stats import claims


def intervals(values, reach):
    values = pd.Series(values, list("abc"))
    return pd.DataFrame({"value": values, "low": values - reach, "high": values + reach})


def test_overlapping_intervals_are_no_tie_unless_one_holds_the_others_value():
    assert claims.tied_with(intervals([0.9, 0.88, 0.85], 0.03), "a", "value") == ["a", "b"]
    assert claims.tied_with(intervals([0.9, 0.88, 0.85], [0, 0, 0.1]), "a", "value") == ["a", "c"]


def test_without_intervals_only_a_negligible_difference_ties():
    rows = intervals([0.010, 0.012, 0.020], 0)[["value"]]
    assert claims.tied_with(rows, "a", "value") == ["a", "b"]
    assert claims.tied_with(rows, "a", "value", scale=0) == ["a"]


def test_more_rows_tell_shares_apart():
    shares = pd.Series([0.8, 0.75], ["a", "b"])  # margins of 0.078 on 100 rows, 0.008 on 10,000
    assert claims.shares_tied_with(shares, "a", 100) == ["a", "b"]
    assert claims.shares_tied_with(shares, "a", 10_000) == ["a"]


def test_a_layer_stands_apart_only_from_all_the_others():
    rows = intervals([3, 1.1, 1], 0.2)
    assert claims.stands_apart(rows, "a", above=True)
    assert not claims.stands_apart(rows, "c", above=False)
    assert not claims.stands_apart(rows[:1], "a", above=True)


def test_an_undefined_interval_supports_no_claim():
    assert claims.beats(pd.Series([0.6, 0.5, np.nan]), 0.5).tolist() == [True, False, False]
    ends = [(0.1, 1), (-1, -0.1), (1e-12, 1e-12), (np.nan, np.nan)]
    assert [claims.sign(*pair) for pair in ends] == [1, -1, 0, 0]
