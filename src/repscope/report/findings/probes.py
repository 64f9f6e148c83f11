"""Probes: which layers a label can be read from, and from how many components."""

from collections.abc import Iterator

import pandas as pd

from repscope.analyses.probes.result import ComponentProbes, Probes
from repscope.report.phrases import figure, layer_phrase, layers_phrase, sentence
from repscope.report.view import Track, heading_of, view
from repscope.stats import claims

SCORE_NAMES = {"accuracy": "accuracy", "r2": "R²"}
_CAVEATS = {
    "accuracy, r2": "On rows that the probe never saw. A high score shows that the layer holds the "
    "label, not that the model uses it. A low score does not show that it is absent: a linear "
    "probe cannot read XOR.",
    "low, high": "A 95% interval in which each group, or else each sample, counts once. Layers "
    "whose intervals overlap may be alike.",
    "chance, control": "The score of the best constant answer, and of the same probe, tuned the "
    "same way, on shuffled labels.",
}
_LAYER_CAVEATS = _CAVEATS | {
    "balanced_accuracy, auc, eer": "The mean of the classes' recalls; the area under the "
    "ROC curve, averaged over classes; and the equal error rate. All pool the folds' "
    "scores, and suit unequal classes better than accuracy does.",
    "strength": "The L2 penalty that tuning chose, as the median over folds.",
}
_COMPONENT_CAVEATS = _CAVEATS | {
    "components": "The directions of greatest variance in each fold's training rows. A "
    "label can lie wholly in the smallest of them."
}


def by_target(result: Probes | ComponentProbes) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each target's name, the column of its score, and its rows."""
    table = result.table
    for name, classes in result.meta["targets"].items():
        rows = table[table["target"] == name] if "target" in table else table
        yield name, "r2" if classes == "numbers" else "accuracy", rows


def scores_of(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    return rows.filter(["components", score, "low", "high", "chance", "control", "note"])


def heading(result: Probes) -> str:
    return heading_of(result, sentence(f"{result.meta['probe']} probes"))


def tables(result: Probes, heading: str) -> dict[str, pd.DataFrame]:
    return {f"{heading}, for {', '.join(result.meta['targets'])}": result.table}


def findings(result: Probes) -> list[str]:
    probe, said = f"A {result.meta['probe']} probe", []
    for name, score, table in by_target(result):
        if not len(rows := table[table[score].notna()]):
            said.append(f"{probe} for {name} is undefined at every layer.")
            continue
        best = rows.loc[rows[score].idxmax()]
        interval = f" ({figure(best.low)} to {figure(best.high)})" * bool(pd.notna(best.low))
        peak = f"{SCORE_NAMES[score]} {figure(best[score])}{interval}"
        numbers = f"{peak}, where chance is {figure(best.chance)}"
        if not (clear := claims.beats(rows["low"], rows["chance"])).any():
            said.append(f"{probe} does not clearly beat chance on {name}. It peaks at {numbers}.")
            continue
        tied = claims.tied_with(rows, best.name, score)
        where = layers_phrase(tied, table)
        if len(tied) == 1:
            said.append(f"{probe} reads {name} best at {where}, with {numbers}.")
        else:
            how = "" if len(tied) == len(table) else "best "
            unsure = "and these rows cannot tell which is highest"
            said.append(f"{probe} reads {name} {how}at {where}, {unsure}. It peaks at {numbers}.")
        if not clear.all():
            unclear = layers_phrase(list(rows.index[~clear]))
            said[-1] += f" It does not clearly beat chance at {unclear}."
    return said


def tracks(result: Probes) -> Iterator[Track]:
    for name, score, rows in by_target(result):
        values = scores_of(rows, score).rename(columns={score: "value"})
        yield Track(f"Probe {SCORE_NAMES[score]} for {name}", values, top=1)


def component_findings(result: ComponentProbes) -> Iterator[str]:
    for name, score, rows in by_target(result):
        if len(clear := rows[claims.beats(rows["low"], rows["chance"])]):
            best = clear.iloc[int(clear[score].argmax())]
            own = clear.loc[[best.name]]
            enough = own[claims.as_good_as(own[score], best.low)].iloc[0]
            fewer = f", and {figure(enough[score])} from {enough.components:,}"
            yield (
                f"At {layer_phrase(best.name)}, {name} is read with {SCORE_NAMES[score]} "
                f"{figure(best[score])} from {best.components:,} principal components"
                f"{fewer if enough.components < best.components else ''}."
            )
        else:
            yield f"No number of principal components clearly beats chance on {name}."


view(Probes, title="Probes", heading=heading)
view(Probes, findings=findings, tables=tables, tracks=tracks, caveats=_LAYER_CAVEATS)
view(ComponentProbes, title="Linear probes on principal components")
view(ComponentProbes, findings=component_findings, caveats=_COMPONENT_CAVEATS)
