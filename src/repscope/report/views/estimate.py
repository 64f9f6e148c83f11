"""One estimate: its interval as a line, and what it means in a sentence."""

import math
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from repscope.core.estimate import Estimate
from repscope.report import drawing
from repscope.report.phrases import sentence
from repscope.report.view import View, shows


def interval(result: Estimate) -> Figure:
    page, (axes,) = drawing.panels(1, size=(5.6, 1.6))
    finite = [end for end in (result.low, result.value, result.high) if math.isfinite(end)]
    left, right = min(0, *finite), max(0, *finite)
    span = right - left or 1
    edge = right + span * (0.1 if math.isfinite(result.high) else 0.5)
    colour = drawing.COLOURS[0]
    axes.plot([result.low, min(result.high, edge)], [0, 0], color=colour, alpha=0.35, linewidth=6)
    if math.isinf(result.high):
        axes.text(edge, 0.3, "no upper limit", ha="right", color=drawing.GREY)
    axes.plot(result.value, 0, ">" if result.lower_bound else "o", color=colour, markersize=8)
    axes.set(xlim=(left - span * 0.03, edge), ylim=(-1, 1), yticks=[])
    axes.set(title=_reading(result), xlabel=f"{result.quantity} ({result.unit})")
    axes.spines["left"].set_visible(False)
    return page


def _reading(result: Estimate) -> str:
    value = f"{result.value:z.3f} {result.unit}"
    if result.lower_bound:
        most = f", and at most {result.high:z.3f}" if math.isfinite(result.high) else ""
        return f"at least {value}{most}"
    if result.low == result.high:
        return value
    return f"{value} (95% interval {result.low:z.3f} to {result.high:z.3f})"


@shows(Estimate)
class EstimateView(View[Estimate]):
    title = "Estimate"
    plots: ClassVar = {"interval": interval}

    @property
    def heading(self) -> str:
        return super().heading.replace(self.title, sentence(self.result.quantity), 1)

    def findings(self) -> list[str]:
        result = self.result
        said = [f"{sentence(result.quantity)} is {_reading(result)}, by {result.method}."]
        if result.p_value is not None:
            said.append(f"A permutation test of independence gives p = {result.p_value:.2g}.")
        return said

    def tables(self) -> dict[str, pd.DataFrame]:
        """The notes follow in full, so their flags would only repeat them."""
        return {self.heading: self.result.table.drop(columns="note")}

    def caveats(self) -> dict[str, str]:
        return {
            "low, high": "Where the truth is believed to lie. A sample can prove that dependence "
            "is there, and never that there is no more, so high is less sure than low.",
            "lower_bound": "If true, the value means only 'at least this much'. Two lower bounds "
            "do not say which truth is larger.",
        }
