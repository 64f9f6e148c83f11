import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import repscope as rs
from repscope.analyses.markov import moves, search
from tests.analyses.markov.systems import boolean_network, plain_ei, planted


def test_the_exact_search_equals_trying_every_labelling(rng):
    labellings = {
        tuple(pd.factorize(np.array(x))[0]) for x in itertools.product(range(5), repeat=5)
    }
    for spread in (0.1, 0.5, 5):
        tpm = rng.dirichlet([spread] * 5, 5)
        found = rs.markov_ei(tpm, grouping="search")
        assert found.search == "exact"
        assert found.ei == pytest.approx(max(plain_ei(tpm, labels) for labels in labellings))


def test_every_grouping_is_listed_once():
    ways = search._partitions(6)
    assert [len(masks) for masks in ways] == [1, 31, 90, 65, 15, 1]  # Stirling numbers
    assert len({frozenset(row) for masks in ways for row in masks.tolist()}) == 203


@pytest.mark.parametrize("narrow", [False, True])
def test_a_move_is_scored_as_the_grouping_that_it_leaves(narrow, rng, monkeypatch):
    if narrow:
        monkeypatch.setattr(moves, "_ROUND", 1)
        monkeypatch.setattr(moves, "_DENSE_GROUPS", 1)
    rows = rng.dirichlet([0.3] * 22, 20)  # the last two columns are dead ends
    now = moves.Grouped(rows, rng.integers(12, size=20))
    for parts, found in ((np.arange(20), now.state_moves(rng)), (now.labels, now.mergers(rng))):
        for part, (target, value) in enumerate(zip(found.targets, found.values, strict=True)):
            after = np.where(parts == part, target, now.labels)
            assert value == pytest.approx(moves.Grouped(rows, after).value, abs=1e-12)


def test_the_heuristic_meets_the_exact_search(rng):
    for spread in (0.3, 3):
        tpm = rng.dirichlet([spread] * 8, 8)
        best, ceiling = search.heuristic(tpm, rng)
        assert best.value == pytest.approx(moves.Grouped(tpm, search.exhaustive(tpm)).value)
        assert ceiling >= best.value


@pytest.mark.parametrize("system", [boolean_network(3), planted(24, 4, np.random.default_rng(1))])
def test_a_planted_scale_is_found_among_shuffled_states(system, rng, monkeypatch):
    monkeypatch.setattr(search, "_PATIENCE", 10)
    tpm, labels = system
    order = rng.permutation(len(tpm))
    found = rs.markov_ei(tpm[order][:, order], grouping="search")
    assert found.grouping == pd.factorize(np.array(labels)[order])[0].tolist()
    assert found.search == "heuristic"
    assert found.micro.ei < found.ei < found.ceiling


def test_a_grouping_that_reaches_the_capacity_is_exact_at_any_size():
    labels = np.repeat(range(4), [40, 15, 4, 1])
    found = rs.markov_ei(labels[:, None] == labels, kind="weights", grouping="search")
    assert (found.search, found.ei) == ("exact", pytest.approx(2))


@pytest.mark.parametrize("tpm", [np.eye(20)[::-1], np.full((5, 5), 0.2), np.full((20, 20), 0.05)])
def test_without_a_gain_the_states_stay_apart(tpm):
    found = rs.markov_ei(tpm, grouping="search")
    assert (found.grouping, found.causal_emergence) == (list(range(len(tpm))), 0)
    assert "there is no causal emergence" in rs.Report([found]).findings[1]


def test_dead_ends_stay_apart():
    weights = np.zeros((6, 6))
    weights[1:4, 1:4], weights[4, [0, 5]] = 1, 1
    found = rs.markov_ei(weights, kind="weights", grouping="search")
    assert (found.grouping, found.ei) == ([0, 1, 1, 1, 2, 3], pytest.approx(1))


def test_too_many_states_are_refused():
    with pytest.raises(rs.InputError, match="up to 2,048 states"):
        rs.markov_ei(sparse.eye_array(3000), grouping="search")
