"""A partial information decomposition: what two sources tell alone and together."""

import pandas as pd

from repscope.analyses.pid.result import PARTS, Decomposition
from repscope.report.view import view
from repscope.stats import claims

_METHODS = {"broja": "BROJA", "williams_beer": "Williams and Beer"}
# Less than this is printed as 0.000.
_VISIBLE = 5e-4


def heading(result: Decomposition) -> str:
    a, b, target = result.names
    return f"Joint effects of {a} and {b} on {target}, by {_METHODS[result.method]}"


def findings(result: Decomposition) -> list[str]:
    table, (a, b, target) = result.table, result.names
    sampled = "low" in table
    shown = table[(table.bits >= _VISIBLE) & claims.beats(table.get("low", table.bits), 0)]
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


def caveats(result: Decomposition) -> dict[str, str]:
    said = {
        "redundancy": "By Williams and Beer, sources that tell equally much about each value "
        "of the target are redundant, even if they tell different things."
        if result.method == "williams_beer"
        else "It follows from each source's joint distribution with the target, so even "
        "independent sources can have some, as those of AND do.",
        "synergy": "What only the pair tells. Like every part, it describes association, and "
        "not cause.",
    }
    if result.intervals is not None:
        said["low, high"] = "A 95% interval for each part alone, if the rows are independent."
    return said


def _amount(row: pd.Series) -> str:
    interval = f" (95% interval {row.low:.3f} to {row.high:.3f})" if "low" in row else ""
    return f"{row.bits:.3f} bits{interval}"


view(Decomposition, title="Joint effects", heading=heading, findings=findings, caveats=caveats)
