"""A partial information decomposition: a bar for each part."""

from matplotlib.figure import Figure

from repscope.analyses.pid.result import PARTS, Decomposition
from repscope.report.plots import drawing
from repscope.report.view import view


def bars(result: Decomposition) -> Figure:
    table = result.table.loc[list(PARTS)]
    a, b, target = map(drawing.label, result.names)
    page, (axes,) = drawing.panels(1, size=(5.6, 2.6))
    places = range(len(table))
    names = ["redundant", f"unique to {a}", f"unique to {b}", "synergistic"]
    title = f"information about {target} (bits)"
    drawn = axes.barh(places, table.bits, 0.6, color=drawing.COLOURS[:4])
    drawing.describe(drawn, {"part": names, title: table.bits, **table.filter(["low", "high"])})
    ends = table.get("high", table.bits)
    if "low" in table:
        axes.hlines(places, table.low, table.high, color="black", label="95% interval")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
    right = 1.15 * max(ends.max(), 0.01)
    for place, value, end in zip(places, table.bits, ends, strict=True):
        axes.text(end + right / 80, place, f"{value:.3f}", va="center")
    axes.set(yticks=places, yticklabels=names, xlim=(0, right), xlabel=title)
    axes.set_title(f"{result.mutual_information:.3f} bits in all", loc="left")
    axes.invert_yaxis()
    return page


view(Decomposition, plots={"parts": bars}, figures=lambda one: [("The four parts.", bars(one))])
