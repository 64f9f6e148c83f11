"""The detection error trade-off: both error rates, on normal-deviate axes."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from repscope.analyses.detection.eer import Det
from repscope.report.plots import drawing
from repscope.report.view import view

_PERCENTS = np.array([0.001, 0.01, 0.1, 1, 5, 10, 20, 40, 60, 80, 95])
_RATES = ["false_acceptance", "false_rejection"]
_CAPTION = "Both error rates at each threshold. A rate of 0 lies on the edge."


def draw_det(axes: Axes, curves: Mapping[str, Det]) -> None:
    """A rate of 0 or 1 has no place on these axes, so it is drawn along their edge."""
    rows = max(max(curve.meta["positives"], curve.meta["negatives"]) for curve in curves.values())
    least = min(0.5 / rows, 0.04)
    most = 0.65 if all(curve.eer < 0.4 for curve in curves.values()) else 0.97
    shades = drawing.COLOURS if len(curves) < 5 else drawing.ramp(len(curves))
    for (name, curve), shade in zip(curves.items(), shades, strict=False):
        x, y = ndtri(curve.table[_RATES].to_numpy().clip(least, 1 - least)).T
        drawing.line(axes, x, y, curve.table[[*_RATES, "threshold"]], color=shade, label=f" {name}")
        equal = ndtri(np.clip(curve.eer, least, most))
        point = {"curve": name, "equal error rate": curve.eer, "threshold": curve.threshold}
        drawing.line(axes, equal, equal, point, marker="o", color=shade)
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


view(Det, plots={"det": det}, figures=lambda result: [(_CAPTION, det(result))])
