"""Deep InfoMax: the course of its training, and the evaluation of its encoder."""

import math

import pandas as pd

from repscope.core.errors import counted
from repscope.report.phrases import figure, layer_phrase
from repscope.report.view import view
from repscope.train.deep_infomax.evaluation import Evaluation
from repscope.train.deep_infomax.history import LossCurves

_MOST_ROWS = 20
_LOSS_CAVEATS = {
    "global, local": "The training objective, on the batches being fitted. It is no "
    "measurement of information: infonce cannot pass the log of the number of candidates, "
    "jsd is at most 0, and dv can overshoot. A higher value need not mean a better code.",
    "prior, discriminator": "The two sides of a game. At a draw, where the discriminator "
    "cannot tell codes from the prior, its loss is 1.39.",
    "loss": "The encoder's: gamma × prior − alpha × global − beta × local.",
}
CLASSIFIERS = {"linear": "linear classifier", "mlp": "200-neuron classifier"}
ESTIMATES = {
    "mine": "information about the input (MINE)",
    "ndm": "dependence among its coordinates (NDM)",
}
_EVALUATION_CAVEATS = {
    "linear, mlp": "Accuracy with a 95% interval. Even random weights keep much of an "
    "image, so compare with the untrained encoder. The encoder may have seen the test "
    "rows, without their labels, unless they were kept from its training too.",
    "mine": "A lower bound, in nats. The code is a function of the input, so the truth is "
    "usually infinite, and a saturated reading says nothing about which encoder is better.",
    "ndm": "A lower bound, in nats, on how far the code's coordinates are from "
    "independent. Low is not good in itself: noise scores 0.",
}


def loss_findings(result: LossCurves) -> list[str]:
    table, meta = result.table, result.meta
    if table.empty:
        return ["No step was taken, so the encoder is untrained."]
    said, over = [], f"Over {counted(len(table), 'epoch')} on {counted(meta['n'], 'sample')}"
    for term, values in table.filter(["global", "local"]).items():
        first, last = figure(values.iloc[0]), figure(values.iloc[-1])
        course = f"went from {first} to {last}" if len(table) > 1 else f"averaged {last}"
        said.append(f"{over}, the {term} term ({meta['objective']}) {course}.")
    return said


def loss_tables(result: LossCurves, heading: str) -> dict[str, pd.DataFrame]:
    if (every := math.ceil(len(result.table) / _MOST_ROWS)) <= 1:
        return {heading: result.table}
    return {f"{heading}, one epoch in {every}": result.table.iloc[::-every].iloc[::-1]}


def evaluation_findings(result: Evaluation) -> list[str]:
    said = []
    for measure, rows in result.table.dropna(subset="value").groupby("measure"):
        if measure in ESTIMATES:
            value = figure(rows.value.iloc[0])
            said.append(f"The code's {ESTIMATES[measure]} is at least {value} nats.")
        else:
            parts = ", ".join(f"{v:.1%} on {layer_phrase(n)}" for n, v in rows.value.items())
            chance = rows.chance.iloc[0]
            said.append(f"A {CLASSIFIERS[measure]} scores {parts}; chance is {chance:.1%}.")
    return said


def evaluation_tables(result: Evaluation, heading: str) -> dict[str, pd.DataFrame]:
    return {heading: result.table.set_index("measure", append=True)}


view(LossCurves, title="Deep InfoMax training", caveats=_LOSS_CAVEATS)
view(LossCurves, findings=loss_findings, tables=loss_tables)
view(Evaluation, title="Evaluation", caveats=_EVALUATION_CAVEATS)
view(Evaluation, findings=evaluation_findings, tables=evaluation_tables)
