import numpy as np
import pytest
import torch
from torch import nn

import repscope as rs


@pytest.mark.parametrize(
    ("f", "dim", "sigma"),
    [
        (lambda x: torch.sin(3 * x), 1, 0.02),
        (lambda x: np.abs(x), 2, [[0.02, 0.01], [0.01, 0.02]]),
        (lambda x: x.square(), 3, 1e-4),
        (lambda x: x.relu(), 7, 0.01),
    ],
    ids=["nested", "numpy", "inverses", "annealed"],
)
def test_bounds_overlap_the_cpus(gpu, f, dim, sigma):
    found, expected = (
        rs.effective_information(f, dim=dim, sigma=sigma, L=1, effort=0.1, device=device)
        for device in (gpu, "cpu")
    )
    assert found.meta["device"].startswith("cuda")
    assert max(found.low, expected.low) <= min(found.high, expected.high)
    assert found.high - found.low < 0.1 + 3 * (expected.high - expected.low)


def test_the_jacobian_formula_and_each_layer(gpu):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    options = {"dim": 2, "sigma": 0.05, "L": 1}
    formula, layers = zip(
        *(
            (
                rs.effective_information(model, method="jacobian", device=device, **options).value,
                rs.layer_effective_information(model, device=device, **options).table.value.item(),
            )
            for device in (gpu, "cpu")
        ),
        strict=True,
    )
    assert formula[0] == pytest.approx(formula[1], abs=0.01)
    assert layers[0] == pytest.approx(layers[1], abs=0.05)
    assert model[0].weight.device.type == "cpu"


def test_the_squeezer_finds_the_spring(gpu, rng, tmp_path):
    state = rng.uniform(-10, 10, (600, 2))
    later = state @ [[1, -0.1], [0.1, 1]]
    x, x_next = (
        torch.tensor(np.tile(s, 2) + rng.normal(size=(600, 4))).to(gpu) for s in (state, later)
    )
    found = rs.causal_emergence(x, x_next, [2], repeats=2, steps=20, plus=True, device=gpu)
    assert found.best_dim == 2
    path = found.models[2].save(tmp_path / "spring.safetensors")
    again = rs.NeuralInformationSqueezer.load(path, device="cpu")
    torch.testing.assert_close(
        found.models[2].predict(x).cpu(), again.predict(x.cpu()), atol=1e-3, rtol=0
    )
