import csv
import json

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import repscope as rs

HOSTILE = ["<script>document.title='ran'</script>", r"$\nonsense$", "=1+1", "[red]_x\x1b[2J"]


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    layers = {name: rng.normal(size=(40, 4)) for name in HOSTILE} | {"flat": np.ones((40, 2))}
    acts = rs.Activations(
        layers, {"_$x$": HOSTILE * 10}, meta={"model": "<img src=x onerror=alert(1)>"}
    )
    return rs.geometry(acts), rs.compare(acts, permutations=9, intervals=True)


def drifting(rng, noise):
    a = {f"hidden_states.{i}": rng.normal(size=(200, 5)) for i in range(len(noise))}
    return a, {
        name: x + s * rng.normal(size=x.shape)
        for (name, x), s in zip(a.items(), noise, strict=True)
    }


@pytest.mark.parametrize(
    ("noise", "finding"),
    [
        ([0, 0.1, 0.2, 0.3, 1, 3], "The models diverge at layer 4"),
        ([0, 0.1, 0.2], "stay alike at every layer"),
        ([2, 2], "differ at every layer"),
        ([2, 0.1], "start apart, then converge"),
        ([0, 2, 0.1], "They converge again"),
    ],
)
def test_findings_follow_the_numbers(rng, noise, finding):
    assert finding in rs.Report([rs.compare(*drifting(rng, noise))]).findings[0]


def test_a_score_inflated_by_chance_is_not_called_alike(rng):
    a, b = ([rng.normal(size=(30, 900)) for _ in range(2)] for _ in range(2))
    findings = " ".join(rs.Report([rs.compare(a, b, "cka")]).findings)
    assert "stay alike" not in findings
    assert "Unrelated layers would score" in findings


def test_plots_draw_users_text_as_it_is_and_leave_settings_alone(results, tmp_path):
    before = dict(matplotlib.rcParams)
    for figure in (results[1].plot(), results[0].plot("pca"), results[0].plot("spectra")):
        figure.savefig(tmp_path / "plot.svg")  # as mathematics, the name would not parse
        assert HOSTILE[1] in [text.get_text() for text in figure.findobj(Text)]
    assert dict(matplotlib.rcParams) == before


def test_options_choose_the_plot_or_are_refused(results):
    assert "PC1" in results[0].plot(color="_$x$").axes[0].get_xlabel()
    assert results[1].plot("cka").axes[0].child_axes[0].get_ylabel() == "CKA"
    with pytest.raises(rs.InputError, match="Did you mean 'color'"):
        results[0].plot("pca", colour="_$x$")


def test_long_layer_names_keep_what_tells_them_apart(rng):
    layers = {
        f"vision_model.encoder.layers.{i}.self_attn.out_proj": rng.normal(size=(9, 2))
        for i in (3, 7)
    }
    assert [tick.get_text() for tick in rs.compare(layers).plot().axes[0].get_xticklabels()] == [
        "3",
        "7",
    ]


def test_a_headline_counts_the_layers_that_it_leaves_out(rng):
    a, b = drifting(rng, [0, 0, 0])
    b["hidden_states.2"] = np.ones((200, 5))
    assert rs.Report([rs.compare(a, b)]).findings[0].startswith("Leaving out 1 layer")


def test_the_heatmap_has_a_on_its_rows(rng):
    result = rs.compare([rng.normal(size=(9, 2))] * 2, [rng.normal(size=(9, 2)) for _ in range(3)])
    assert np.array_equal(result.plot().axes[0].collections[0].get_array(), result.matrix())


def test_a_spreadsheet_sees_text_and_numbers(results, tmp_path):
    path = results[1].save(tmp_path / "table.csv")
    cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
    assert "'=1+1" in cells
    assert "=1+1" not in cells
    assert pd.read_csv(path).value.tolist() == pytest.approx(
        results[1].table.value.tolist(), nan_ok=True
    )


def test_the_terminal_and_the_notebook_get_text(results):
    for result in results:
        assert "\x1b" not in repr(result)
        assert "[red]_x" in repr(result)
        assert "<script" not in result._repr_html_()
    assert rs.Report(results)._repr_html_().count("How this was made") == 2


def test_json_is_strict_and_says_how_it_was_made(results, tmp_path):
    text = results[0].save(tmp_path / "a.JSON").read_text()
    saved = json.loads(text, parse_constant=pytest.fail)
    assert {
        "model",
        "row_unit",
        "n",
        "pooling",
        "centring",
        "spectrum",
        "seed",
        "version",
    } <= saved["meta"].keys()
    assert (saved["table"][-1]["layer"], saved["table"][-1]["effective_rank"]) == ("flat", None)


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_the_extension_picks_the_format(results, tmp_path, suffix, start):
    assert results[1].save(tmp_path / f"new/a.{suffix}").read_bytes().startswith(start)


def test_a_result_never_replaces_its_input(tmp_path, rng):
    np.savetxt(tmp_path / "x.csv", rng.normal(size=(9, 2)), delimiter=",")
    store = rs.load(tmp_path / "x.csv").save(tmp_path / "store")
    for source, target in ((tmp_path / "x.csv",) * 2, (store, store / "manifest.json")):
        with pytest.raises(rs.InputError, match=r"part of (the input|a store)"):
            rs.geometry(source).save(target)
    with pytest.raises(rs.InputError, match=r"\.html"):
        rs.geometry(store).save(tmp_path / "a.docx")


def test_a_report_on_nothing_but_constant_layers():
    flat = np.ones((5, 2))
    assert "undefined" in rs.Report([rs.geometry(flat), rs.compare(flat, flat)]).html()
