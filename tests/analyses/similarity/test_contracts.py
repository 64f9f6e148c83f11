"""Each measure keeps what it declares, and visibly lacks what it does not."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import repscope as rs
from repscope.core.registry import MEASURES
from tests import plain

CATALOGUE = rs.list_measures()
EXACT = [name for name in CATALOGUE.index if not MEASURES[name].estimated]
MAPS = {
    "rotation": lambda z, rng: z @ np.linalg.qr(rng.normal(size=(z.shape[1],) * 2))[0],
    "scale": lambda z, rng: z * rng.uniform(3, 30),
    "invertible": lambda z, rng: z @ rng.normal(size=(z.shape[1],) * 2),
}


def scores(x, y):
    return rs.compare(x, y, EXACT).table.set_index("measure").value


@pytest.mark.parametrize("kind", MAPS)
@given(seed=st.integers(0, 10**6))
def test_declared_invariances_hold(kind, seed):
    rng = np.random.default_rng(seed)
    x, y = plain.related(rng, 40, 6, 4)
    change = (scores(MAPS[kind](x, rng), MAPS[kind](y, rng)) - scores(x, y)).abs()
    assert (change[CATALOGUE[kind]] < 1e-7).all(), change


@pytest.mark.parametrize("kind", MAPS)
def test_undeclared_invariances_fail(rng, kind):
    x, y = plain.related(rng)
    change = (scores(MAPS[kind](x, rng), MAPS[kind](y, rng)) - scores(x, y)).abs()
    assert (change[~CATALOGUE[kind]] > 1e-4).all(), change


def test_measures_are_symmetric_exactly_where_declared(rng):
    x, y = plain.related(rng)
    assert ((scores(x, y) - scores(y, x)).abs() < 1e-9).equals(CATALOGUE.symmetric[EXACT])


@given(seed=st.integers(0, 10**6))
def test_row_order_changes_nothing_and_values_stay_in_range(seed):
    rng = np.random.default_rng(seed)
    x, y = plain.related(rng, 33, 5, 7)
    order, found = rng.permutation(33), scores(x, y)
    assert scores(x[order], y[order]).to_dict() == pytest.approx(found.to_dict(), abs=1e-9)
    assert all(MEASURES[name].range[0] <= found[name] <= MEASURES[name].range[1] for name in EXACT)


def test_a_layer_is_as_like_itself_as_can_be(rng):
    x, _ = plain.related(rng)
    best = {name: 0 if MEASURES[name].distance else 1 for name in EXACT if name != "hsic"}
    assert scores(x, x.copy()).drop("hsic").to_dict() == pytest.approx(best, abs=1e-8)


@pytest.mark.parametrize("name", EXACT)
def test_too_few_rows_are_undefined(rng, name):
    x, y = rng.normal(size=(2, MEASURES[name].fewest_rows - 1, 3))
    with pytest.raises(rs.UndefinedError, match="at least"):
        rs.similarity(x, y, name)


def test_the_manuals_table_is_the_registrys():
    page = (Path(__file__).parents[3] / "docs/measures.md").read_text()
    assert markdown_table() in page, f"docs/measures.md should hold:\n{markdown_table()}"


def markdown_table():
    flags = ["rotation", "scale", "invertible", "symmetric", "free_chance"]
    lines = [
        "| Measure | Range | Alike is | Rotation | Scale | Invertible | Symmetric | Free chance "
        "| Source |",
        "|---" * 9 + "|",
    ]
    for name, row in CATALOGUE.iterrows():
        marks = ["yes" if row[flag] else "no" for flag in flags]
        lines.append(f"| {' | '.join([f'`{name}`', row.range, row.alike, *marks, row.citation])} |")
    return "\n".join(lines)
