"""``rs.information``, the measure in ``rs.compare``, their views and ``repscope mi``."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import repscope as rs
from benchmarks import information_cases as cases


@pytest.fixture(scope="module")
def chain():
    """Each layer is the one before plus noise, so a closed form gives every information."""
    rng = np.random.default_rng(0)
    source, first, second = rng.normal(size=(3, 1500))
    layers = {"near": source + first / 2, "far": source + first / 2 + second, "dead": 0 * source}
    return rs.Activations(layers, {"source": source, "<b>sign</b>": source > 0}, range(1500))


def channel(noise_variance):
    return math.log(1 + 1 / noise_variance) / 2


def test_information_falls_along_a_noisy_chain(chain):
    found = rs.information(chain, "source", unit="bits")
    expected = np.array([channel(0.25), channel(1.25), 0]) / math.log(2)
    assert list(found.table.index) == chain.layers
    np.testing.assert_allclose(found.table.value, expected, atol=0.08)
    assert found.estimates["near"].value == found.table.value["near"]
    assert "constant" in found.table.note["dead"]


def test_noise_makes_information_about_the_input_finite(chain):
    exact, noisy = (
        rs.information(chain, "<b>sign</b>", inputs="near", layers="near", noise=noise).table
        for noise in (0, 0.5)
    )
    assert exact.input_high["near"] == math.inf
    assert noisy.input_value["near"] == pytest.approx(channel(0.25), abs=0.06)
    assert noisy.value["near"] < exact.value["near"] < math.log(2)


def test_a_target_with_ids_is_joined_by_them(chain):
    backwards = rs.Activations({"input": chain.labels.source[::-1]}, ids=chain.ids[::-1])
    joined, named = (rs.information(chain, t, method="copula") for t in (backwards, "source"))
    pd.testing.assert_frame_equal(joined.table, named.table)


def test_the_rows_of_one_sample_are_a_group(rng):
    x, y, _, ids = cases.grouped(rng, 600, 1, rho=0, size=10)
    loose, held = (
        rs.information(rs.Activations({"tokens": x}, ids=given), y, method="ksg").table
        for given in (None, ids)
    )
    assert loose.low["tokens"] > 0.2
    assert held.low["tokens"] == 0


def test_a_layer_that_a_method_cannot_take_does_not_stop_the_others(rng, tmp_path):
    x, y, _ = cases.normal(rng, 60)
    found = rs.information({"wide": rng.normal(size=(60, 90)), "narrow": x}, y, method="gaussian")
    assert math.isnan(found.table.value["wide"])
    assert "too few rows" in found.table.note["wide"]
    assert found.table.value["narrow"] > 0.2
    assert "no value for layer wide" in found.save(tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("sorce", {}, "Did you mean 'source'"),
        ([1, 2, 3], {}, "1500 rows and target has 3"),
        ("source", {"noise": -1}, "noise must be"),
        ("source", {"layers": ["nearr"]}, "no layer"),
    ],
)
def test_bad_input_is_refused_by_name(chain, target, options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.information(chain, target, **options)


def test_plots_show_the_tables_numbers_and_labels_stay_text(chain, tmp_path):
    found = rs.information(chain, "<b>sign</b>", inputs="source")
    np.testing.assert_array_equal(found.plot().axes[0].lines[0].get_ydata(), found.table.value)
    np.testing.assert_array_equal(
        found.plot("plane").axes[0].collections[0].get_offsets(),
        found.table[["input_value", "value"]],
    )
    page = found.save(tmp_path / "page.html").read_text()
    assert "&lt;b&gt;sign" in page
    assert "<b>sign" not in page
    with pytest.raises(rs.InputError, match="inputs="):
        rs.information(chain, "source").plot("plane")


def test_an_estimate_saves_its_infinite_end_and_says_at_least(rng, tmp_path):
    x = rng.normal(size=200)
    found = rs.mutual_information(x, x)
    (row,) = json.loads(found.save(tmp_path / "mi.json").read_text())["table"]
    assert (row["value"], row["high"], row["lower_bound"]) == (float(found), "inf", True)
    assert found.plot().axes[0].get_title().startswith("at least")
    assert "saturated" in repr(found)


def test_compare_gives_estimates_with_their_own_intervals(chain):
    found = rs.compare(chain, measures="mutual_information", intervals=True)
    values, high = found.matrix(), found.matrix(None, "high")
    assert values.loc["near", "far"] == values.loc["far", "near"]
    assert values.loc["near", "far"] == pytest.approx(channel(1 / 1.25), abs=0.06)
    assert high.loc["near", "far"] < high.loc["near", "near"] == math.inf
    assert found.table.note[0].startswith("At least")


@pytest.fixture
def table(tmp_path, rng):
    x, y, _ = cases.normal(rng, 800)
    frame = pd.DataFrame({"Body Mass": x[:, 0], "height": y[:, 0], "tall": y[:, 0] > 0})
    frame.to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


def test_mi_on_columns_agrees_with_the_library(cli, table, tmp_path):
    done = cli("mi", table, "-x", "body mass", "-y", "Height", "--bits", "-o", tmp_path / "out.csv")
    frame = pd.read_csv(table)
    expected = rs.mutual_information(frame["Body Mass"], frame.height, unit="bits")
    assert done.exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv").value[0] == pytest.approx(expected.value)
    assert f"{expected.value:.3f} bits" in done.stderr


def test_columns_default_to_all_others_and_take_globs(table):
    for x in ((), ["body*", "h*"]):
        found = rs.column_information(table, x, "tall", method="gaussian")
        assert found.meta["x_columns"] == ["body_mass", "height"]


def test_mi_on_a_store_prints_each_layer(cli, chain, tmp_path):
    done = cli("mi", chain.save(tmp_path / "store"), "--target", "source", "-x", "near,far")
    assert done.exit_code == 0
    assert [line.split()[0] for line in done.stdout.splitlines()[-2:]] == ["near", "far"]


@pytest.mark.parametrize(
    ("added", "words", "message"),
    [
        ("", ["-x", "hieght", "-y", "tall"], "Did you mean 'height'"),
        ("", [], "Name the columns"),
        ("", ["-y", "tall", "--noise", "1"], "is a table"),
        ("1.5,,True\n", ["-y", "tall"], "empty or NaN on 1 line: 802"),
        ("1.5,oops,True\n", ["-y", "tall"], "Line 802"),
    ],
)
def test_mi_names_a_users_mistake(cli, table, added, words, message):
    table.write_text(table.read_text() + added)
    done = cli("mi", table, *words)
    assert done.exit_code == 2
    assert message in done.stderr


def test_mi_never_writes_over_its_table(cli, table):
    before = table.read_text()
    assert cli("mi", table, "-y", "tall", "-o", table).exit_code == 2
    assert table.read_text() == before
