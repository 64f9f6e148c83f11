import numpy as np
import pytest
import scipy
import torch

import repscope as rs
from repscope.analyses.information import neighbours, training
from repscope.analyses.information.variables import as_variable


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    monkeypatch.setattr(training, "MOST_STEPS", 8)
    monkeypatch.setattr(training, "_STEPS_PER_CHECK", 8)


def sides(rng, n=300, classes=False):
    x = rng.normal(size=(n, 3))
    y = 0.5 * x[:, :2] + rng.normal(size=(n, 2))
    return x, (y[:, 0] > 0).astype(int) + (y[:, 1] > 1) if classes else y


def numbers(found):
    return found.value, found.low, found.high, found.p_value


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("method", ["ksg", "gaussian", "copula"])
def test_fixed_estimators_give_the_cpus_numbers(gpu, on, rng, method, classes):
    x, y = sides(rng, classes=classes)
    groups = np.arange(len(x)) // 2
    options = {"method": method, "permutations": 9}
    expected = rs.mutual_information(x, y, groups=groups, device="cpu", **options)
    found = rs.mutual_information(on(x), on(y), groups=on(groups), **options)
    assert numbers(found) == pytest.approx(numbers(expected), abs=1e-5)
    assert (found.flags, found.meta["device"]) == (expected.flags, "cuda")


@pytest.mark.parametrize(
    ("method", "classes"),
    [("auto", False), ("auto", True), ("dv", False), ("nwj", True), ("infonce", False)],
)
def test_critics_give_the_cpus_numbers(gpu, rng, method, classes):
    x, y = sides(rng, classes=classes)
    expected, found = (
        rs.mutual_information(x, y, method, permutations=9, device=device)
        for device in ("cpu", gpu)
    )
    # A real GPU may give a singular vector the other sign, and training then starts elsewhere.
    assert numbers(found) == pytest.approx(numbers(expected), abs=0.03)


def test_information_by_layer_gives_the_cpus_table(gpu, on, rng, same_table):
    x, y = sides(rng)
    layers, options = {"first": x, "second": np.tanh(x[:, :2])}, {"method": "ksg", "noise": 0.1}
    expected = rs.information(layers, y[:, 0] > 0, inputs=x, device="cpu", **options)
    placed = {name: on(rows) for name, rows in layers.items()}
    same_table(rs.information(placed, on(y[:, 0] > 0), inputs=on(x), **options), expected)


@pytest.mark.parametrize("method", ["gaussian", "copula", "infonce"])
@pytest.mark.parametrize("classes", [False, True])
def test_estimates_and_their_shuffles_run_on_the_gpu(rng, mostly_on_gpu, method, classes):
    found = rs.mutual_information(*sides(rng, 1000, classes), method, permutations=19)
    assert found.p_value == 0.05
    assert mostly_on_gpu()


def test_more_shuffles_and_steps_add_no_waits(simulated, rng, monkeypatch):
    x, y = sides(rng, 1000)
    waits = []
    for steps, permutations in (8, 9), (32, 99):
        monkeypatch.setattr(training, "MOST_STEPS", steps)
        monkeypatch.setattr(training, "_STEPS_PER_CHECK", steps)
        simulated.reset()
        rs.mutual_information(x, y, "infonce", permutations=permutations)
        waits.append(simulated.syncs + simulated.stalls)
    assert waits[1] == waits[0]


@pytest.mark.parametrize("width", [1, 3, 12])
def test_a_small_gpu_counts_the_neighbours_that_the_cpu_does(simulated, rng, monkeypatch, width):
    x = rng.normal(size=(500, width))
    others = x[:, :1] + rng.normal(size=(500, 1)), np.r_[5, np.arange(499) % 5]
    expected = [neighbours.pointwise(x, y, (3, 6)) for y in others]
    monkeypatch.delattr(scipy.spatial, "KDTree")
    simulated.size = 8 * 500**2  # one matrix of distances
    for y, terms in zip(others, expected, strict=True):
        assert np.array_equal(neighbours.pointwise(x, y, (3, 6), torch.device("cuda")), terms)
    assert (simulated.syncs, simulated.stalls) == (2, 0)


def test_ties_on_a_gpu_break_apart_and_keep_the_order(gpu, rng):
    x = np.repeat(rng.integers(3, size=(2000, 1)), 2, 1)
    scores = as_variable(x, "x", False, torch.device(gpu), (0,)).normal.columns
    low, high = scores[x[:, 0] == 0], scores[x[:, 0] > 0]
    assert low.max() < high.min()
    assert abs(np.corrcoef(low.T)[0, 1]) < 0.15


def test_a_sides_frames_leave_the_gpu_free_between_uses(simulated, rng):
    side = as_variable(rng.normal(size=(1000, 8)), "x", False, torch.device("cuda"), (0,))
    assert all(frame.white().is_cuda for frame in (side.standard, side.normal))
    assert simulated.allocated < 1000 * 8  # one column


def test_a_side_too_large_for_the_gpu_is_refused(simulated, rng):
    simulated.size = 10**6
    with pytest.raises(rs.InputError, match=r"GPU's memory.*device='cpu'"):
        rs.mutual_information(rng.normal(size=(1000, 50)), rng.normal(size=1000))


def test_counts_take_tensors_on_the_gpu(on, rng):
    x, y, z = rng.integers(3, size=(3, 100))
    shares = rng.dirichlet(np.ones(4), 2)
    for function, arguments in (
        (rs.entropy, [x]),
        (rs.conditional_entropy, [x, y]),
        (rs.discrete_mutual_information, [x, y]),
        (rs.conditional_mutual_information, [x, y, z]),
        (rs.kl_divergence, shares),
        (lambda *xy: rs.mutual_information(*xy, permutations=9).p_value, [x, y]),
    ):
        assert function(*map(on, arguments)) == function(*arguments)
