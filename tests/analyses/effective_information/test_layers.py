import math

import pytest
import torch
from torch import nn

import repscope as rs
from benchmarks.effective_cases import quadrature


def scaling(factor, width=2):
    layer = nn.Linear(width, width, bias=False)
    layer.load_state_dict({"weight": factor * torch.eye(width)})
    return layer


@pytest.fixture
def net():
    return nn.Sequential(
        nn.Flatten(), scaling(2), nn.ReLU(inplace=True), nn.Dropout(), scaling(0.25)
    )


def measure(model, **options):
    settings = {"dim": 2, "sigma": 0.1, "L": 1, "effort": 0.2} | options
    return rs.layer_effective_information(model, **settings)


def holds(row, f):
    return row.low <= 2 * quadrature(f, 0.1, 1) <= row.high < row.low + 0.2


def test_a_layer_is_its_weights_with_the_activation_after_them(net):
    table = measure(net, dim=(1, 2)).table
    assert table.modules.to_dict() == {"3": "Linear + ReLU + Dropout", "4": "Linear"}
    assert holds(table.loc["3"], lambda x: (2 * x).relu())
    assert holds(table.loc["4"], lambda x: x / 4)
    assert (table.per_dimension == table.value / 2).all()
    assert net.training
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in net.modules())


def test_setting_the_models_input_measures_everything_so_far(net):
    assert holds(measure(net, intervene="model").table.loc["4"], lambda x: (2 * x).relu() / 4)


def test_a_named_module_is_measured_as_it_is(net):
    table = measure(net, layers=["1", "2"]).table
    assert holds(table.loc["1"], lambda x: 2 * x)
    assert holds(table.loc["2"], torch.relu)
    with pytest.raises(rs.InputError, match="no layer '9'"):
        measure(net, layers="9")


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.act, self.pair = scaling(3), nn.Tanh(), nn.Bilinear(2, 2, 2)

    def forward(self, x):
        h = self.shared(x)
        h += x
        return self.pair(self.shared(self.act(h)), x)


def test_an_activation_after_a_residual_is_not_joined_and_a_layer_of_two_inputs_gets_a_reason():
    found = measure(Odd())
    table = found.table
    assert table.modules.to_dict() == {
        "shared#1": "Linear",
        "shared#2": "Linear",
        "pair": "Bilinear",
    }
    assert math.isnan(table.value["pair"])
    assert "intervene='model'" in table.note["pair"]
    assert "overlap" in " ".join(rs.Report([found]).findings)
    assert "n/a" in [text.get_text() for text in found.plot().axes[0].texts]
    so_far = measure(Odd(), intervene="model", layers="shared").table
    assert holds(so_far.loc["shared#2"], lambda x: 3 * (4 * x).tanh())


def test_wide_bounds_are_marked_and_their_midpoint_is_not_drawn():
    found = measure(nn.Sequential(scaling(1, 24), nn.ReLU()), dim=24, effort=0.02)
    assert (
        found.table.low.iloc[0] <= 24 * quadrature(torch.relu, 0.1, 1) <= found.table.high.iloc[0]
    )
    assert "wide" in found.table.note.iloc[0]
    assert not found.plot().axes[0].lines


@pytest.mark.parametrize("extension", ["html", "csv", "json", "png"])
def test_it_saves_in_each_format(net, tmp_path, extension):
    assert measure(net).save(tmp_path / f"layers.{extension}").stat().st_size > 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 3}, "failed on an input of shape \\(batch, 3\\)"),
        ({"sigma": [0.1, 0.2]}, "one number"),
        ({"sigma": 0}, "sigma must be above 0"),
        ({"intervene": "layers"}, "Did you mean 'layer'"),
    ],
)
def test_bad_settings_are_refused_by_name(net, options, message):
    with pytest.raises(rs.InputError, match=message):
        measure(net, **options)
