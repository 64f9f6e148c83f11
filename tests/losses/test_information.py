import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import repscope as rs


def others(scores):
    return scores[~np.eye(len(scores), dtype=bool)]


def softplus(values):
    return np.logaddexp(0, values)


# The definitions, one matrix at a time, in float64.
PLAIN = {
    "infonce": lambda s: np.mean(np.diag(s) - np.log(np.exp(s).sum(1))) + np.log(len(s)),
    "donsker_varadhan": lambda s: np.diag(s).mean() - np.log(np.exp(others(s)).mean()),
    "jensen_shannon": lambda s: -softplus(-np.diag(s)).mean() - softplus(others(s)).mean(),
}
each_loss = pytest.mark.parametrize("name", PLAIN)


@each_loss
@given(
    k=st.integers(2, 9), leading=st.lists(st.integers(1, 3), max_size=2), seed=st.integers(0, 99)
)
def test_a_loss_is_the_mean_of_its_definition_over_leading_axes(name, k, leading, seed):
    scores = 3 * np.random.default_rng(seed).normal(size=(*leading, k, k))
    expected = np.mean([PLAIN[name](matrix) for matrix in scores.reshape(-1, k, k)])
    found = getattr(rs.losses, name)(torch.from_numpy(scores))
    assert found.shape == ()
    assert float(found) == pytest.approx(expected, abs=1e-10)


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_scores_near_100_give_the_float64_answer_and_finite_gradients(name, dtype):
    scores = (100 + 3 * torch.randn(300, 300)).to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        found = getattr(rs.losses, name)(scores)
    found.backward()
    assert found.item() == pytest.approx(PLAIN[name](scores.detach().double().numpy()), abs=1e-3)
    assert scores.grad.isfinite().all()


@each_loss
def test_gradients_match_finite_differences(name):
    scores = torch.randn(2, 4, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(getattr(rs.losses, name), scores)


def test_a_perfect_critic_reaches_ln_k_and_no_more():
    assert float(rs.losses.infonce(1e4 * torch.eye(16))) == pytest.approx(math.log(16))


def test_true_pairs_are_never_among_the_negatives():
    assert float(rs.losses.donsker_varadhan(50 * torch.eye(8))) == pytest.approx(50)


@each_loss
@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (torch.zeros(1, 1), "last batch of one"),
        (torch.zeros(3, 4), "shape"),
        (torch.zeros(4), "shape"),
        (torch.tensor([[0, math.nan], [0, 0]]), r"NaN or infinity at \(0, 1\)"),
    ],
)
def test_unusable_scores_are_refused(name, scores, message):
    with pytest.raises(rs.InputError, match=message):
        getattr(rs.losses, name)(scores)
