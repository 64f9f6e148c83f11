"""The evaluation of an encoder: its classifiers' accuracies, and MINE and NDM for its code."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repscope.report import drawing
from repscope.report.phrases import figure, layer_phrase
from repscope.report.view import View, shows
from repscope.train.deep_infomax.evaluation import Evaluation

_CLASSIFIERS = {"linear": "linear classifier", "mlp": "200-unit classifier"}
_ESTIMATES = {
    "mine": "information about the input (MINE)",
    "ndm": "dependence among its coordinates (NDM)",
}


def scores(result: Evaluation) -> Figure:
    table, layers = result.table, result.meta["layers"]
    classified, estimated = (table[table.measure.isin(k)] for k in (_CLASSIFIERS, _ESTIMATES))
    page, panels = drawing.panels(bool(len(classified)) + bool(len(estimated)), size=(4, 3))
    if len(classified):
        axes = panels[0]
        for index, (measure, rows) in enumerate(classified.groupby("measure")):
            reach = np.abs([rows.value - rows.low, rows.high - rows.value])
            places = np.arange(len(layers)) + 0.06 * index
            bars = axes.errorbar(places, rows.value, reach, marker="o", label=_CLASSIFIERS[measure])
            told = rows[["value", "low", "high", "chance", "note"]].reset_index()
            drawing.describe(bars.lines[0], told.rename(columns={"value": "accuracy"}))
        axes.axhline(classified.chance.iloc[0], color=drawing.GREY, linestyle=":", label="chance")
        drawing.layer_axis(axes, layers)
        axes.set(ylim=(0, 1.03), title="held-out accuracy")
        axes.legend()
    if len(estimated):
        axes = panels[-1]
        columns = axes.bar(estimated.measure.str.upper(), estimated.value.fillna(0), width=0.5)
        words = ["undefined" if np.isnan(v) else f"≥ {figure(v)}" for v in estimated.value]
        axes.bar_label(columns, words)
        about = {"estimate": estimated.measure.map(_ESTIMATES), "nats, at least": estimated.value}
        drawing.describe(columns, about | {"note": estimated.note})
        axes.margins(y=0.1)
        axes.set(ylabel="nats", title=drawing.label(layer_phrase(result.meta["code"]), 36))
    return page


@shows(Evaluation)
class EvaluationView(View[Evaluation]):
    title = "Evaluation"
    plots: ClassVar = {"scores": scores}

    def findings(self) -> list[str]:
        said = []
        for measure, rows in self.result.table.dropna(subset="value").groupby("measure"):
            if measure in _ESTIMATES:
                value = figure(rows.value.iloc[0])
                said.append(f"The code's {_ESTIMATES[measure]} is at least {value} nats.")
            else:
                parts = ", ".join(f"{v:.1%} on {layer_phrase(n)}" for n, v in rows.value.items())
                chance = rows.chance.iloc[0]
                said.append(f"A {_CLASSIFIERS[measure]} scores {parts}; chance is {chance:.1%}.")
        return said

    def tables(self) -> dict[str, pd.DataFrame]:
        return {self.heading: self.result.table.set_index("measure", append=True)}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "The frozen encoder, judged on rows that the judges were not fitted to.", self.plot()

    def caveats(self) -> dict[str, str]:
        return {
            "linear, mlp": "Accuracy with a 95% interval. Even random weights keep much of an "
            "image, so compare with the untrained encoder. The encoder may have seen the test "
            "rows, without their labels, unless they were kept from its training too.",
            "mine": "A lower bound, in nats. The code is a function of the input, so the truth is "
            "usually infinite, and a saturated reading says nothing about which encoder is better.",
            "ndm": "A lower bound, in nats, on how far the code's coordinates are from "
            "independent. Low is not good in itself: noise scores 0.",
        }
