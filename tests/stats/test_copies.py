import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import repscope as rs
from repscope.engine.layer import open_layers
from repscope.stats.copies import find_copies


def copies(*layers):
    return find_copies(open_layers(rs.Activations({str(i): x for i, x in enumerate(layers)})))


@given(picks=st.lists(st.integers(0, 39), max_size=40), jitter=st.sampled_from([0, 2e-7]))
def test_planted_copies_are_found_and_nothing_else(picks, jitter):
    rng = np.random.default_rng(0)
    origin = rng.permutation([*range(40), *picks])
    x = rng.normal(size=(40, 64))[origin] * (1 + jitter * rng.normal(size=(len(origin), 64)))
    assert copies(np.float32(x)).tolist() == pd.factorize(origin)[0].tolist()


def test_zero_and_minus_zero_are_equal():
    assert copies(np.array([[0.0], [-0.0], [1.0], [-1.0]])).tolist() == [0, 0, 1, 2]


def test_compare_names_only_the_rows_that_both_sides_repeat(rng):
    x, y = rng.normal(size=(2, 64, 300))
    x[1], x[3], y[1], y[5] = x[0], x[2], y[0], y[4]
    (note,) = rs.compare(x, y).notes
    assert "1 repeated row among 64" in note


def test_geometry_does_not_take_a_tight_cluster_for_copies(rng):
    x = rng.normal(size=(20, 32)).repeat(30, 0) + 3e-4 * rng.normal(size=(600, 2)) @ np.eye(2, 32)
    found = rs.geometry(x).table.iloc[0]
    assert "repeated" not in found.note
    assert found.twonn == pytest.approx(2, abs=0.4)
