"""Values against closed forms and peers. The truths are derived in ``information_cases``."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.special import digamma, polygamma
from scipy.stats import t as student
from sklearn.feature_selection._mutual_info import _compute_mi_cc, _compute_mi_cd

import repscope as rs
from benchmarks import information_cases as cases
from repscope.analyses.information import bounds, neighbours
from repscope.analyses.information.folds import draw_folds, training_rows
from repscope.analyses.information.settings import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reads_a_correlated_pair(method, rng):
    x, y, truth = cases.normal(rng, 1500)
    found = rs.mutual_information(x, y, method)
    assert found.value == pytest.approx(truth, abs=0.09)
    assert found.low <= truth <= found.high
    assert found.lower_bound == (method in ("dv", "nwj", "infonce")) == math.isinf(found.high)
    assert found.method == ("gaussian" if method == "auto" else method)


def test_ksg_matches_scikit_learn(rng):
    x, y, _ = cases.normal(rng, 400)
    labels = (y[:, 0] > 0) + (y[:, 0] > 1).astype(int)
    assert neighbours.pointwise(x, y, (4,)).mean() == pytest.approx(_compute_mi_cc(x, y, 4))
    assert neighbours.pointwise(x, labels, (4,)).mean() == pytest.approx(
        _compute_mi_cd(x, labels, 4)
    )


def test_a_scan_of_all_pairs_counts_as_the_trees_do(rng):
    """Copies of a column leave the largest difference as it is, and make the sample wide."""
    x, y, _ = cases.normal(rng, 900)
    for other in (y, (y[:, 0] > 0).astype(int)):
        narrow, wide = (neighbours.pointwise(x.repeat(c, 1), other, (3, 6)) for c in (1, 12))
        np.testing.assert_array_equal(narrow, wide)


def gaussian_formula(x, y):
    """The value from determinants, less its bias, and its standard error by the delta method."""

    def log_det(rows):
        n, d = rows.shape
        scatter = np.atleast_2d(np.cov(rows.T)) * (n - 1)
        return np.linalg.slogdet(scatter)[1] - digamma((n - 1 - np.arange(d)) / 2).sum()

    (n, p), q = x.shape, y.shape[1]
    # Each log-determinant is a sum of independent log chi-squares (Bartlett's decomposition).
    freedom = (n - 1 - np.arange(q)) / 2
    null_variance = (polygamma(1, freedom - p / 2) - polygamma(1, freedom)).sum() / 4
    squares = (np.cos(subspace_angles(x - x.mean(0), y - y.mean(0))) ** 2).sum()
    error = math.sqrt(null_variance + max(0, squares - p * q / n) / n)
    return (log_det(x) + log_det(y) - log_det(np.hstack([x, y]))) / 2, error


def check_gaussian_formula(x, y, rng):
    """A lower bound reports the one-sided 95% limit below the value. Returns which it was."""
    value, error = gaussian_formula(x, y)
    margin = student.ppf(0.975, len(x) - 1) * error
    mixed = x @ rng.normal(size=(x.shape[1], x.shape[1])) + 7
    found = rs.mutual_information(mixed, 1e-30 * y, "gaussian")
    expected = value - 1.645 / 1.96 * margin if found.lower_bound else value
    assert found.value == pytest.approx(expected, abs=1e-6)
    return found.lower_bound


@given(st.integers(1, 4), st.integers(0, 999))
def test_gaussian_is_the_corrected_ratio_of_determinants_under_any_linear_map(dim, seed):
    rng = np.random.default_rng(seed)
    check_gaussian_formula(*cases.normal(rng, 200, dim)[:2], rng)


def test_the_gaussian_formula_is_exact_as_an_estimate_and_as_a_lower_bound(rng):
    x, y, _ = cases.normal(rng, 2000)
    assert not check_gaussian_formula(x, y, rng)
    assert check_gaussian_formula(x, y + 0.3 * x**2, rng)


@pytest.mark.parametrize("method", ["ksg", "copula"])
def test_rank_methods_ignore_a_monotone_map(method, rng):
    x, y, _ = cases.normal(rng, 300, 2)
    plain, bent = (rs.mutual_information(a, b, method) for a, b in ((x, y), (np.exp(x), y**3)))
    assert bent.value == pytest.approx(plain.value, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "n"),
    [
        ("additive", 2000),
        ("folded", 2000),
        ("exponential", 2000),
        ("strong normal", 500),
        ("student 4", 2000),
        ("normal 20, all linked", 2000),
        ("2 classes in 1", 2000),
        ("10 classes in 16", 1500),
        ("table 20", 3000),
    ],
)
def test_auto_estimates_known_cases(name, n, rng):
    x, y, truth = cases.VARIED[name](rng, n)
    found = rs.mutual_information(x, y)
    assert not found.lower_bound
    assert found.value == pytest.approx(truth, abs=0.05, rel=0.1)
    assert found.low <= truth <= found.high < truth + 0.3


def test_auto_finds_a_link_that_no_formula_sees(rng):
    x, y, truth = cases.xor(rng, 1200, 4)
    assert rs.mutual_information(x, y, "copula").value < 0.05
    found = rs.mutual_information(x, y)
    assert 0.5 < found.value < truth
    assert found.lower_bound


def test_clusters_fool_the_formula_which_says_so_and_not_auto(rng):
    x, y, truth = cases.clusters(rng, 600)
    formula = rs.mutual_information(x, y, "gaussian")
    assert formula.value > 2 * truth
    assert (formula.flags, formula.low, formula.high) == (("poor_fit",), 0, math.inf)
    assert 1.7 < rs.mutual_information(x, y).value < truth


def test_a_narrow_link_is_found_in_wide_layers_and_noise_is_not(rng):
    x, y, truth = cases.embedded(rng, 700)
    linked, unlinked = rs.mutual_information(x, y), rs.mutual_information(x, y[::-1])
    assert truth - 0.25 < linked.value < truth
    assert unlinked.value < 0.02
    assert "few_rows" in unlinked.flags


@pytest.mark.parametrize(
    ("case", "n", "method"),
    [("weak normal", 200, "gaussian"), ("exponential", 400, "ksg"), ("table 4", 200, "auto")],
)
def test_intervals_hold_the_truth(case, n, method, rng):
    draws = [cases.VARIED[case](rng, n) for _ in range(60)]
    found = [(rs.mutual_information(x, y, method), truth) for x, y, truth in draws]
    assert sum(e.low <= truth <= e.high for e, truth in found) >= 54
    assert np.median([e.high - e.low for e, _ in found]) < 0.25


def test_the_mine_gradient_divides_by_a_running_mean():
    u, v = torch.randn(2, 1, 6, 3, dtype=torch.float64)
    bound, off = bounds.DonskerVaradhan(), ~torch.eye(6, dtype=torch.bool)
    bound.objective(2 * u, v)
    u.requires_grad_()
    scores = u[0] @ v[0].T
    running = (0.9 * (2 * scores)[off].exp().mean() + 0.1 * scores[off].exp().mean()).detach()
    expected = torch.autograd.grad(scores.trace() / 6 - scores[off].exp().mean() / running, u)
    torch.testing.assert_close(torch.autograd.grad(bound.objective(u, v), u), expected)


def test_held_out_terms_average_to_the_bounds():
    u, v = torch.randn(2, 40, 3, dtype=torch.float64) / 2
    scores, off = u @ v.T, ~torch.eye(40, dtype=torch.bool)
    nwj = (scores + 1).trace() / 40 - scores[off].exp().mean()
    for bound, expected, slack in (
        (bounds.NguyenWainwrightJordan(), nwj, 1e-12),
        (bounds.DonskerVaradhan(), rs.losses.donsker_varadhan(scores), 1e-12),
        (bounds.InfoNCE(), rs.losses.infonce(scores), 2e-3),  # it holds back 0.1% of its belief
    ):
        assert float(bound.terms(u, v).mean()) == pytest.approx(float(expected), abs=slack)


def test_a_seed_fixes_the_result_in_any_mode_and_global_generators_are_untouched(rng):
    x, y, _ = cases.normal(rng, 60, 2)
    before = torch.get_rng_state()
    first = rs.mutual_information(x, y, "infonce")
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        again = rs.mutual_information(torch.tensor(x), torch.tensor(y), "infonce")
    assert 0 < first.value == again.value != rs.mutual_information(x, y, "infonce", seed=1).value
    assert torch.equal(before, torch.get_rng_state())


def test_folds_take_shuffled_rows_in_turn_and_keep_groups_whole(rng):
    rows = np.arange(3, 40)
    order = np.random.default_rng(1).permutation(rows)
    folds = draw_folds(np.arange(40), rows, np.random.default_rng(1))
    assert [fold.tolist() for fold in folds] == [order[start::5].tolist() for start in range(5)]
    groups = rng.integers(4, size=40)
    folds = draw_folds(groups, rows, rng)
    assert len(folds) == 4
    for held, training in zip(folds, training_rows(folds), strict=True):
        assert sorted([*held, *training]) == rows.tolist()
        assert not set(groups[held]) & set(groups[training])


def test_training_a_critic_does_not_import_the_compiler():
    """That import takes longer than most estimates."""
    script = (
        "import sys, numpy as np, repscope as rs;"
        "rs.mutual_information(*np.random.default_rng(0).normal(size=(2, 40)), 'nwj');"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
