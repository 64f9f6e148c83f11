"""The forms that a map may take, and bad input."""

import contextlib
import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import repscope as rs
from benchmarks.effective_cases import quadrature


def measure(f, **options):
    return rs.effective_information(f, **{"dim": 2, "sigma": 0.1, "L": 1} | options)


@pytest.fixture
def net():
    layers = nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 2)
    return nn.Sequential(*layers)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "f",
    [
        np.tanh,
        lambda x: np.tanh(x.astype(np.float32)),
        lambda x: np.tanh(x.numpy()),
        lambda x: x.tanh_(),
        lambda x: x[:, 0].tanh(),
        lambda x: x.tanh() @ torch.ones(1, 1, dtype=torch.float32),
        nn.Tanh(),
    ],
)
def test_each_way_of_writing_a_map_gives_its_value(f):
    assert measure(f, dim=1).value == pytest.approx(quadrature(torch.tanh, 0.1, 1), abs=0.02)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
def test_a_training_module_runs_in_eval_mode_and_is_left_as_it_was(net, wrap):
    net[2].eval()
    state, modes = copy.deepcopy(net.state_dict()), [part.training for part in net.modules()]
    assert measure(wrap(net)).value == measure(copy.deepcopy(net).eval()).value
    assert [part.training for part in net.modules()] == modes
    assert all(torch.equal(state[name], value) for name, value in net.state_dict().items())
    assert all(weight.grad is None for weight in net.parameters())


def test_rounding_near_sigma_is_taken_out(net):
    narrow = measure(net, sigma=1e-8, effort=0.2)
    assert narrow.meta["dtype"] == "float64"
    assert net[0].weight.dtype == torch.float32
    assert narrow.value == pytest.approx(measure(net.double(), sigma=1e-8, effort=0.2).value)


@pytest.mark.parametrize("method", ["sampling", "jacobian"])
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(net, mode, method):
    values = []
    for context in (contextlib.nullcontext, mode):
        with context():
            values.append(measure(net, method=method, effort=0.2).value)
    assert values[0] == values[1]


def test_the_seed_alone_sets_the_result_and_the_global_generator_is_untouched():
    state = torch.get_rng_state()
    first = measure(torch.tanh)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    assert measure(torch.tanh).value == first.value != measure(torch.tanh, seed=1).value


def test_sigma_may_be_one_number_one_for_each_output_or_a_covariance():
    exact = quadrature(torch.tanh, 0.1, 1) + quadrature(torch.tanh, 0.02, 1)
    for sigma in ([0.1, 0.02], torch.tensor([0.1, 0.02]), np.diag([0.1, 0.02]) ** 2):
        assert measure(torch.tanh, sigma=sigma).value == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 0}, "sigma must be above 0.*infinite"),
        ({"sigma": [0.1, -1]}, "sigma must be above 0, and has -1"),
        ({"sigma": math.nan}, "sigma must be a finite"),
        ({"sigma": [0.1] * 3}, "sigma is for 3 outputs, and the map has 2"),
        ({"sigma": [[1, 1], [1, 1]]}, "not positive definite"),
        ({"sigma": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"sigma": 1e-17}, "sigma is too small for the map's precision"),
        ({"L": 0}, "L must be a finite number above 0"),
        ({"L": math.inf}, "L must be a finite number above 0"),
        ({"dim": 0}, "dim must be"),
        ({"dim": 10**6}, "at most 2,048"),
        ({"effort": 0}, "effort must be"),
        ({"method": "jacobean"}, "Did you mean 'jacobian'"),
    ],
)
def test_bad_settings_are_refused_by_name(options, message):
    with pytest.raises(rs.InputError, match=message):
        measure(torch.tanh, **options)


@pytest.mark.parametrize("method", ["sampling", "jacobian"])
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (torch.log, r"returns NaN at x = \["),
        (lambda x: (x + 0.99).sqrt(), "returns NaN"),
        (lambda x: (1000 * x).exp(), "returns infinity"),
        (lambda x: x.sum(), "wrong shape"),
        (lambda x: x.T, r"wrong shape: \(2, 61\)"),
        (lambda x: x[:, :, None], "wrong shape"),
        (lambda x: (x, x), "returns a tuple"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x + 1e-6 * torch.randn_like(x), "random"),
        (lambda x: x - x.mean(0), "depends on the other rows"),
        (nn.Linear(3, 2), r"cannot be multiplied(.|\n)*dim=2"),
        (np.eye(2), "markov_ei"),
    ],
)
def test_bad_maps_are_refused_by_name(f, message, method):
    with pytest.raises(rs.InputError, match=message):
        measure(f, method=method)
