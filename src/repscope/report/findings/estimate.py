"""One estimate, in a sentence."""

import math

import pandas as pd

from repscope.core.estimate import Estimate
from repscope.report.phrases import sentence
from repscope.report.view import heading_of, view

_CAVEATS = {
    "low, high": "Where the truth is believed to lie. A sample can prove that dependence "
    "is there, and never that there is no more, so high is less sure than low.",
    "lower_bound": "If true, the value means only 'at least this much'. Two lower bounds "
    "do not say which truth is larger.",
}


def reading(result: Estimate) -> str:
    value = f"{result.value:z.3f} {result.unit}"
    if result.lower_bound:
        most = f", and at most {result.high:z.3f}" if math.isfinite(result.high) else ""
        return f"at least {value}{most}"
    if result.low == result.high:
        return value
    return f"{value} (95% interval {result.low:z.3f} to {result.high:z.3f})"


def findings(result: Estimate) -> list[str]:
    said = [f"{sentence(result.quantity)} is {reading(result)}, by {result.method}."]
    if result.p_value is not None:
        said.append(f"A permutation test of independence gives p = {result.p_value:.2g}.")
    return said


def tables(result: Estimate, heading: str) -> dict[str, pd.DataFrame]:
    """The notes follow in full, so their flags would only repeat them."""
    return {heading: result.table.drop(columns="note")}


view(Estimate, title="Estimate", heading=lambda one: heading_of(one, sentence(one.quantity)))
view(Estimate, findings=findings, tables=tables, caveats=_CAVEATS)
