import math

import numpy as np
import pytest
import torch
from torch import nn

import repscope as rs
from benchmarks.effective_cases import NOISE
from benchmarks.effective_information import estimate, reference_cases


def formula(f, dim=1, sigma=0.01, L=1):
    return rs.effective_information(f, dim=dim, sigma=sigma, L=L, method="jacobian", effort=0.1)


def test_reference_values_and_the_note_when_they_are_wrong(shared):
    for name, (case, exact) in reference_cases(shared / "reference" / "ei.json").items():
        if exact is not None:
            found = estimate(case, method="jacobian", effort=0.05)
            assert found.value == pytest.approx(exact, abs=0.05), name
            if abs(exact - case.exact) > 0.5:
                assert "Sampling disagrees" in found.notes[0], name
            if abs(exact - case.exact) < 0.01:
                assert not found.notes, name


def test_a_linear_module_with_correlated_noise_has_the_closed_form():
    layer, covariance = nn.Linear(2, 2), 1e-8 * np.array([[2.0, 1], [1, 3]])
    determinant = abs(np.linalg.det(layer.weight.detach().double().numpy()))
    exact = math.log(6**2 * determinant / math.sqrt(5e-16)) - 2 * NOISE
    found = formula(layer, 2, covariance, 3)
    assert found.value == pytest.approx(exact, abs=1e-6)
    assert found.sampled.low <= exact <= found.sampled.high
    assert not found.flags


def test_numpy_code_gives_what_autograd_gives():
    assert formula(np.tanh, 2).value == pytest.approx(formula(torch.tanh, 2).value, abs=1e-5)


def test_a_float32_neuron_that_saturates_is_not_taken_for_singular():
    # The mean of ln(1 − tanh²) over [−L, L] is 2 ln 2 − L − π²/(12 L), but for exp(−2L).
    exact = math.log(24 / 0.01) - NOISE + 2 * math.log(2) - 12 - math.pi**2 / 144
    assert formula(lambda x: x.float().tanh(), L=12).value == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: x @ x.new_tensor([[1.0, 2.0], [1.0, 2.0]]),
        lambda: lambda x: (5 * x).floor(),
        lambda: lambda x: np.floor(5 * x),
        lambda: nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 2)),
    ],
)
def test_an_everywhere_singular_jacobian_gives_zero_and_says_that_it_is_a_convention(make):
    found = formula(make(), 2)
    assert (found.value, found.flags) == (0, ("singular", "disagrees"))
    assert found.sampled.low > 1


def test_a_partly_singular_jacobian_has_no_value():
    with pytest.raises(rs.UndefinedError, match=r"singular on 50\.0%.*method='sampling'"):
        formula(torch.relu)


def test_a_non_square_map_is_sent_to_sampling():
    with pytest.raises(rs.InputError, match=r"2 inputs and 1 output.*sampling"):
        formula(lambda x: x.sum(1), 2)


def test_the_page_shows_the_formula_beside_the_truth(tmp_path):
    found = formula(lambda x: x, sigma=3)
    page = found.save(tmp_path / "ei.html").read_text()
    assert "The Jacobian formula gives -1.824 nats" in page
    assert f"{found.sampled.value:.3f} nats" in page
    assert len(found.plot().axes[0].get_yticks()) == 2


def test_wide_bounds_do_not_pass_for_agreement():
    found = rs.effective_information(
        torch.tanh, dim=12, sigma=1e-4, L=1, method="jacobian", effort=0.001
    )
    assert found.flags == ("unconfirmed",)
    assert found.sampled.low < found.value < found.sampled.high
