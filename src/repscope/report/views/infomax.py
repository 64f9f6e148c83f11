"""The loss curves of Deep InfoMax."""

import math
from collections.abc import Iterator
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repscope.core.errors import counted
from repscope.report import drawing
from repscope.report.phrases import figure
from repscope.report.view import View, shows
from repscope.train.deep_infomax.history import LossCurves

_TITLES = {
    "global": "global term (higher is better)",
    "local": "local term (higher is better)",
    "prior": "encoder's loss against the prior",
    "discriminator": "discriminator's loss",
}
_DRAW = 2 * math.log(2)
_MOST_POINTS = 2000
_MOST_ROWS = 20


def curves(result: LossCurves) -> Figure:
    terms = [term for term in _TITLES if term in result.steps]
    page, panels = drawing.panels(len(terms), across=2 if len(terms) == 4 else 3)
    steps = result.steps.iloc[:: len(result.steps) // _MOST_POINTS + 1]
    for axes, term in zip(panels, terms, strict=True):
        progress = steps.index / result.meta["steps_per_epoch"]
        (each,) = axes.plot(progress, steps[term], color=drawing.GREY, lw=0.7, label="step")
        drawing.describe(each, {"step": steps.index, term: steps[term]})
        epochs, marker = result.table, "o" if len(result.table) <= 30 else None
        (means,) = axes.plot(epochs.index - 0.5, epochs[term], marker=marker, label="epoch mean")
        drawing.describe(means, {"epoch": epochs.index, term: epochs[term]})
        if term == "discriminator":
            axes.axhline(_DRAW, color=drawing.COLOURS[1], linestyle=":", label="a draw")
        axes.set(title=_TITLES[term], xlabel="epochs")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    page.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return page


@shows(LossCurves)
class LossCurvesView(View[LossCurves]):
    title = "Deep InfoMax training"
    plots: ClassVar = {"curves": curves}

    def findings(self) -> list[str]:
        table, meta = self.result.table, self.result.meta
        if table.empty:
            return ["No step was taken, so the encoder is untrained."]
        said = []
        for term in (term for term in ("global", "local") if term in table):
            first, last = table[term].iloc[0], table[term].iloc[-1]
            course = f"went from {figure(first)} to" if len(table) > 1 else "averaged"
            said.append(
                f"Over {counted(len(table), 'epoch')} on {counted(meta['n'], 'sample')}, the "
                f"{term} term ({meta['objective']}) {course} {figure(last)}."
            )
        return said

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.result.table
        every = math.ceil(len(table) / _MOST_ROWS)
        if every <= 1:
            return {self.heading: table}
        return {f"{self.heading}, one epoch in {every}": table.iloc[::-every].iloc[::-1]}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "Each term of the objective, on the training batches.", self.plot()

    def caveats(self) -> dict[str, str]:
        return {
            "global, local": "The training objective, on the batches being fitted. It is no "
            "measurement of information: infonce cannot pass the log of the number of candidates, "
            "jsd is at most 0, and dv can overshoot. A higher value need not mean a better code.",
            "prior, discriminator": "The two sides of a game. At a draw, where the discriminator "
            "cannot tell codes from the prior, its loss is 1.39.",
            "loss": "The encoder's: gamma × prior − alpha × global − beta × local.",
        }
