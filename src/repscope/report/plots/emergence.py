"""Causal emergence: effective information and prediction against the dimension."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.core.errors import counted
from repscope.report.interactive.tips import describe
from repscope.report.plots import drawing
from repscope.report.view import view
from repscope.train.emergence.result import Emergence

_TITLES = {
    "dei": "EI for each dimension (nats)",
    "ei": "total EI (nats)",
    "prediction_error": "held-out prediction error (RMSE)",
}
_BLUE, _RED = drawing.COLOURS[:2]


def sweep(result: Emergence) -> Figure:
    page, panels = drawing.panels(len(_TITLES), size=(3.2, 3.0))
    table = result.table.dropna(subset="dei")
    places, names = np.arange(len(table)), _dimensions(result)
    for axes, (column, title) in zip(panels, _TITLES.items(), strict=True):
        values = table[column].to_numpy()
        axes.axhline(values[-1], color=drawing.GREY, linestyle="--", linewidth=0.8)
        axes.plot(places, values, color=_BLUE, linewidth=1)
        at, seeds = table.index.get_indexer(result.runs.dim), result.runs[column]
        told = {"dimension": names[at], title: seeds}
        drawing.line(axes, at + 0.12, seeds, told, ".", color=drawing.GREY, ms=3, label="one seed")
        for label, shown, face, edge in _kinds(result):
            told = {"dimension": names[shown], title: values[shown]}
            style: dict[str, Any] = {"color": edge, "mfc": face, "ms": 6, "label": label}
            drawing.line(axes, places[shown], values[shown], told, "o", **style)
        top = max(result.runs[column].max(), 0 if column == "prediction_error" else 0.1)
        axes.set(title=title, ylim=(-0.04 * top, 1.1 * top or 1))
        _dimension_axis(axes, result)
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return page


def gain(result: Emergence) -> Figure:
    page, (axes,) = drawing.panels(1, size=(4.6, 3.2))
    values = result.table.gain.dropna().to_numpy()
    title = "gain in dEI over the micro scale (nats)"
    for label, shown, face, edge in _kinds(result):
        bars = axes.bar(np.flatnonzero(shown), values[shown], 0.6, fc=face, ec=edge, label=label)
        describe(bars, {"dimension": _dimensions(result)[shown], title: values[shown]})
    axes.axhline(0, color=drawing.GREY, linewidth=0.8)
    axes.set_ylabel(title)
    axes.set_ylim(min(1.1 * values.min(), -0.01), max(1.1 * values.max(), 0.1))
    _dimension_axis(axes, result)
    page.legend(loc="outside lower center", ncols=3)
    return page


def _kinds(result: Emergence) -> list[tuple[str, np.ndarray, str, str]]:
    """A label, its rows, and its colours of face and edge, for each kind of row that there is."""
    table = result.table.dropna(subset="dei")
    admitted, best = table.admitted.to_numpy(bool), np.asarray(table.index == result.best_dim)
    kinds = [
        ("emerges", best, _RED, _RED),
        ("loses no prediction", admitted & ~best, _BLUE, _BLUE),
        ("not admitted", ~admitted, "white", _BLUE),
    ]
    return [kind for kind in kinds if kind[1].any()]


def _dimensions(result: Emergence) -> np.ndarray:
    *macro, micro = result.table.dei.dropna().index
    return np.array([*map(str, macro), f"{micro} micro"])


def _dimension_axis(axes: Axes, result: Emergence) -> None:
    names = [name.replace(" ", "\n") for name in _dimensions(result)]
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel="dimension", xlim=(-0.5, len(names) - 0.5))


def figures(result: Emergence) -> Iterator[tuple[str, Figure]]:
    meta = result.meta
    caption = (
        f"Means over {counted(meta['repeats'], 'seed')}, from {meta['n']:,} pairs, with "
        f"{meta['held_out']} held out. The dashed line is the micro scale."
    )
    yield caption, sweep(result)


view(Emergence, plots={"sweep": sweep, "gain": gain}, figures=figures)
