"""Probes: scores over the layers, DET curves, and scores over principal components."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.analyses.probes.result import ComponentProbes, Probes
from repscope.core.errors import UndefinedError
from repscope.report import drawing
from repscope.report.phrases import figure, layer_phrase, layers_phrase, sentence
from repscope.report.ties import level_with
from repscope.report.view import Track, View, shows
from repscope.report.views.detection import draw_det

_NAMES = {"accuracy": "accuracy", "r2": "R²"}
_CAVEATS = {
    "accuracy, r2": "On rows that the probe never saw. A high score shows that the layer holds the "
    "label, not that the model uses it. A low score does not show that it is absent: a linear "
    "probe cannot read XOR.",
    "low, high": "A 95% interval in which each group, or else each sample, counts once. Layers "
    "whose intervals overlap may be alike.",
    "chance, control": "The score of the best constant answer, and of the same probe, tuned the "
    "same way, on shuffled labels.",
}


def _by_target(result: Probes | ComponentProbes) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each target's name, the column of its score, and its rows."""
    table = result.table
    for name, classes in result.meta["targets"].items():
        rows = table[table["target"] == name] if "target" in table else table
        yield name, "r2" if classes == "numbers" else "accuracy", rows


def _told(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    columns = ["components", score, "low", "high", "chance", "control", "note"]
    return rows[[name for name in columns if name in rows]].reset_index()


def _frame(axes: Axes, result: Probes | ComponentProbes, name: str, rows: pd.DataFrame) -> None:
    chance = rows["chance"].iloc[0]
    axes.axhline(chance, color=drawing.GREY, linestyle="--", linewidth=0.9, label="chance")
    axes.set_title(f"{drawing.label(name)}: {result.meta['probe']} probe")
    axes.set_ylim(max(-1, min(0, rows["low"].min(), rows["control"].min())) - 0.03, 1.03)


def curves(result: Probes) -> Figure:
    targets = list(_by_target(result))
    page, panels = drawing.panels(len(targets), across=2, size=(5, 3.4))
    for axes, (name, score, rows) in zip(panels, targets, strict=True):
        places = np.arange(len(rows))
        (line,) = axes.plot(places, rows[score], marker="o", label="held out, with 95% interval")
        drawing.describe(line, _told(rows, score))
        axes.vlines(places, rows["low"], rows["high"], alpha=0.35, linewidth=4)
        axes.plot(places, rows["control"], marker="x", linewidth=0.9, label="shuffled labels")
        _frame(axes, result, name, rows)
        drawing.layer_axis(axes, list(rows.index))
        axes.set_ylabel(_NAMES[score])
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return page


def det(
    result: Probes, layer: str | Sequence[str] | None = None, target: str | None = None
) -> Figure:
    """By default, the first, the best and the last layer."""
    name = result.probe_task(target).target.name
    if layer is None:
        rows = next(rows for own, _, rows in _by_target(result) if own == name)
        if "eer" not in rows or not len(rates := rows["eer"].dropna()):
            raise UndefinedError("A DET curve needs a target of two classes, with both tested.")
        layer = [n for n in rates.index if n in (rates.index[0], rates.idxmin(), rates.index[-1])]
    found = {own: result.det(own, name) for own in ([layer] if isinstance(layer, str) else layer)}
    page, (axes,) = drawing.panels(1, size=(4.4, 4.4 + 0.2 * len(found)))
    short = dict(
        zip(result.meta["layers"], drawing.short_names(result.meta["layers"]), strict=True)
    )
    draw_det(axes, {f"{layer_phrase(short[n])}, EER {c.eer:.1%}": c for n, c in found.items()})
    axes.set_title(f"{drawing.label(name)}: {result.meta['probe']} probe")
    page.legend(loc="outside lower center")
    return page


def components(result: ComponentProbes) -> Figure:
    targets, layers = list(_by_target(result)), result.meta["layers"]
    page, panels = drawing.panels(len(targets), across=2, size=(5.6, 3.6))
    shades = drawing.ramp(len(layers))
    for axes, (name, score, rows) in zip(panels, targets, strict=True):
        lines = [
            axes.plot("components", score, "o-", data=rows.loc[[layer]], color=shade)[0]
            for layer, shade in zip(layers, shades, strict=True)
        ]
        for line, layer in zip(lines, layers, strict=True):
            line.set_label("")
            drawing.describe(line, _told(rows.loc[[layer]], score))
        _frame(axes, result, name, rows)
        counts = sorted(set(rows["components"]))
        axes.set_xlim(counts[0] / 1.2, counts[-1] * 1.2)
        drawing.log_scale(axes, "x")
        axes.set_xticks(counts[:: -(-len(counts) // 12)])
        axes.minorticks_off()
        axes.set(xlabel="principal components kept (dashed: chance)", ylabel=_NAMES[score])
    drawing.layer_key(page, lines, drawing.short_names(layers))
    return page


@shows(Probes)
class ProbesView(View[Probes]):
    title = "Probes"
    plots: ClassVar = {"curves": curves, "det": det}

    @property
    def heading(self) -> str:
        return sentence(f"{self.result.meta['probe']} p{super().heading[1:]}")

    def tables(self) -> dict[str, pd.DataFrame]:
        targets = ", ".join(self.result.meta["targets"])
        return {f"{self.heading}, for {targets}": self.result.table}

    def findings(self) -> list[str]:
        probe, said = f"A {self.result.meta['probe']} probe", []
        for name, score, table in _by_target(self.result):
            if not len(rows := table[table[score].notna()]):
                said.append(f"{probe} for {name} is undefined at every layer.")
                continue
            best = rows.loc[rows[score].idxmax()]
            interval = f" ({figure(best.low)} to {figure(best.high)})" * bool(pd.notna(best.low))
            numbers = (
                f"{_NAMES[score]} {figure(best[score])}{interval}, where chance is "
                f"{figure(best.chance)}"
            )
            if not (clear := rows["low"] > rows["chance"]).any():
                said.append(
                    f"{probe} does not clearly beat chance on {name}. It peaks at {numbers}."
                )
                continue
            tied = level_with(rows, best.name, score)
            where = layers_phrase(tied, table)
            if len(tied) == 1:
                said.append(f"{probe} reads {name} best at {where}, with {numbers}.")
            else:
                how = "" if len(tied) == len(table) else "best "
                said.append(
                    f"{probe} reads {name} {how}at {where}, and these rows cannot tell which is "
                    f"highest. It peaks at {numbers}."
                )
            if not clear.all():
                unclear = layers_phrase(list(rows.index[~clear]))
                said[-1] += f" It does not clearly beat chance at {unclear}."
        return said

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield f"Held-out scores. Split: {self.result.meta['split']}.", self.plot("curves")
        for name, _, rows in _by_target(self.result):
            if "eer" in rows and rows["eer"].notna().any():
                positive = self.result.meta["targets"][name][1]
                caption = f"Errors on {name} at each threshold, with {positive} as the positive."
                yield caption, self.plot("det", target=name)

    def tracks(self) -> list[Track]:
        return [
            Track(
                f"Probe {_NAMES[score]} for {name}",
                _told(rows, score).set_index("layer").rename(columns={score: "value"}),
                self.subject,
                top=1,
            )
            for name, score, rows in _by_target(self.result)
        ]

    def caveats(self) -> dict[str, str]:
        return _CAVEATS | {
            "balanced_accuracy, auc, eer": "The mean of the classes' recalls; the area under the "
            "ROC curve, averaged over classes; and the equal error rate. All pool the folds' "
            "scores, and suit unequal classes better than accuracy does.",
            "strength": "The L2 penalty that tuning chose, as the median over folds.",
        }


@shows(ComponentProbes)
class ComponentProbesView(View[ComponentProbes]):
    title = "Linear probes on principal components"
    plots: ClassVar = {"components": components}

    def findings(self) -> list[str]:
        said = []
        for name, score, rows in _by_target(self.result):
            if len(clear := rows[rows["low"] > rows["chance"]]):
                best = clear.iloc[int(clear[score].argmax())]
                own = clear.loc[[best.name]]
                enough = own[own[score] >= best.low].iloc[0]
                said.append(
                    f"At {layer_phrase(best.name)}, {name} is read with {_NAMES[score]} "
                    f"{figure(best[score])} from {best.components:,} principal components"
                    + (
                        f", and {figure(enough[score])} from {enough.components:,}."
                        if enough.components < best.components
                        else "."
                    )
                )
            else:
                said.append(f"No number of principal components clearly beats chance on {name}.")
        return said

    def caveats(self) -> dict[str, str]:
        return _CAVEATS | {
            "components": "The directions of greatest variance in each fold's training rows. A "
            "label can lie wholly in the smallest of them."
        }
