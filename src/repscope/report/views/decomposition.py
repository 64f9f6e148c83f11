"""A partial information decomposition: a bar for each part."""

from collections.abc import Iterator
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from repscope.analyses.pid.result import PARTS, Decomposition
from repscope.report import drawing
from repscope.report.view import View, shows

_METHODS = {"broja": "BROJA", "williams_beer": "Williams and Beer"}
# Less than this is printed as 0.000.
_VISIBLE = 5e-4


def bars(result: Decomposition) -> Figure:
    table = result.table.loc[list(PARTS)]
    a, b, target = map(drawing.label, result.names)
    page, (axes,) = drawing.panels(1, size=(5.6, 2.6))
    places = range(len(table))
    axes.barh(places, table.bits, 0.6, color=drawing.COLOURS[:4])
    ends = table.get("high", table.bits)
    if "low" in table:
        axes.hlines(places, table.low, table.high, color="black", label="95% interval")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
    right = 1.15 * max(ends.max(), 0.01)
    for place, value, end in zip(places, table.bits, ends, strict=True):
        axes.text(end + right / 80, place, f"{value:.3f}", va="center")
    axes.set_yticks(places, ["redundant", f"unique to {a}", f"unique to {b}", "synergistic"])
    axes.set(xlim=(0, right), xlabel=f"information about {target} (bits)")
    axes.set_title(f"{result.mutual_information:.3f} bits in all", loc="left")
    axes.invert_yaxis()
    return page


@shows(Decomposition)
class DecompositionView(View[Decomposition]):
    title = "Joint effects"
    plots: ClassVar = {"parts": bars}

    @property
    def heading(self) -> str:
        a, b, target = self.result.names
        return f"Joint effects of {a} and {b} on {target}, by {_METHODS[self.result.method]}"

    def findings(self) -> list[str]:
        table, (a, b, target) = self.result.table, self.result.names
        sampled = "low" in table
        shown = table[(table.bits >= _VISIBLE) & (table.get("low", table.bits) > 0)]
        if shown.empty:
            verb = "were not shown to tell anything" if sampled else "tell under 0.001 bits"
            return [f"Even together, {a} and {b} {verb} about {target}."]
        meanings = {
            "redundancy": "Redundant, told by either alone",
            "unique_a": f"Unique to {a}",
            "unique_b": f"Unique to {b}",
            "synergy": "Synergistic, told only by both",
        }
        said = [f"Together, {a} and {b} tell {_amount(table.loc['total'])} about {target}."]
        parts = shown.drop(index="total", errors="ignore").sort_values("bits", ascending=False)
        said += [f"{meanings[part]}: {_amount(row)}." for part, row in parts.iterrows()]
        if sampled and len(parts) < len(PARTS):
            said.append(f"No {'other ' * bool(len(parts))}part stands clear of sampling noise.")
        return said

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "The four parts.", self.plot()

    def caveats(self) -> dict[str, str]:
        said = {
            "redundancy": "By Williams and Beer, sources that tell equally much about each value "
            "of the target are redundant, even if they tell different things."
            if self.result.method == "williams_beer"
            else "It follows from each source's joint distribution with the target, so even "
            "independent sources can have some, as those of AND do.",
            "synergy": "What only the pair tells. Like every part, it describes association, and "
            "not cause.",
        }
        if self.result.intervals is not None:
            said["low, high"] = "A 95% interval for each part alone, if the rows are independent."
        return said


def _amount(row: pd.Series) -> str:
    interval = f" (95% interval {row.low:.3f} to {row.high:.3f})" if "low" in row else ""
    return f"{row.bits:.3f} bits{interval}"
