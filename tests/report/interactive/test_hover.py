"""What any plot gets on hover, with no help from its view."""

import base64
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import repscope as rs
from repscope.report import drawing
from repscope.report.interactive.embedding import embed
from repscope.report.interactive.theme import Stylesheet
from repscope.report.view import view_of


@pytest.fixture
def axes():
    with drawing.house_style():
        yield drawing.panels(1, size=(4, 3))[1][0]


def tips(figure, notes=None):
    """For each series, what each of its points says."""
    said = []
    for piece in embed(figure, Stylesheet(), notes or {})["panels"]:
        for target in json.loads(gzip.decompress(base64.b64decode(piece["tips"]))):
            grid = "xs" in target
            count = (len(target["xs"]) - 1) * (len(target["ys"]) - 1) if grid else len(target["x"])
            rows = pd.DataFrame(dict(target["rows"]), index=range(count)).to_dict("records")
            said.append([{name: text for name, text in row.items() if text} for row in rows])
    return said


def test_a_curve_over_layers_has_full_names_its_band_chance_and_reasons(axes):
    layers = [f"a.very.long.prefix.block.{i}" for i in range(3)]
    axes.plot([0.123456789, np.nan, 0.7], "o-")
    axes.fill_between(range(3), [0.1, np.nan, 0.6], [0.2, np.nan, 0.9])
    axes.axhline(0.25, label="chance")
    axes.set_ylabel("score")
    drawing.layer_axis(axes, layers)
    (first, _), (gap,) = tips(axes.figure, {layers[1]: "it is constant"})
    common = {"chance": "0.25"}
    assert first == {"layer": layers[0], "score": "0.123457", "interval": "0.1 to 0.2"} | common
    assert gap == {"layer": layers[1], "score": "undefined", "note": "it is constant"} | common


def test_each_series_gets_its_own_error_bars_and_the_name_of_its_tick(axes):
    for shift, reach in ((0, 0.1), (0.1, 0.2)):
        axes.errorbar(np.arange(2) + shift, [1, 2], reach, fmt="o-", capsize=2, label=f"by {reach}")
    axes.set_xticks([0, 1], ["4", "16"])
    axes.set(xlabel="width", ylabel="loss")
    assert [series[1] for series in tips(axes.figure)] == [
        {"width": "16", "loss": "2", "interval": "1.9 to 2.1"},
        {"width": "16", "loss": "2", "interval": "1.8 to 2.2"},
    ]


def test_a_control_in_the_same_colour_does_not_borrow_the_interval(axes):
    axes.plot([0.5, 0.6], "o-", color="red", label="swap")
    axes.vlines([0, 1], [0, 0.5], [0.6, 0.7], color="red")
    axes.plot([0.1, 0.1], "x:", color="red", label="random swap")
    assert [series[0].get("interval") for series in tips(axes.figure)] == ["0 to 0.6", None]


def test_a_stacked_bar_gives_its_length_and_a_floating_one_its_range(axes):
    axes.barh(["micro", "macro"], [1, 2])
    axes.barh(["micro", "macro"], [0.5, 0.25], left=[1, 2])
    axes.barh(["micro", "macro"], [1, 1], left=[5, 6])
    axes.hlines(["micro", "macro"], [0.9, 1.5], [1.1, 2.5], label="95% interval")
    axes.set(xlabel="bits", ylabel="scale")
    assert [series[1] for series in tips(axes.figure)] == [
        {"scale": "macro", "bits": "2", "95% interval": "1.5 to 2.5"},
        {"scale": "macro", "bits": "0.25"},
        {"scale": "macro", "bits": "6 to 7"},
    ]


def test_a_histogram_gives_each_bins_ends(axes):
    axes.hist([0.5, 1.5, 1.6], bins=[0, 1, 2], hatch="//")
    axes.set(xlabel="norm", ylabel="rows")
    assert tips(axes.figure)[0][1] == {"norm": "1 to 2", "rows": "2"}


@pytest.mark.parametrize("kind", ["grid", "image"])
def test_a_heatmap_gives_each_cell(axes, kind):
    values = [[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]]
    if kind == "grid":
        drawing.draw_grid(axes, pd.DataFrame(values), (0, 1), "flow")
    else:
        axes.figure.colorbar(axes.imshow(values), label="flow")
    drawing.layer_ticks(axes, ["x", "y", "z"], "x")
    drawing.layer_ticks(axes, ["a", "b"], "y")
    (cells,) = tips(axes.figure)
    assert cells[2] == {"row": "a", "column": "z", "flow": "0.3"}
    assert cells[4] == {"row": "b", "column": "y", "flow": "undefined"}


def test_a_line_that_only_joins_marked_points_adds_nothing(axes):
    axes.plot([1, 2, 3])
    axes.scatter([0, 1, 2], [1, 2, 3], label="runs")
    axes.plot([0, 2], [0, 2], ":")
    assert list(map(len, tips(axes.figure))) == [3]


def test_an_interval_with_no_upper_limit_is_not_ended_at_the_plots_edge():
    found = rs.Estimate(quantity="q", value=2, low=1.5, high=np.inf, method="m", lower_bound=True)
    assert tips(found.plot())[0][0]["interval"] == "1.5 to ∞"


def test_a_det_curve_gives_rates_and_not_its_axes_deviates():
    curve, (point,) = tips(rs.det([0.3, 0.6, 0.9], [0.1, 0.5]).plot())
    assert ("0.5", "0.333333") in [(t["false_acceptance"], t["false_rejection"]) for t in curve]
    assert point["equal error rate"] == "0.416667"  # 5/12


def test_a_join_of_the_dendrogram_names_its_models(rng):
    base = rng.normal(size=(30, 3))
    noises = {"a": 0, "far": 3, "b": 0.1}
    found = rs.compare_models({n: base + s * rng.normal(size=(30, 3)) for n, s in noises.items()})
    (first,), (second,) = tips(view_of(found).plot("dendrogram"))
    assert (first["joins"], first["with"], second["with"]) == ("'a'", "'b'", "'a', 'b'")
    assert float(first["average distance"]) == pytest.approx(found.matrix().a.b, rel=1e-5)
