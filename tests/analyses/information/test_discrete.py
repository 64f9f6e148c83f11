import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

import repscope as rs

seeds = st.integers(0, 10_000)


def sample_entropy(codes):
    return scipy.stats.entropy(np.bincount(codes))


@given(seeds)
def test_uncorrected_values_match_scipy_and_scikit_learn(seed):
    x, y, z = np.random.default_rng(seed).integers(4, size=(3, 60))
    given_z = sum(np.mean(z == c) * mutual_info_score(x[z == c], y[z == c]) for c in set(z))
    plain = {"correction": "none"}
    assert rs.entropy(x, **plain) == pytest.approx(sample_entropy(x))
    assert rs.discrete_mutual_information(x, y, **plain) == pytest.approx(mutual_info_score(x, y))
    assert rs.conditional_entropy(x, y, **plain) == pytest.approx(
        sample_entropy(x) - mutual_info_score(x, y)
    )
    assert rs.conditional_mutual_information(x, y, z, **plain) == pytest.approx(given_z)


@given(seeds)
def test_distributions_obey_the_identities(seed):
    p = np.random.default_rng(seed).dirichlet(np.ones(24)).reshape(2, 3, 4)
    xy = p.sum(2)
    product = np.outer(xy.sum(1), xy.sum(0))
    shared = rs.discrete_mutual_information(xy)
    assert rs.entropy(p) == pytest.approx(scipy.stats.entropy(p.ravel()))
    assert shared == pytest.approx(scipy.stats.entropy(xy.ravel(), product.ravel()))
    assert shared == pytest.approx(rs.kl_divergence(xy, product))
    assert shared == pytest.approx(rs.entropy(xy.sum(1)) - rs.conditional_entropy(xy))
    assert rs.conditional_mutual_information(p) == pytest.approx(
        rs.discrete_mutual_information(p.reshape(2, 12)) - rs.discrete_mutual_information(p.sum(1))
    )


def test_xor_is_seen_only_given_the_other_input():
    x, z = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 50)
    assert rs.discrete_mutual_information(x, x ^ z) == 0
    assert rs.conditional_mutual_information(x, x ^ z, z, unit="bits") == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "coin",
    [
        [0.5, 0.5],
        {"h": 0.5, "t": 0.5},
        torch.tensor([0.5, 0, 0.5]),
        list("ht") * 9,
        [True, False] * 9,
    ],
)
def test_a_fair_coin_has_one_bit_however_it_is_given(coin):
    assert rs.entropy(coin, unit="bits") == pytest.approx(1)


def test_corrections_remove_most_of_a_small_samples_bias(rng):
    p = rng.dirichlet(np.full(30, 3.0))
    samples = rng.choice(30, (150, 60), p=p)
    bias = {
        name: np.mean([rs.entropy(s, correction=name) for s in samples]) - scipy.stats.entropy(p)
        for name in ("none", "miller_madow", "jackknife")
    }
    assert bias["none"] < -0.2
    assert abs(bias["jackknife"]) < abs(bias["miller_madow"]) < 0.1


def test_kl_from_samples_is_near_the_truth_and_less_biased_than_counting(rng):
    p, q = rng.dirichlet(np.full(8, 20.0), 2)
    pairs = [(rng.choice(8, 100, p=p), rng.choice(8, 200, p=q)) for _ in range(100)]
    corrected, counted = (
        np.mean([rs.kl_divergence(a, b, correction=name) for a, b in pairs])
        for name in ("jackknife", "none")
    )
    assert corrected == pytest.approx(scipy.stats.entropy(p, q), abs=0.02)
    assert counted > scipy.stats.entropy(p, q) + 0.03


def test_kl_matches_named_outcomes_and_knows_when_it_is_infinite():
    assert rs.kl_divergence({"a": 0.9, "b": 0.1}, pd.Series({"b": 0.1, "a": 0.9})) == 0
    assert rs.kl_divergence([0.5, 0.5], [1.0, 0.0]) == math.inf
    with pytest.raises(rs.UndefinedError, match="never occurs in q"):
        rs.kl_divergence(list("abc"), list("abab"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rs.entropy([0.3, 1.7, 2.2]), "sums to 4.2"),
        (lambda: rs.entropy([1.5, -0.5]), "negative"),
        (lambda: rs.entropy(["a", None]), "missing"),
        (lambda: rs.entropy([]), "empty"),
        (lambda: rs.entropy([1, 2], unit="bans"), "no unit"),
        (lambda: rs.entropy([1, 2], correction="jacknife"), "Did you mean 'jackknife'"),
        (lambda: rs.conditional_entropy([0.5, 0.5]), "has 2 axes"),
        (lambda: rs.conditional_entropy([0.1, 0.9], [1, 2]), "holds floats"),
        (lambda: rs.discrete_mutual_information([1, 2, 3], [1, 2]), "3 rows and y has 2"),
        (lambda: rs.kl_divergence([0.5, 0.5], [0.2, 0.3, 0.5]), "same outcomes"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(rs.InputError, match=message):
        call()
