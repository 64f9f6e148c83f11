"""Causal emergence: whether a smaller state predicts as well, with more EI."""

import pandas as pd

from repscope.core.errors import counted
from repscope.report.phrases import figure
from repscope.report.view import heading_of, view
from repscope.train.emergence.result import Emergence
from repscope.train.emergence.selection import LOSES, UNSURE

_TITLE = "Causal emergence"
_CAVEATS = {
    "dei, gain": "EI divided by the dimension, and how far that is above the micro "
    "scale's. It rises whenever the worst coordinates are dropped, so alone it shows "
    "nothing. dei_low and dei_high span the bounds of all seeds.",
    "ei": "Of the learnt dynamics, for a standardised state set uniformly within ±√3, with "
    "Gaussian noise of size sigma. The model was fitted to observations, so this is causal "
    "only if no unobserved variable drives both states.",
    "prediction_error, sigma": "Held-out RMSE: of the next micro state on the data's "
    "scale, and of the next macro state in standard deviations.",
    "kept, admitted": "The share of the best model's explained variance, with every "
    "direction of the state weighted alike; and whether the loss is shown to be small.",
}


def tables(result: Emergence, heading: str) -> dict[str, pd.DataFrame]:
    answer = f"the best dimension is {result.best_dim}" if result.best_dim else "none found"
    return {f"{heading}: {answer}": result.table}


def findings(result: Emergence) -> list[str]:
    if result.best_dim is None:
        return [f"No causal emergence was found. {_why_not(result.table, result.micro_dim)}"]
    table = result.table
    micro, best = table.loc[result.micro_dim], table.loc[result.best_dim]
    said = [
        f"A macro state of {counted(result.best_dim, 'dimension')} emerges from the "
        f"{result.micro_dim} of the micro state. Its EI for each dimension is "
        f"{figure(best.dei)} nats against {figure(micro.dei)}, a gain of {figure(best.gain)}.",
        f"It keeps {best.kept:.0%} of what could be predicted: its held-out error is "
        f"{best.prediction_error:#.3g} against {micro.prediction_error:#.3g}, and total EI is "
        f"{figure(best.ei)} nats against {figure(micro.ei)}.",
    ]
    if (top := table.dei.idxmax()) != result.best_dim and not table.admitted[top]:
        kept = f"{table.kept[top]:.0%} of what could be predicted"
        said.append(f"Dimension {top} has a higher dEI, and is not admitted: it keeps {kept}.")
    return said


def _why_not(table: pd.DataFrame, micro_dim: int) -> str:
    macro = table.loc[: micro_dim - 1]
    if table.kept.isna().all():
        return "No model predicts held-out states better than their mean does."
    if macro.empty:
        return f"No dimension below the micro scale's {micro_dim} was tried."
    if (macro.note == LOSES).all():
        largest = macro.index[-1]
        more = f" Dimensions above {largest} were not tried." if largest < micro_dim - 1 else ""
        best = f"the best keeps {max(macro.kept.max(), 0):.0%} of it"
        return f"Every smaller state loses part of what can be predicted: {best}.{more}"
    if not macro.admitted.any():
        unsure = (macro.note == UNSURE).idxmax()
        return f"Dimension {unsure} may lose no prediction, but there are too few pairs to show it."
    return "The smaller states that predict as well have no clear gain in EI for each dimension."


view(Emergence, title=_TITLE, heading=lambda result: heading_of(result, _TITLE, "in"))
view(Emergence, findings=findings, tables=tables, caveats=_CAVEATS)
