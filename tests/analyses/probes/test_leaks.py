"""Labels here are noise, so any score above chance is a leak."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import repscope as rs
from repscope.analyses.probes.splits import Round, Split


@pytest.fixture
def families(rng):
    """60 centres with a random label each, and the centre of each of 300 rows."""
    return rng.normal(size=(60, 80)), rng.permutation(np.arange(60) % 2), np.arange(300) % 60


def accuracy(result):
    return result.table.accuracy.iloc[0]


def stay_together(result, groups):
    return (pd.Series(result.folds()).groupby(groups).nunique() == 1).all()


def test_labels_drawn_for_each_group_score_at_chance(rng, families):
    centres, labels, owner = families
    x = centres[owner] + 0.3 * rng.normal(size=(300, 80))
    assert accuracy(rs.probe(x, labels[owner])) > 0.9
    for result in (
        rs.probe(x, labels[owner], groups=owner),
        rs.probe(rs.Activations({"tokens": x}, ids=owner), labels[owner]),
    ):
        assert stay_together(result, owner)
        assert result.table.low.iloc[0] < 0.5 < result.table.high.iloc[0]
        assert "over 60" in result.meta["split"]


@pytest.mark.parametrize("rounding", [0, 3e-6])
def test_repeated_rows_stay_together(rng, families, rounding):
    centres, labels, owner = families
    x = (centres[owner] + rounding * rng.normal(size=(300, 80))).astype(np.float32)
    result = rs.probe({"copies": x, "fresh": rng.normal(size=(300, 4))}, labels[owner])
    assert stay_together(result, owner)
    assert "240 repeats" in result.meta["split"]
    assert accuracy(result) < 0.68


def test_close_rows_of_a_narrow_layer_are_not_repeats(rng):
    x = rng.normal(size=(3000, 1)) * np.ones(20)
    assert "repeat" not in rs.probe(x, x[:, 0] > 0).meta["split"]


def test_a_token_that_all_samples_share_does_not_join_them(rng):
    x, ids = rng.normal(size=(200, 6)), np.arange(50).repeat(4)
    x[::4] = 1
    assert "over 50 samples" in rs.probe(rs.Activations({"x": x}, ids=ids), ids % 2).meta["split"]


def test_a_copy_across_groups_or_parts_is_left_out(rng):
    x, y = rng.normal(size=(90, 6)), np.arange(90) % 2
    x[88] = x[0]
    grouped = rs.probe(x, y, groups=np.arange(90) // 30)
    assert np.flatnonzero(grouped.folds() < 0).tolist() == [88]
    given = rs.probe(x, y, split=["train"] * 60 + ["test"] * 30)
    assert np.flatnonzero(given.folds() < 0).tolist() == [0]
    assert "Left out 1 row" in grouped.notes[-1] == given.notes[-1]


@pytest.mark.parametrize("parts", [["train"] * 80, ["train"] * 50 + ["val"] * 30])
@pytest.mark.parametrize("numbers", [False, True])
def test_test_rows_and_their_labels_never_reach_the_probe(rng, parts, numbers):
    x, split = rng.normal(size=(120, 10)).astype(np.float32), parts + ["test"] * 40
    y = x[:, 0] + rng.normal(size=120)
    wild_x, wild_y = x.copy(), y.copy()
    wild_x[80:], wild_y[80:] = 1e6 * x[80:] + 1e7, -50 * y[80:]
    clean, wild = (
        rs.probe(rows, labels if numbers else labels > 0, split=split).probes("layer")[0]
        for rows, labels in ((x, y), (wild_x, wild_y))
    )
    assert clean.strength == wild.strength
    np.testing.assert_allclose(clean.weight, wild.weight, atol=1e-6)


def test_one_test_group_or_class_gives_notes_not_numbers(rng):
    y = np.r_[np.arange(40) % 2, np.ones(10, int)]
    split = ["train"] * 40 + ["test"] * 10
    row = rs.probe(rng.normal(size=(50, 3)), y, np.arange(50) // 10, split).table.iloc[0]
    assert row[["low", "high", "auc", "eer"]].isna().all()
    assert "no interval" in row.note
    assert "one class" in row.note


@given(st.integers(3, 9), st.integers(1, 400), st.booleans())
def test_no_round_is_tuned_with_its_test_fold(count, size, thorough):
    folds = frozenset(range(count))
    rounds = tuple(Round(folds - {i}, i, tuple(folds - {i})) for i in range(count))
    trials = Split(np.arange(count).repeat(size), rounds, "").trials(thorough)
    uses = [(train, index, dev) for train, judged in trials.items() for index, dev in judged]
    assert {index for _, index, _ in uses} == folds
    assert all(index not in train | {dev} and dev not in train for train, index, dev in uses)
