import numpy as np
import pytest
import torch

from benchmarks import emergence_systems as systems
from repscope.data.timeseries.pairs import as_pairs
from repscope.train.squeezer.descent import ROUND, Descent
from repscope.train.squeezer.starts import linear_start
from repscope.train.squeezer.training_data import MemberRows, prepare


def moves(rates, stopped=()):
    """How far one round takes each member's weights."""
    pairs = as_pairs(*systems.logistic(np.random.default_rng(0), 500))
    data = prepare(pairs, 0, torch.device("cpu"), tested=False)
    split, d = MemberRows(data, torch.zeros(len(rates), dtype=torch.long)), data.coordinates.rank
    nets = linear_start(split, [d] * len(rates), torch.eye(d).repeat(len(rates), 1, 1), False)
    first, descent = nets.weights.clone(), Descent(nets, split)
    descent._rate[:, 0] = torch.tensor(rates)
    descent._stale[list(stopped)] = 1000
    with torch.no_grad():
        descent.run(ROUND, "Test")
    return (descent._state[0] - first).norm(dim=1).tolist()


def test_each_member_moves_at_its_own_rate_and_a_stopped_one_stays():
    # At rates this small the gradient hardly changes, so a move is in proportion to the rate.
    same, other = moves([1e-5] * 3, stopped=[2]), moves([1e-5, 2e-5, 1e-5], stopped=[2])
    assert other[0] == same[0] > 0
    assert other[1] == pytest.approx(2 * same[1], rel=0.1)
    assert other[2] == 0
