"""Every measure against the reference values and the plain formulas."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import polynomial_kernel

import repscope as rs
from tests import plain

NAMES = list(plain.MEASURES)


def values(x, y, measures="all", **options):
    table = rs.compare(x, y, measures, **options).table
    return dict(zip(table.measure, table.value, strict=True))


def test_the_plain_formulas_cover_every_exact_measure(rng):
    assert set(values(*plain.related(rng))) == set(NAMES)


@pytest.mark.parametrize("route", ["gram", "covariance"])
@pytest.mark.parametrize("case", ["correlated", "nonlinear", "offset", "independent"])
def test_matches_the_peers_reference_values(shared, case, route):
    pairs = np.load(shared / "reference/pairs.npz")
    expected = json.loads((shared / "reference/similarity.json").read_text())[case]
    found = values(pairs[f"{case}_x"], pairs[f"{case}_y"], list(expected), route=route)
    assert found == pytest.approx(expected, abs=1e-8, rel=0)


@pytest.mark.parametrize("widths", [(12, 8), (8, 12)])
@pytest.mark.parametrize("name", NAMES)
def test_each_measure_alone_matches_its_formula(rng, name, widths):
    x, y = plain.related(rng, 90, *widths)
    assert rs.similarity(x, y, name) == pytest.approx(plain.MEASURES[name](x, y), abs=1e-9)


def with_outlier_neuron(x):
    x = x.copy()
    x[:, 0] += 3000
    return x


AWKWARD = {
    "plus 100": lambda x: np.float32(x + 100),
    "plus 1e4": lambda x: np.float32(x + 1e4),
    "one neuron near 3000": lambda x: np.float32(with_outlier_neuron(x)),
    "float16 near 1000": lambda x: np.float16(8 * x + 1000),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "int8": lambda x: np.int8(np.clip(20 * x, -127, 127)),
    "uint16": lambda x: np.uint16(1000 * x + 30000),
    "int64 past float32": lambda x: np.int64(100 * x) + 2**40,
    "float32 times 1e-20": lambda x: np.float32(x * 1e-20),
    "float32 times 1e20": lambda x: np.float32(x * 1e20),
    "float32 near its top": lambda x: np.float32(x * 4e37),
    "big-endian": lambda x: x.astype(">f4"),
}


@pytest.mark.parametrize("route", ["gram", "covariance"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_numbers_give_the_float64_answer(rng, kind, route):
    x, y = map(AWKWARD[kind], plain.related(rng, 150))
    # Rankings are left out: with offsets this large the plain formulas lose them to rounding.
    for name, value in values(
        x, y, set(NAMES) - {"rsa", "mutual_knn", "jaccard"}, route=route
    ).items():
        tolerance = 1e-5 if name in ("cka", "cka_debiased") else 1e-4
        assert value == pytest.approx(plain.MEASURES[name](x, y), abs=tolerance, rel=1e-5), name


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_float64_at_an_extreme_scale(rng, scale):
    x, y = plain.related(rng)
    names = [name for name in NAMES if name != "hsic"]
    assert values(x * scale, y * scale, names) == pytest.approx(values(x, y, names), abs=1e-9)
    with pytest.raises(rs.UndefinedError, match="range of float64"):
        rs.similarity(x * scale, y * scale, "hsic")


@pytest.mark.parametrize(("dtype", "decades", "tolerance"), [("f4", 5, 1e-4), ("f8", 9, 1e-6)])
def test_whitening_an_ill_conditioned_layer(rng, dtype, decades, tolerance):
    z = rng.normal(size=(400, 30))
    rotation = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    x = (z * np.logspace(0, -decades, 30) @ rotation).astype(dtype)
    y = (z + rng.normal(size=z.shape)).astype(dtype)
    for name in ("cca", "pwcca", "bures"):
        assert rs.similarity(x, y, name) == pytest.approx(plain.MEASURES[name](x, y), abs=tolerance)


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-2])
def test_distances_between_nearly_equal_float32_layers(rng, noise):
    x = np.float32(plain.related(rng, 300, 40)[0])
    y = np.float32(x + noise * rng.normal(size=x.shape))
    for name in ("procrustes", "angular_shape", "gulp"):
        assert rs.similarity(x, y, name) == pytest.approx(plain.MEASURES[name](x, y), abs=1e-5)


@pytest.mark.parametrize("route", ["gram", "covariance"])
@pytest.mark.parametrize("precision", ["auto", "half"])
def test_one_huge_row_sends_debiasing_to_float64(rng, route, precision):
    x, y = map(np.float32, plain.related(rng, 300))
    x[0] *= 1e4
    result = rs.compare(x, y, "cka_debiased", route=route, precision=precision)
    assert result.meta["arithmetic"] == "float64"
    assert result.table.value[0] == pytest.approx(plain.MEASURES["cka_debiased"](x, y), abs=1e-5)


@pytest.mark.parametrize("route", ["gram", "covariance"])
@pytest.mark.parametrize("kind", ["plus 1e4", "one neuron near 3000", "float32 times 1e20"])
def test_tensor_core_precision_keeps_its_promise(rng, route, kind):
    x, y = map(AWKWARD[kind], plain.related(rng, 600, 64, 48))
    result = rs.compare(x, y, route=route, precision="half")
    errors = [
        abs(row.value - plain.MEASURES[row.measure](x, y)) for row in result.table.itertuples()
    ]
    assert result.meta["arithmetic"] == "half"
    assert 1e-9 < max(errors) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("route", ["gram", "covariance"])
def test_a_gpu_agrees_with_the_cpu(rng, route):
    x, y = map(np.float32, plain.related(rng, 1500, 64, 48))
    found = values(x, y, route=route, device="cuda")
    assert found == pytest.approx(
        values(x, y, device="cpu", precision="float64"), abs=1e-4, rel=1e-4
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_low_rank_layers_are_cut_to_rank_in_both_orders(rng, dtype):
    z = rng.normal(size=(200, 5))
    x, y = z @ rng.normal(size=(5, 20)), rng.normal(size=(200, 12)) + z[:, :1]
    for name in ("cca", "pwcca", "linear_regression"):
        for a, b in ((x, y), (y, x)):
            found = rs.similarity(a.astype(dtype), b.astype(dtype), name)
            assert found == pytest.approx(plain.MEASURES[name](a, b), abs=1e-5)


def test_wide_layers_of_low_rank(rng):
    x, y = (z @ rng.normal(size=(z.shape[1], 5000)) for z in plain.related(rng, 40, 6, 4))
    for name, value in values(x, y, ["cka", "cca", "pwcca", "svcca", "bures"]).items():
        assert value == pytest.approx(plain.MEASURES[name](x, y), abs=1e-8)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("cka_rbf", {"threshold": 0.4}),
        ("svcca", {"variance_kept": 0.8}),
        ("mutual_knn", {"k": 3}),
        ("jaccard", {"k": 3}),
        ("gulp", {"ridge": 0.5}),
    ],
)
def test_parameters_reach_their_measure_and_the_record(rng, name, option):
    x, y = plain.related(rng)
    result = rs.compare(x, y, name, **option)
    assert result.table.value[0] == pytest.approx(plain.MEASURES[name](x, y, **option), abs=1e-9)
    assert option.items() <= result.meta.items()


def test_a_kernel_of_the_users_own(rng):
    x, y = plain.related(rng, 600)
    k, m = polynomial_kernel(x), polynomial_kernel(y)
    expected = {
        "hsic": (plain.doubly(k) * m).sum() / 599**2,
        "cka": plain.cosine(plain.doubly(k), plain.doubly(m)),
        "cka_debiased": plain.debiased(k, m),
    }
    assert values(x, y, expected, kernel=polynomial_kernel) == pytest.approx(expected, rel=1e-9)


def test_a_grid_holds_what_its_pairs_give_alone(rng):
    a = {"p": rng.normal(size=(60, 5)), "q": rng.normal(size=(60, 9))}
    b = [rng.normal(size=(60, width)) + a["p"][:, :1] for width in (3, 7, 4)]
    for other, result in (
        (b, rs.compare(a, b, "all")),
        (list(a.values()), rs.compare(a, None, "all")),
    ):
        for name, formula in plain.MEASURES.items():
            expected = [[formula(x, y) for y in other] for x in a.values()]
            assert result.matrix(name).to_numpy() == pytest.approx(np.array(expected), abs=1e-7)


def test_training_settings_do_not_reach_the_products(rng):
    x, y = (torch.tensor(z, dtype=torch.float32, requires_grad=True) for z in plain.related(rng))
    expected = values(x, y)
    with torch.autocast("cpu"):
        assert values(x, y) == expected


def test_canonical_directions_give_variates_with_those_correlations(rng):
    x, y = plain.related(rng)
    found = rs.canonical_correlations(1e3 * x + 5, y)
    u, v = (1e3 * (x - x.mean(0))) @ found.x_directions, (y - y.mean(0)) @ found.y_directions
    assert found.correlations == pytest.approx(plain.correlations(x, y))
    assert u.T @ v / 119 == pytest.approx(np.diag(found.correlations), abs=1e-9)
    assert np.cov(u.T) == pytest.approx(np.eye(8), abs=1e-9)


def test_the_pairing_recovers_a_permutation_past_a_dead_neuron(rng):
    x, order = rng.normal(size=(100, 6)), rng.permutation(6)
    y = np.column_stack([np.zeros(100), x[:, order]])
    pairing = rs.match_neurons(x, y).sort_values("unit_y")
    assert (pairing.unit_x.tolist(), pairing.unit_y.tolist()) == (
        order.tolist(),
        [1, 2, 3, 4, 5, 6],
    )
    assert "1 constant neuron" in rs.compare(x, y, "neuron_matching").table.note[0]
