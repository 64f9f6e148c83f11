import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import kstest
from torch import nn

import repscope as rs
from repscope.train.infomax.critics import ConcatCritic, DotCritic


def batch(n=6):
    return torch.randn(n, 5, 2, 3, requires_grad=True), torch.rand(n, 4, requires_grad=True)


def plain_bound(name, scores):
    """The formulas of the definitions, on one matrix, in float64."""
    true, false = np.diag(scores), scores[~np.eye(len(scores), dtype=bool)]
    return {
        "infonce": (true - logsumexp(scores, 1)).mean() + math.log(len(scores)),
        "dv": true.mean() - math.log(np.exp(false).mean()),
        "jsd": -np.log1p(np.exp(-true)).mean() - np.log1p(np.exp(false)).mean(),
    }[name]


@pytest.mark.parametrize("objective", ["infonce", "jsd", "dv"])
def test_the_local_term_is_the_mean_bound_over_positions(objective):
    loss = rs.DeepInfoMaxLoss(5, 4, objective=objective, critic="concat", units=7).double()
    features, code = (part.detach().double() for part in batch())
    critic, centred = loss.local_critic, (code - 0.5) * math.sqrt(12)
    joined = torch.cat([critic.features.weight, critic.codes.weight], 1)

    def score(feature, code):
        return critic.rest(joined @ torch.cat([feature, code]) + critic.features.bias).item()

    expected = [
        plain_bound(objective, np.array([[score(f, c) for c in centred] for f in position]))
        for position in features.flatten(2).permute(2, 0, 1)
    ]
    assert loss(features, code).local_term.item() == pytest.approx(np.mean(expected), abs=1e-10)


def test_the_loss_weighs_each_term_with_its_sign():
    terms = rs.DeepInfoMaxLoss(5, 4, alpha=2, beta=3, gamma=0.5)(*batch())
    expected = -2 * terms.global_term - 3 * terms.local_term + terms.prior_term / 2
    assert (terms.loss - terms.discriminator).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("critic", ["dot", "concat"])
@pytest.mark.parametrize("objective", ["infonce", "jsd", "dv"])
@pytest.mark.parametrize("term", ["global", "local"])
def test_each_information_term_alone_teaches_the_code_the_input(term, objective, critic):
    """The code starts on noise alone, and only a maximised term turns it to the signal."""
    signal, noise = torch.randn(2, 512, 1)
    features = signal[..., None] + 0.1 * torch.randn(512, 1, 3)
    inputs, encoder = torch.cat([signal, noise], 1), nn.Linear(2, 1, bias=False)
    encoder.weight.data = torch.tensor([[0.02, 0.2]])
    weights = {"alpha": term == "global", "beta": term == "local", "gamma": 0}
    loss = rs.DeepInfoMaxLoss(
        1, 1, **weights, objective=objective, critic=critic, units=16, positions=3
    )
    optimizer = torch.optim.Adam([*encoder.parameters(), *loss.parameters()], 0.02, fused=True)
    values = []
    for rows in torch.randint(512, (70, 32)):
        terms = loss(features[rows], encoder(inputs[rows]) + 0.5)
        optimizer.zero_grad()
        terms.loss.backward()
        optimizer.step()
        values.append(getattr(terms, f"{term}_term").item())
    on_signal, on_noise = encoder.weight[0].abs()
    assert on_signal > 3 * on_noise
    # Minimising the term would also find the signal, in order to score true pairs lowest.
    uninformed = -2 * math.log(2) if objective == "jsd" else 0
    assert np.mean(values[-10:]) > uninformed + 0.4


def test_the_prior_is_a_game_of_opposed_losses():
    loss = rs.DeepInfoMaxLoss(5, 4, gamma=0.3)
    features, code = batch()
    terms = loss(features, code)
    judges = list(loss.discriminator.parameters())

    def gradient(value, inputs):
        found = torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in found])

    own = gradient(terms.discriminator, judges)
    assert own.norm() > 0
    torch.testing.assert_close(gradient(terms.loss, judges), own)
    # The code is pushed towards a higher score from the discriminator, which wants it lower.
    scores = loss.discriminator((code - 0.5) * math.sqrt(12))
    expected = gradient(-0.3 * scores.sigmoid().log().mean(), [code])
    found = gradient(terms.loss + terms.local_term, [code])
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-3)


def test_the_prior_brings_codes_nearer_uniform(digits, small):
    images = digits[0][:640]

    def distance(gamma):
        encoder = small(nn.Sigmoid())
        dim = rs.DeepInfoMax(gamma=gamma, encoder=encoder, local_layer="1", critic_units=16)
        codes = dim.fit(images, epochs=10, batch_size=32, learning_rate=5e-3).transform(images)
        return kstest(codes.numpy(), "uniform").statistic.mean()

    assert distance(1) < 0.6 * distance(0)


@given(st.sampled_from([DotCritic, ConcatCritic]), st.integers(2, 20), st.integers(1, 4))
def test_a_pairs_score_ignores_the_rest_of_the_batch(kind, count, positions):
    critic = kind(3, 2, 8)
    features, codes = torch.randn(count, positions, 3), torch.randn(count, 2)
    true = critic(features, codes).diagonal(dim1=-2, dim2=-1).flatten(1)[:, :count]
    alone = [critic(f[None], c[None]).flatten() for f, c in zip(features, codes, strict=True)]
    torch.testing.assert_close(true, torch.stack(alone, 1), atol=1e-5, rtol=1e-4)


@given(st.integers(2, 30))
def test_no_true_pair_is_among_the_concat_critics_negatives(count):
    critic = ConcatCritic(1, 1, 2)
    critic.features, critic.codes, critic.rest = nn.Identity(), nn.Identity(), nn.Identity()
    numbers = torch.arange(count).float()[:, None]
    differences = critic(numbers[:, None], -numbers)[0]
    assert ((differences == 0) == torch.eye(differences.shape[-1]).bool()).all()


def test_sequences_may_have_their_features_last():
    features, code = batch()
    first = rs.DeepInfoMaxLoss(5, 4, alpha=1, gamma=0)(features, code)
    last = rs.DeepInfoMaxLoss(5, 4, alpha=1, gamma=0, channels_last=True)
    assert last(features.flatten(2).mT, code).loss.item() == pytest.approx(first.loss.item())


@pytest.mark.parametrize(
    ("features", "code", "message"),
    [
        (torch.zeros(1, 5, 3), torch.zeros(1, 4), "at least 2 samples"),
        (torch.zeros(3, 3, 5), torch.zeros(3, 4), "channels_last"),
        (torch.zeros(3, 5, 3), torch.zeros(2, 4), "a row of code_dim for each sample"),
        (torch.zeros(3, 5, 3), torch.full((3, 4), 2.0), "sigmoid"),
    ],
)
def test_a_bad_batch_is_refused(features, code, message):
    with pytest.raises(rs.InputError, match=message):
        rs.DeepInfoMaxLoss(5, 4)(features, code)
