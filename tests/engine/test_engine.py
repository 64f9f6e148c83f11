import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import repscope as rs
from repscope.engine import devices, median, moments, planner
from repscope.measures.similarity.statistics import subspaces
from tests import plain


class Largest(TorchDispatchMode):
    """The most numbers that any operation returns."""

    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(("shape", "route"), [((50_000, 16), "covariance"), ((40, 30_000), "gram")])
def test_the_planner_avoids_the_large_square(threads, shape, route):
    threads(1)  # the watcher sees only its own thread
    x = torch.randn(shape)
    with Largest() as largest:
        result = rs.compare(x, x + 1)
        rs.geometry(x, subsample=500)
    assert result.meta["route"] == route
    assert largest.size <= 2 * x.numel()


@pytest.mark.parametrize("route", ["gram", "covariance"])
def test_tiles_chunks_and_threads_change_nothing(rng, threads, monkeypatch, route):
    x, y = (z[np.argsort(z[:, 0])] for z in plain.related(rng, 1100, 300, 20))
    expected = [plain.MEASURES[name](x, y) for name in ("cka_debiased", "cka")]
    monkeypatch.setattr(devices, "_WORTH_THREADS", 0)
    monkeypatch.setattr(moments, "_CHUNK", 333)
    monkeypatch.setattr(planner, "_MOST_HELD", 0)
    for count in (1, 3):
        threads(count)
        assert rs.compare(x, y, route=route).table.value.tolist() == pytest.approx(
            expected, abs=1e-12
        )
        assert torch.get_num_threads() == count


def test_little_memory_means_more_passes_and_the_same_answer(rng, monkeypatch, tmp_path):
    a, b = zip(*(plain.related(rng, 200) for _ in range(3)), strict=True)
    names = ["cka_debiased", "cca", "pwcca", "bures", "neuron_matching"]
    expected = rs.compare(list(a), list(b), names, 5).table
    store = rs.Activations({f"layer_{i}": x for i, x in enumerate(a)}).save(tmp_path / "a")
    for module in (moments, subspaces):
        monkeypatch.setattr(module, "budget", lambda device: 2500)
    found = rs.compare(store, list(b), names, 5).table
    assert found[["value", "chance", "p_value"]].to_numpy() == pytest.approx(
        expected[["value", "chance", "p_value"]].to_numpy(), abs=1e-10
    )


@pytest.mark.parametrize("most_kept", [2**23, 50])
@pytest.mark.parametrize("kind", ["smooth", "two values", "few values"])
def test_the_tiled_median_is_the_dense_one(rng, monkeypatch, most_kept, kind):
    monkeypatch.setattr(median, "MOST_KEPT", most_kept)
    monkeypatch.setattr(median, "_TILE", 250)
    x = {
        "smooth": rng.normal(size=(601, 4)),
        "two values": np.repeat([0.0, 1.0], 300),
        "few values": rng.integers(3, size=(600, 3)),
    }[kind]
    y = plain.double(x)[:, :1] + rng.normal(size=(len(x), 2))
    assert rs.similarity(x, y, "cka_rbf") == pytest.approx(
        plain.MEASURES["cka_rbf"](x, y), abs=1e-10
    )
