"""Bounds against closed forms and quadrature."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import repscope as rs
from benchmarks.effective_cases import NOISE, OTHERS, quadrature, turned
from benchmarks.effective_information import estimate, reference_cases
from repscope.analyses.effective_information.annealing import Annealing, AnnealingPath
from repscope.analyses.effective_information.bounds import Run
from repscope.analyses.effective_information.channel import Channel, multiplications
from repscope.analyses.effective_information.importance import InverseImportance, LinearImportance
from repscope.analyses.effective_information.maps import open_map
from repscope.analyses.effective_information.nested import Nested
from repscope.analyses.effective_information.noise import Noise
from repscope.analyses.effective_information.proposals import Proposals, posterior_factor


def test_the_quadrature_of_these_tests_gives_the_reference_values(shared):
    for case, _ in reference_cases(shared / "reference" / "ei.json").values():
        if case.dim == 1 and case.f(torch.zeros(1, 1)).shape == (1, 1):
            assert quadrature(case.f, case.sigma, case.L) == pytest.approx(case.exact, abs=2e-4)


def test_reference_maps_lie_between_their_bounds(shared):
    for name, (case, _) in reference_cases(shared / "reference" / "ei.json").items():
        found = estimate(case, effort=1 if case.dim <= 2 else 0.15)
        assert found.low <= case.exact <= found.high, name
        assert found.value == pytest.approx(case.exact, abs=0.05 if case.dim <= 4 else 0.15), name


@pytest.mark.parametrize(
    "name",
    [
        "identity, sigma 1e-10",
        "square, sigma 1e-8",
        "sawtooth of 1,000 teeth",
        "rare spike",
        "offset of 1e9",
        "2d sine, 36 branches",
        "2d floor, 40,000 levels",
        "2d torus shear",
        "2d float32 module, offset 1,000",
        "2d into 64 outputs",
        "3d with a covariance",
        "4d NumPy sigmoid",
        "6d, condition number 1e4",
    ],
)
def test_hard_maps_get_narrow_bounds_around_the_truth(name):
    case = OTHERS[name]()
    found = estimate(case)
    assert found.low <= case.exact <= found.high < found.low + 0.15
    assert found.value == (found.low + found.high) / 2
    assert found.per_dimension == found.value / case.dim
    assert not found.notes


def annealing(channel, steps, forward=1):
    return Annealing(channel, AnnealingPath(channel, 64), steps, forward)


SAMPLERS = {
    "nested": (lambda c: Nested(c, 8), lambda c: Nested(c, 16)),
    "linear": (lambda c: LinearImportance(c, 1), lambda c: LinearImportance(c, 1024)),
    "inverses": (
        lambda c: InverseImportance(c, 1, 2),
        lambda c: InverseImportance(c, 16, 32),
    ),
    "annealing": (lambda c: annealing(c, 10), lambda c: annealing(c, 200, 3)),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("f", [torch.square, lambda x: (8 * x).round().abs() / 8])
def test_each_samplers_bounds_hold_when_it_is_poor_and_close_when_it_is_not(sampler, f):
    case = turned(f, 2, 0.03, 1)
    with open_map(case.f, 2, 1, "cpu") as found:
        channel = Channel(found, Noise.read(case.sigma), 0)
        poor, good = (Run(make(channel), 512, gap=math.inf) for make in SAMPLERS[sampler])
        for run in (poor, good):
            run.extend(512)
            assert run.low <= case.exact <= run.high
    assert good.gap < poor.gap / 2


def test_a_proposal_is_drawn_from_the_density_that_it_states():
    slopes = torch.tensor([[3.0, 1.0], [-2.0, 0.5]], dtype=torch.float64)
    proposal = Proposals(torch.tensor([[[0.9, -0.3]]]).double(), posterior_factor(slopes), 1.1)
    steps = (torch.arange(400).double() + 0.5) / 200 - 1
    grid = torch.cartesian_prod(steps, steps)
    density = proposal.log_ratio(grid[None])[0, 0].exp()
    first = torch.zeros(1, 10**5, dtype=torch.long)
    drawn = proposal.draw(first, torch.rand(1, 10**5, 2).double())[0]
    assert density.mean() == pytest.approx(1, abs=1e-4)
    assert torch.allclose(drawn.mean(0), density @ grid / len(grid), atol=0.005)
    assert torch.allclose(drawn.T.cov(), grid.T.cov(aweights=density), atol=0.005)


@settings(max_examples=8)
@given(st.floats(-6, 6), st.floats(-3, 3), st.floats(-100, 100), st.floats(0, 6))
def test_scales_offsets_and_rotations_change_nothing(log_scale, log_limit, offset, angle):
    scale, limit = 10**log_scale, 10**log_limit

    def f(x):
        z = (2 * x / limit).tanh()
        return scale * (offset + torch.cat([z * math.cos(angle), z * math.sin(angle)], 1))

    found = rs.effective_information(f, dim=1, sigma=0.05 * scale, L=limit)
    assert found.value == pytest.approx(quadrature(torch.tanh, 0.05, 2), abs=0.03)


def test_a_map_that_is_infinite_only_at_the_walls_is_measured():
    found = rs.effective_information(torch.atanh, dim=1, sigma=1e-4, L=1)
    # atanh of a uniform number is logistic with scale 1/2, whose entropy is 2 − ln 2.
    assert found.value == pytest.approx(2 - math.log(2e-4) - NOISE, abs=0.05)


def test_wide_bounds_say_so_and_effort_narrows_them():
    case = turned(torch.square, 3, 0.02, 1)
    rough, better = estimate(case, effort=0.01), estimate(case, effort=0.3)
    assert rough.low <= case.exact <= rough.high
    assert rough.flags == ("wide",)
    assert "effort=0.04" in rough.notes[0]
    assert "between" in rs.Report([rough]).findings[0]
    assert better.high - better.low < (rough.high - rough.low) / 2


@pytest.mark.parametrize("effort", [0.05, 0.2])
def test_a_map_that_no_sampler_settles_uses_its_budget_and_no_more(effort):
    rows = []

    def branches(x):
        rows.append(len(x))
        return x.square()

    found = rs.effective_information(branches, dim=8, sigma=0.02, L=1, effort=effort)
    assert found.flags == ("wide",)
    # The docs give 17 million evaluations for 8 inputs and 8 outputs.
    assert 0.5 < sum(rows) / (effort * 17e6) < 1.05


def deep_network(dim, width, depth):
    torch.manual_seed(0)
    sizes = [dim, *[width] * depth, dim]
    layers = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    return torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))


@pytest.mark.parametrize("depth", [4, 16])
def test_a_deep_network_gets_the_same_multiplications_as_a_shallow_one(depth):
    network, rows = deep_network(8, 128, depth), []
    network.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    found = rs.effective_information(network, dim=8, sigma=0.01, L=1, effort=0.1)
    assert found.flags == ("wide",)
    weights = sum(layer.weight.numel() for layer in network[::2])
    # The docs give 1.6e11 for 8 inputs.
    assert 0.2 < sum(rows) * weights / (0.1 * 1.6e11) < 1


def test_multiplications_are_those_of_the_layers_and_twenty_for_each_number_written():
    layers = torch.nn.Conv1d(2, 5, 3), torch.nn.Flatten(), torch.nn.Linear(10, 7)
    with open_map(torch.nn.Sequential(torch.nn.Unflatten(1, (2, 4)), *layers), 8, 1, "cpu") as f:
        # Scaling, casting and reshaping the input give 8 numbers each.
        assert multiplications(f) == 10 * 6 + 7 * 10 + 20 * (3 * 8 + 10 + 10 + 7)


def test_next_to_no_effort_still_gives_true_bounds():
    case = turned(torch.square, 2, 0.02, 1)
    found = estimate(case, effort=1e-12)
    assert found.low <= case.exact <= found.high


def test_a_constant_map_has_next_to_none_and_says_why():
    found = rs.effective_information(lambda x: 0 * x + 0.1, dim=3, sigma=0.1, L=1)
    assert (found.low, found.flags) == (0, ("constant",))
    assert found.high < 1e-3


def test_bits_are_nats_over_ln_2():
    found = rs.effective_information(torch.sign, dim=2, sigma=0.01, L=1, unit="bits")
    assert found.low <= 2 <= found.high < 2.1
    assert found.per_dimension == pytest.approx(1, abs=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["sampling", "jacobian"])
def test_a_gpu_gives_the_same_value(method):
    found = rs.effective_information(
        torch.tanh, dim=3, sigma=0.002, L=1, method=method, device="cuda"
    )
    assert found.value == pytest.approx(3 * quadrature(torch.tanh, 0.002, 1), abs=0.05)
