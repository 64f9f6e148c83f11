"""Effective information: one map's bounds, and each layer's."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from repscope.analyses.effective_information.result import (
    EffectiveInformation,
    LayerEffectiveInformation,
)
from repscope.report.findings.effective_information import is_wide, reading, wide_layers
from repscope.report.interactive.tips import UNDEFINED, span
from repscope.report.plots import drawing
from repscope.report.view import view

_CAPTION = "The value, with its bounds as a band where that is wide enough to see."


def bounds(result: EffectiveInformation) -> Figure:
    shown = [result] if result.sampled is None else [result.sampled, result]
    page, (axes,) = drawing.panels(1, size=(5.6, 1.1 + 0.5 * len(shown)))
    title, methods = f"effective information ({result.unit})", ["sampling", "Jacobian formula"]
    for place, (found, colour) in enumerate(zip(shown, drawing.COLOURS, strict=False)):
        ends = [found.low, found.high]
        axes.plot(ends, [place] * 2, color=colour, alpha=0.35, linewidth=7, solid_capstyle="butt")
        told = {"method": methods[place], title: found.value, "interval": span(*ends)}
        marker = "|" if is_wide(found) else "o"
        drawing.line(axes, found.value, place, told, marker, color=colour, markersize=6)
    left, right = min(0, result.low), max(found.high for found in shown)
    pad = 0.04 * max(right - left, 0.1)
    axes.axvline(0, color=drawing.GREY, linewidth=0.6)
    axes.set_yticks(range(len(shown)), methods[: len(shown)])
    axes.set(xlim=(left - pad, right + pad), ylim=(-0.7, len(shown) - 0.3))
    axes.set(title=f"By sampling: {reading(shown[0])}", xlabel=title)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return page


def total(result: LayerEffectiveInformation) -> Figure:
    return _by_layer(result, 1, f"effective information ({result.unit})")


def per_input(result: LayerEffectiveInformation) -> Figure:
    inputs = result.table.inputs.to_numpy(float, na_value=np.nan)
    return _by_layer(result, inputs, f"effective information per input ({result.unit})")


def _by_layer(result: LayerEffectiveInformation, over: np.ndarray | int, title: str) -> Figure:
    table, colour, places = result.table, drawing.BLUE, np.arange(len(result.table))
    value, low, high = (table[name].to_numpy(float) / over for name in ("value", "low", "high"))
    page, (axes,) = drawing.panels(1, size=(5.6, 3.4))
    what = "layer, on its own" if result.intervene == "layer" else "model up to layer"
    bars = axes.bar(places, high - low, 0.3, low, color=colour, alpha=0.35, label="bounds")
    ranges = [span(*ends) or UNDEFINED for ends in zip(low, high, strict=True)]
    drawing.describe(bars, {what: table.index, title: ranges, "note": table.note})
    # The midpoint of wide bounds is no estimate to read off a plot.
    if (sure := ~table.index.isin(wide_layers(result)) & np.isfinite(value)).any():
        told = {what: table.index[sure], title: value[sure], "note": table.note[sure]}
        label = "midpoint, where narrow"
        drawing.line(axes, places[sure], value[sure], told, "o", color=colour, label=label)
    for place in places[np.isnan(value)]:
        axes.text(place, 0, "n/a", ha="center", va="bottom", color=drawing.GREY)
    top = 1.08 * max(np.nanmax(high), 0.01)
    drawing.layer_axis(axes, table.index, what, ylabel=title, ylim=(0, top))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return page


def figures(result: LayerEffectiveInformation) -> Iterator[tuple[str, Figure]]:
    yield "Each layer's effective information.", total(result)
    if result.intervene == "layer":
        yield "The same, over the layer's number of inputs.", per_input(result)


view(EffectiveInformation, plots={"interval": bounds}, figures=lambda ei: [(_CAPTION, bounds(ei))])
view(LayerEffectiveInformation, plots={"total": total, "per_dimension": per_input}, figures=figures)
