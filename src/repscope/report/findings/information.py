"""Information by layer: how much each holds, and where that is only a lower bound."""

from typing import Any

import numpy as np
import pandas as pd

from repscope.analyses.information.layers import Information
from repscope.report.phrases import figure, grouping_phrase, layers_phrase, sentence
from repscope.report.view import Track, heading_of, view
from repscope.stats import claims

_CAVEATS = {
    "value": "Information that is there to be read, not information that the model uses.",
    "lower_bound": "If true, the value means only 'at least this much'. A falling curve of "
    "lower bounds shows that the target gets harder to read, not that it is gone.",
    "input_value": "A layer without noise is a function of the input, so their true information "
    "is infinite, or all of a discrete input's. A fall then shows only what the estimator can "
    "see, and is no evidence of compression.",
    "p_value": "For each layer alone. It is not corrected for testing several.",
}


def has_inputs(result: Information) -> bool:
    return "input_value" in result.table


def lower_bounds(table: pd.DataFrame) -> np.ndarray:
    return table["lower_bound"].eq(True).to_numpy()


def columns_about(result: Information, prefix: str) -> pd.DataFrame:
    """The columns about the target, or about the input, without their prefix."""
    names = ("value", "low", "high", "lower_bound", "method", "p_value")
    own = result.table.filter([*(prefix + name for name in names), "note"])
    return own.rename(columns=lambda name: name.removeprefix(prefix))


def heading(result: Information) -> str:
    return heading_of(result, f"Information about {result.target}", "in") + f", in {result.unit}"


def findings(result: Information) -> list[str]:
    said = []
    table = result.table.dropna(subset="value")
    if len(table) and not table.low.any():
        said.append(f"no information about {result.target} was shown at any layer.")
    elif len(table):
        said += _extremes(result, table)
    if (bound := lower_bounds(table)).any():
        where = layers_phrase(list(table.index[bound]), result.table)
        rows = " ".join(filter(None, [f"{result.meta['n']:,} rows", grouping_phrase(result.meta)]))
        unranked = " Lower bounds do not say which layer holds most or least." * (len(table) > 1)
        said.append(
            f"at {where} the value is a lower bound: it shows what could be read out from {rows}, "
            f"and there may be more.{unranked}"
        )
    if len(lost := result.table[result.table.value.isna()]):
        said.append(f"there is no value for {layers_phrase(list(lost.index))}. {lost.note.iloc[0]}")
    return [sentence(finding) for finding in said]


def tracks(result: Information) -> list[Track]:
    title = f"Information about {result.target} ({result.unit})"
    return [Track(title, columns_about(result, ""), result.entropy)]


def caveats(result: Information) -> dict[str, str]:
    return {column: text for column, text in _CAVEATS.items() if column in result.table}


def _extremes(result: Information, table: pd.DataFrame) -> list[str]:
    bounded = lower_bounds(table).any()
    # A bound's interval is open above, so it would tie with every higher layer.
    rows = table[["value"]] if bounded else table

    def amount(layer: Any) -> str:
        where = layers_phrase(claims.tied_with(rows, layer, "value"), result.table)
        least = "at least " * bool(table.lower_bound[layer])
        return f"{least}{figure(table.value[layer])} {result.unit} at {where}"

    top, bottom = table.value.idxmax(), table.value.idxmin()
    whole = f", of the {figure(result.entropy)} that it has" if result.entropy else ""
    if bounded:
        return [f"the information about {result.target} is {amount(top)}{whole}."]
    if len(table) > 1 and bottom in claims.tied_with(rows, top, "value"):
        ends = f"{figure(table.value[bottom])} to {figure(table.value[top])} {result.unit}"
        most = f"the most information about {result.target}"
        return [f"no layer is shown to hold {most}: it runs from {ends}{whole}."]
    most = f"the most information found about {result.target} is {amount(top)}{whole}."
    return [most, f"the least is {amount(bottom)}."][: len(table)]


view(Information, title="Information", heading=heading)
view(Information, findings=findings, tracks=tracks, caveats=caveats)
