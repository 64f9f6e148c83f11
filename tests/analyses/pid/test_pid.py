import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import repscope as rs
from repscope.analyses.pid import broja

METHODS = ("broja", "williams_beer")


def parts(found):
    return np.array([found.redundancy, found.unique_a, found.unique_b, found.synergy])


def information(p):
    return rs.discrete_mutual_information(p.reshape(-1, p.shape[-1]), unit="bits")


@pytest.mark.parametrize("method", ["broja", "imin"])
def test_the_reference_gates_are_met_in_every_form(shared, method):
    for gate in json.loads((shared / "reference/discrete.json").read_text())["pid"]:
        rows, shares = np.array(gate["outcomes"]), gate["probabilities"]
        table = np.zeros(rows.max(0) + 1)
        table[tuple(rows.T)] = shares
        for found in (
            rs.pid(*rows.T, method=method),
            rs.pid(*torch.tensor(rows).repeat(25, 1).T, method=method),
            rs.pid(*rows.T, probabilities=shares, method=method),
            rs.pid(table, method=method),
            rs.pid(dict(zip(map(tuple, rows), shares, strict=True)), method=method),
        ):
            assert parts(found) == pytest.approx(list(gate[method].values()), abs=1e-6)


def test_broja_equals_a_direct_search_over_binary_distributions(rng):
    p = rng.dirichlet(np.ones(8)).reshape(2, 2, 2)
    swap = np.array([[1, -1], [-1, 1]])[..., None]  # the one change that keeps a slice's margins
    limits = [(-min(p[0, 0, t], p[1, 1, t]), min(p[0, 1, t], p[1, 0, t])) for t in range(2)]

    def least(function, bounds):
        return minimize_scalar(function, bounds=bounds, options={"xatol": 1e-9}).fun

    union = least(lambda x: least(lambda y: information(p + swap * [x, y]), limits[1]), limits[0])
    assert rs.pid(p).synergy == pytest.approx(information(p) - union, abs=1e-7)


def test_williams_beer_equals_its_formula(rng):
    p = rng.dirichlet(np.ones(24)).reshape(2, 3, 4)
    specific = [
        [
            rs.kl_divergence(pair[:, t] / pair[:, t].sum(), pair.sum(1), unit="bits")
            for t in range(4)
        ]
        for pair in (p.sum(1), p.sum(0))
    ]
    expected = p.sum((0, 1)) @ np.min(specific, axis=0)
    assert rs.pid(p, method="williams_beer").redundancy == pytest.approx(expected)


def test_broja_adds_over_independent_systems(rng):
    first, second = (rng.dirichlet([0.5] * 18).reshape(3, 3, 2) for _ in range(2))
    expected = parts(rs.pid(first)) + parts(rs.pid(second))
    assert parts(rs.pid(np.kron(first, second))) == pytest.approx(expected, abs=1e-8)


@given(st.integers(0, 999), st.sampled_from([1, 30]), st.sampled_from(METHODS))
def test_the_parts_add_up_and_swap_with_the_sources_despite_zeros(seed, decades, method):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6, 3)
    p = 10 ** rng.uniform(-decades, 0, shape) * (rng.random(shape) < 0.6)
    p.flat[0] += 0.01
    p /= p.sum()
    found = rs.pid(p, method=method)
    assert (parts(found) >= 0).all()
    assert method != "broja" or found.gap < 1e-8
    assert found.mutual_information == pytest.approx(information(p), abs=1e-9)
    assert found.redundancy + found.unique_a == pytest.approx(information(p.sum(1)), abs=1e-9)
    swapped = rs.pid(p.swapaxes(0, 1), method=method)
    assert parts(swapped)[[0, 2, 1, 3]] == pytest.approx(parts(found), abs=1e-8)


def test_a_solver_cut_short_says_so(rng, monkeypatch):
    monkeypatch.setattr(broja, "_MOST_STEPS", 3)
    with pytest.raises(rs.UndefinedError, match="located only to within"):
        rs.pid(rng.dirichlet(np.ones(27)).reshape(3, 3, 3))


@pytest.mark.parametrize("method", METHODS)
def test_noise_is_not_synergy(method, rng):
    rows = rng.integers(4, size=(3, 300))
    found = rs.pid(*rows, method=method)
    assert rs.pid(*rows, method=method, correction="none").synergy > 0.05
    assert found.synergy < 0.03
    assert not found.table.low.any()
    assert "not shown to tell anything" in rs.Report([found]).findings[0]


def test_a_sample_agrees_with_its_distribution_and_with_mutual_information(rng):
    p = (0.9 * np.eye(2)[[[0, 0], [0, 1]]] + 0.05) * np.outer([0.3, 0.7], [0.6, 0.4])[..., None]
    a, b, target = np.unravel_index(rng.choice(8, 4000, p=p.ravel()), p.shape)
    found, truth = rs.pid(a, b, target=target), rs.pid(p).table.bits
    assert (found.table.low <= truth + 1e-8).all()
    assert (truth <= found.table.high).all()
    assert (found.table.high - found.table.low).max() < 0.1
    alone = rs.discrete_mutual_information(b, target, unit="bits")
    assert found.redundancy + found.unique_b == pytest.approx(alone)


def test_columns_make_a_joint_source_and_names_reach_the_page(tmp_path):
    bits = pd.DataFrame(list(np.ndindex(2, 2, 2)), columns=["x", "y", "<z>"])
    found = rs.pid(bits[["x", "y"]], bits["<z>"], target=bits.sum(axis=1) % 2 == 1)
    assert parts(found) == pytest.approx([0, 0, 0, 1], abs=1e-8)
    assert "a and &lt;z&gt; tell 1.000 bits" in found.save(tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (([0.1, 0.7], [0, 1], [0, 1]), {}, "a holds floats"),
        ((range(99), range(99), [0, 1, 2] * 33), {}, "too few rows"),
        ((range(99), [0] * 99, [0, 1, 2] * 33), {}, "too few rows"),
        (([0, 1], [0, 1, 1], [0, 1]), {}, "a has 2 rows and b has 3"),
        (([0, 1], ["x", None], [0, 1]), {}, "b is missing"),
        (([0, 1], [0, 1]), {}, "target is missing"),
        ((np.full((2, 2), 0.25),), {}, "three axes"),
        ((np.full((2, 2, 2), 0.1),), {}, "sums to 0.8"),
        (({"000": 1.5, "111": -0.5},), {}, "negative"),
        (([0, 1],) * 3, {"probabilities": [1.0]}, "each of the 2 rows"),
        (([0, 1],) * 3, {"method": "brojaa"}, "Did you mean 'broja'"),
        ((np.full((2, 2, 1000), 1 / 4000),), {}, "up to 3,000"),
    ],
)
def test_bad_input_is_refused_by_name(given, options, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.pid(*given, **options)
