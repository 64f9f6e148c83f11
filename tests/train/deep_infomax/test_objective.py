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
from repscope.train.deep_infomax.critics import ConcatCritic, DotCritic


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


@pytest.mark.parametrize(
    ("objective", "critic"), [("infonce", "dot"), ("jsd", "concat"), ("dv", "dot")]
)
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
    # The code is pushed towards a higher score from the discriminator.
    standard = (code - 0.5) * math.sqrt(12)
    scores = loss.discriminator(standard - standard.mean(0))
    moments = (standard.mean(0).square() + (standard.std(0) - 1).square()).sum() / 2
    expected = gradient(0.3 * (moments - scores.sigmoid().log().mean()), [code])
    found = gradient(terms.loss + terms.local_term, [code])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_the_game_undoes_a_dependence_that_mean_and_spread_cannot_show():
    """Two coordinates start as near copies, each with about the prior's mean and variance."""
    inputs, encoder = torch.randn(2000, 2), nn.Linear(2, 2, bias=False)
    encoder.weight.data = torch.tensor([[1.7, 0.3], [1.7, -0.3]])
    loss = rs.DeepInfoMaxLoss(1, 2, gamma=1, units=2)
    groups = [{"params": encoder.parameters()}, *loss.parameter_groups(0.02)]
    optimizer = torch.optim.Adam(groups, 0.02, fused=True)
    for rows in torch.randint(2000, (80, 64)):
        optimizer.zero_grad()
        # Features that are all alike give the information term nothing to teach.
        loss(torch.zeros(64, 1, 1), encoder(inputs[rows]).sigmoid()).loss.backward()
        optimizer.step()
    assert abs(encoder(inputs).T.corrcoef()[0, 1]) < 0.4


def test_the_prior_brings_an_unnormalised_encoders_codes_nearer_uniform(digits, small):
    images = digits[0][:320]

    def distance(gamma):
        encoder = small(nn.Sigmoid())
        dim = rs.DeepInfoMax(gamma=gamma, encoder=encoder, local_layer="1", critic_units=16)
        codes = dim.fit(images, epochs=8, batch_size=32, learning_rate=5e-3).transform(images)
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
