import math

import numpy as np
import pytest

import repscope as rs


@pytest.mark.parametrize(("n", "dim"), [(2000, 4), (400, 64)])
def test_independent_coordinates_read_near_zero(rng, n, dim):
    found = rs.neural_dependency(rng.exponential(size=(n, dim)))
    # Chance correlations alone would read 2.7 nats in the wide case.
    assert found.low == 0
    assert found.value < 0.03 * math.sqrt(dim)


@pytest.mark.parametrize(("dim", "rho"), [(2, 0.8), (32, 0.9)])
def test_correlated_gaussians_read_their_closed_form(rng, dim, rho):
    correlations = np.full((dim, dim), rho) + (1 - rho) * np.eye(dim)
    rows = rng.multivariate_normal(np.zeros(dim), correlations, 3000)
    truth = -np.linalg.slogdet(correlations)[1] / 2
    # A monotone map of each coordinate leaves the dependence as it is.
    found = rs.neural_dependency(np.exp(rows))
    assert found.value == pytest.approx(truth, rel=0.03, abs=0.04)
    assert found.low < truth


def test_dependence_without_correlation_is_found(rng):
    rows = rng.normal(size=(3000, 3))
    rows[:, 2] = np.abs(rows[:, 2]) * np.sign(rows[:, 0] * rows[:, 1])
    # Two signs fix the third, which is one bit. The Gaussian part alone reads 0.
    assert 0.6 * math.log(2) < rs.neural_dependency(rows).value < math.log(2) + 0.03


def test_a_repeated_coordinate_is_flagged_and_a_constant_one_counted(rng):
    column = rng.normal(size=200)
    found = rs.neural_dependency(np.column_stack([column, column, column * 0]))
    assert found.flags == ("saturated",)
    assert found.high == math.inf
    assert "1 constant coordinate" in found.notes[0]


def test_too_few_rows_or_coordinates_are_refused(rng):
    with pytest.raises(rs.InputError, match="at least 128 rows"):
        rs.neural_dependency(rng.normal(size=(100, 64)))
    with pytest.raises(rs.UndefinedError):
        rs.neural_dependency(np.ones((100, 3)))
