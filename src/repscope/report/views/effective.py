"""Effective information: one map's bracket, and each layer's."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repscope.analyses.effective_information.result import (
    EffectiveInformation,
    LayerEffectiveInformation,
)
from repscope.core.errors import counted
from repscope.report import drawing
from repscope.report.phrases import figure, layer_phrase, layers_phrase, sentence
from repscope.report.view import View, shows

_BRACKET = (
    "Bounds on the true value that hold for any map, widened for Monte Carlo error at 99%. The "
    "value is only their midpoint."
)
_SCALE = (
    "It is set by sigma and L as much as by the map: doubling a map's outputs adds up to ln 2 nats "
    "for each. Compare values only at the same sigma and L."
)


def bracket(result: EffectiveInformation) -> Figure:
    shown = [result] if result.sampled is None else [result.sampled, result]
    page, (axes,) = drawing.panels(1, size=(5.6, 1.1 + 0.5 * len(shown)))
    for place, (found, colour) in enumerate(zip(shown, drawing.COLOURS, strict=False)):
        ends = [found.low, found.high]
        axes.plot(ends, [place] * 2, color=colour, alpha=0.35, linewidth=7, solid_capstyle="butt")
        axes.plot(found.value, place, "|" if _is_wide(found) else "o", color=colour, markersize=6)
    left, right = min(0, result.low), max(found.high for found in shown)
    pad = 0.04 * max(right - left, 0.1)
    axes.axvline(0, color=drawing.GREY, linewidth=0.6)
    axes.set_yticks(range(len(shown)), ["sampling", "Jacobian formula"][: len(shown)])
    axes.set(xlim=(left - pad, right + pad), ylim=(-0.7, len(shown) - 0.3))
    axes.set_title(f"By sampling: {_reading(shown[0])}")
    axes.set(xlabel=f"effective information ({result.unit})")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return page


def _is_wide(result: EffectiveInformation) -> bool:
    return "wide" in result.flags


def _reading(result: EffectiveInformation) -> str:
    if _is_wide(result):
        return f"between {result.low:.2f} and {result.high:.2f} {result.unit}"
    return f"{result.value:.3f} {result.unit} (bracket {result.low:.3f} to {result.high:.3f})"


@shows(EffectiveInformation)
class EffectiveInformationView(View[EffectiveInformation]):
    title = "Effective information"
    plots: ClassVar = {"interval": bracket}

    def findings(self) -> list[str]:
        result, meta = self.result, self.result.meta
        sigma = f"sigma = {meta['sigma']:g}" if isinstance(meta["sigma"], float) else "this noise"
        setting = f"With {counted(meta['dim'], 'input')} on [-{meta['L']:g}, {meta['L']:g}]"
        truth = result if result.sampled is None else result.sampled
        said = [f"{setting} and {sigma}, effective information is {_reading(truth)}, by sampling."]
        if result.sampled is not None:
            said.append(f"The Jacobian formula gives {result.value:z.3f} {result.unit}.")
        return said

    def tables(self) -> dict[str, pd.DataFrame]:
        """The notes follow in full, so their flags would only repeat them."""
        tables = [found.table for found in (self.result, self.result.sampled) if found is not None]
        columns = ["method", "value", "low", "high", "per_dimension", "unit"]
        return {self.heading: pd.concat(tables, ignore_index=True)[columns]}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "The value, with its bracket as a band where that is wide enough to see.", self.plot()

    def caveats(self) -> dict[str, str]:
        said = {
            "value": f"How much the noisy output tells about an input set at random. {_SCALE}",
            "low, high": _BRACKET,
            "per_dimension": "The value over the number of inputs, known as dEI.",
        }
        if self.result.sampled is not None:
            said["jacobian"] = (
                "An approximation for one-to-one maps with small noise. Its low and high show only "
                "the Monte Carlo error of the formula, and do not bound the true value."
            )
        return said


def total(result: LayerEffectiveInformation) -> Figure:
    return _by_layer(result, 1, f"effective information ({result.unit})")


def per_dimension(result: LayerEffectiveInformation) -> Figure:
    inputs = result.table.inputs.to_numpy(float, na_value=np.nan)
    return _by_layer(result, inputs, f"effective information per input ({result.unit})")


def _by_layer(result: LayerEffectiveInformation, over: np.ndarray | int, title: str) -> Figure:
    table, colour = result.table, drawing.COLOURS[0]
    value, low, high = (table[name].to_numpy(float) / over for name in ("value", "low", "high"))
    places = np.arange(len(table))
    wide = table.index.isin(_wide_layers(result))
    page, (axes,) = drawing.panels(1, size=(5.6, 3.4))
    axes.bar(places, high - low, 0.3, low, color=colour, alpha=0.35, label="bracket")
    # The midpoint of a wide bracket is no estimate to read off a plot.
    if (sure := ~wide & np.isfinite(value)).any():
        axes.plot(places[sure], value[sure], "o", color=colour, label="midpoint, where narrow")
    for place in places[np.isnan(value)]:
        axes.text(place, 0, "n/a", ha="center", va="bottom", color=drawing.GREY)
    drawing.layer_axis(axes, list(table.index))
    axes.set_axisbelow(True)
    axes.set(ylabel=title, ylim=(0, 1.08 * max(np.nanmax(high), 0.01)))
    axes.set_xlabel("layer, on its own" if result.intervene == "layer" else "model up to layer")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return page


def _wide_layers(result: LayerEffectiveInformation) -> list[str]:
    return [layer for layer, found in result.estimates.items() if _is_wide(found)]


@shows(LayerEffectiveInformation)
class LayerEffectiveInformationView(View[LayerEffectiveInformation]):
    title = "Effective information"
    plots: ClassVar = {"total": total, "per_dimension": per_dimension}

    @property
    def heading(self) -> str:
        result = self.result
        span = "each layer of" if result.intervene == "layer" else "the layers so far in"
        return f"{self.title} of {span} {result.meta['model']}, in {result.unit}"

    def findings(self) -> list[str]:
        result, meta = self.result, self.result.meta
        whose = "each layer's own" if result.intervene == "layer" else "the model's"
        said = [
            f"{whose} input was set at random on [-{meta['L']:g}, {meta['L']:g}], with noise of "
            f"sigma = {meta['sigma']:.6g} on the layer's output."
        ]
        table = result.table.dropna(subset="value")
        for word, layer in (("most", table.value.idxmax()), ("least", table.value.idxmin())):
            others, found = table.drop(layer), result.estimates[layer]
            apart = found.low > others.high if word == "most" else found.high < others.low
            if len(others) and apart.all():
                said.append(f"the {word} is at {layer_phrase(layer)}: {_reading(found)}.")
        if len(table) == 1:
            said.append(f"at {layer_phrase(layer)} it is {_reading(found)}.")
        elif len(said) == 1:
            said.append("the brackets overlap, so no layer is shown to have the most or the least.")
        if wide := _wide_layers(result):
            widest = figure((table.high - table.low).max())
            said.append(
                f"the bracket is wide at {layers_phrase(wide)}, by up to {widest} {result.unit}. "
                "More effort or a larger sigma narrows it."
            )
        if len(lost := result.table[result.table.value.isna()]):
            said.append(
                f"there is no value for {layers_phrase(list(lost.index))}. {lost.note.iloc[0]}"
            )
        return [sentence(finding) for finding in said]

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "Each layer's effective information.", self.plot("total")
        if self.result.intervene == "layer":
            yield "The same, over the layer's number of inputs.", self.plot("per_dimension")

    def caveats(self) -> dict[str, str]:
        meaning = {
            "layer": "What the layer alone can carry from inputs set at random, which may be far "
            "from those that data gives it. It is not what the model uses.",
            "model": "What the layer's output tells about a random input of the model. Noise is "
            "added at the measured layer only, so a layer that amplifies raises it.",
        }
        return {
            "value": f"{meaning[self.result.intervene]} {_SCALE}",
            "low, high": _BRACKET,
            "per_dimension": "The value over the number of inputs that were set, known as dEI.",
        }
