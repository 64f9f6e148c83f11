import pytest
import torch
from torch import nn

import repscope as rs
from repscope.core.globs import matching


def model():
    block = [nn.Sequential(nn.Linear(3, 3), nn.Tanh()) for _ in range(2)]
    net = nn.Sequential()
    net.add_module("a", nn.Sequential(*block))
    net.add_module("head", nn.Linear(3, 2))
    return net


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a.*", {"a.0", "a.1"}),
        ("a.**", {"a.0", "a.1", "a.0.0", "a.0.1", "a.1.0", "a.1.1"}),
        ("*.1", {"a.1", "a.0.1", "a.1.1"}),
        ("a.[0].?", {"a.0.0", "a.0.1"}),
        ("*", {"a", "head", "output"}),
    ],
)
def test_a_glob_picks_the_same_layers_of_a_model_and_of_its_store(tmp_path, pattern, expected):
    net, data = model(), torch.randn(12, 3)
    rs.capture(net, data, layers="**", out=tmp_path / "store")
    assert set(rs.capture(net, data, layers=pattern).layers) == expected
    assert set(rs.load(tmp_path / "store").select(pattern).layers) == expected
    assert set(rs.geometry(tmp_path / "store", layers=pattern).table.index) == expected


def test_a_star_goes_deeper_only_where_its_own_level_has_nothing():
    assert matching("hidden*", ["hidden_states.0", "head"]) == ["hidden_states.0"]
    assert matching("h*", ["hidden_states.0", "head"]) == ["head"]
    assert matching("h*", ["hidden_states.0", "head"], nested=False) == ["hidden_states.0", "head"]


def test_a_name_that_looks_like_a_glob_is_itself():
    assert matching("x[0]", ["x0", "x[0]"]) == ["x[0]"]
