"""The detection error trade-off: both error rates, on normal-deviate axes."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from repscope.analyses.detection.eer import Det
from repscope.report import drawing
from repscope.report.view import View, shows

_PERCENTS = np.array([0.001, 0.01, 0.1, 1, 5, 10, 20, 40, 60, 80, 95])
_RATES = ["false_acceptance", "false_rejection"]


def draw_det(axes: Axes, curves: Mapping[str, Det]) -> None:
    """A rate of 0 or 1 has no place on these axes, so it is drawn along their edge."""
    rows = max(max(curve.meta["positives"], curve.meta["negatives"]) for curve in curves.values())
    least = min(0.5 / rows, 0.04)
    most = 0.65 if all(curve.eer < 0.4 for curve in curves.values()) else 0.97
    shades = drawing.COLOURS if len(curves) < 5 else drawing.ramp(len(curves))
    for (name, curve), shade in zip(curves.items(), shades, strict=False):
        rates = curve.table[_RATES].to_numpy()
        (line,) = axes.plot(*ndtri(rates.clip(least, 1 - least)).T, color=shade, label=f" {name}")
        drawing.describe(line, curve.table[[*_RATES, "threshold"]])
        (dot,) = axes.plot(*2 * [ndtri(np.clip(curve.eer, least, most))], marker="o", color=shade)
        point = {"equal error rate": curve.eer, "threshold": curve.threshold}
        drawing.describe(dot, {"curve": name} | point)
    ends = ndtri(least) - 0.08, ndtri(most)
    axes.plot(ends, ends, color=drawing.GREY, linestyle=":", linewidth=0.8)
    ticks = _PERCENTS[(100 * least <= _PERCENTS) & (100 * most >= _PERCENTS)]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(ticks / 100), [f"{tick:g}" for tick in ticks])
    axes.set(xlim=ends, ylim=ends, xlabel="false acceptance (%)", ylabel="false rejection (%)")
    axes.set_box_aspect(1)
    axes.grid(color="#e6e6e6", linewidth=0.6)


def det(result: Det) -> Figure:
    page, (axes,) = drawing.panels(1, size=(4.2, 4.2))
    draw_det(axes, {"": result})
    axes.set_title(f"Equal error rate {result.eer:.2%}")
    return page


@shows(Det)
class DetView(View[Det]):
    title = "Detection errors"
    plots: ClassVar = {"det": det}

    def findings(self) -> list[str]:
        meta = self.result.meta
        return [
            f"The equal error rate is {self.result.eer:.2%}, on {meta['positives']:,} positives "
            f"and {meta['negatives']:,} negatives."
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.result.table
        return {"At the equal error rate": table[table.threshold == self.result.threshold]}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "Both error rates at each threshold. A rate of 0 lies on the edge.", self.plot()

    def caveats(self) -> dict[str, str]:
        return {
            "equal error rate": "Its threshold is chosen on these very scores. A threshold fixed "
            "beforehand, as a deployed detector's is, will make more errors."
        }
