"""Probes: scores over the layers, DET curves, and scores over principal components."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.analyses.probes.result import ComponentProbes, Probes
from repscope.core.errors import UndefinedError
from repscope.report.findings.probes import SCORE_NAMES, by_target, scores_of
from repscope.report.phrases import layer_phrase
from repscope.report.plots import drawing
from repscope.report.plots.detection import draw_det
from repscope.report.view import view


def _frame(axes: Axes, result: Probes | ComponentProbes, name: str, rows: pd.DataFrame) -> None:
    chance = rows["chance"].iloc[0]
    axes.axhline(chance, color=drawing.GREY, linestyle="--", linewidth=0.9, label="chance")
    axes.set_title(f"{drawing.label(name)}: {result.meta['probe']} probe")
    axes.set_ylim(max(-1, min(0, rows["low"].min(), rows["control"].min())) - 0.03, 1.03)


def curves(result: Probes) -> Figure:
    targets = list(by_target(result))
    page, panels = drawing.panels(len(targets), across=2, size=(5, 3.4))
    for axes, (name, score, rows) in zip(panels, targets, strict=True):
        drawing.over_layers(axes, scores_of(rows, score), "o-", label="held out, with 95% interval")
        axes.vlines(range(len(rows)), rows["low"], rows["high"], alpha=0.35, linewidth=4)
        control = {SCORE_NAMES[score]: rows["control"], **rows[["chance", "note"]]}
        drawing.over_layers(axes, control, "x-", linewidth=0.9, label="shuffled labels")
        _frame(axes, result, name, rows)
        drawing.layer_axis(axes, rows.index, ylabel=SCORE_NAMES[score])
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return page


def det(result: Probes, layer: drawing.Names | None = None, target: str | None = None) -> Figure:
    """By default, the first, the best and the last layer."""
    name, layers = result.probe_task(target).target.name, result.meta["layers"]
    if layer is None:
        rows = next(rows for own, _, rows in by_target(result) if own == name)
        if "eer" not in rows or not len(rates := rows["eer"].dropna()):
            raise UndefinedError("A DET curve needs a target of two classes, with both tested.")
        layer = [n for n in rates.index if n in (rates.index[0], rates.idxmin(), rates.index[-1])]
    found = {own: result.det(own, name) for own in ([layer] if isinstance(layer, str) else layer)}
    page, (axes,) = drawing.panels(1, size=(4.4, 4.4 + 0.2 * len(found)))
    short = dict(zip(layers, drawing.short_names(layers), strict=True))
    draw_det(axes, {f"{layer_phrase(short[n])}, EER {c.eer:.1%}": c for n, c in found.items()})
    axes.set_title(f"{drawing.label(name)}: {result.meta['probe']} probe")
    page.legend(loc="outside lower center")
    return page


def components(result: ComponentProbes) -> Figure:
    targets, layers = list(by_target(result)), result.meta["layers"]
    page, panels = drawing.panels(len(targets), across=2, size=(5.6, 3.6))
    for axes, (name, score, rows) in zip(panels, targets, strict=True):
        lines = []
        for layer, shade in zip(layers, drawing.ramp(len(layers)), strict=True):
            own = scores_of(rows.loc[[layer]], score).reset_index()
            lines.append(drawing.line(axes, own["components"], own[score], own, "o-", color=shade))
        _frame(axes, result, name, rows)
        counts = sorted(set(rows["components"]))
        axes.set_xlim(counts[0] / 1.2, counts[-1] * 1.2)
        drawing.log_scale(axes, "x")
        axes.set_xticks(counts[:: -(-len(counts) // 12)])
        axes.minorticks_off()
        axes.set(xlabel="principal components kept (dashed: chance)", ylabel=SCORE_NAMES[score])
    drawing.layer_key(page, lines, drawing.short_names(layers))
    return page


def figures(result: Probes) -> Iterator[tuple[str, Figure]]:
    yield f"Held-out scores. Split: {result.meta['split']}.", curves(result)
    for name, _, rows in by_target(result):
        if "eer" in rows and rows["eer"].notna().any():
            positive = result.meta["targets"][name][1]
            caption = f"Errors on {name} at each threshold, with {positive} as the positive."
            yield caption, det(result, target=name)


view(Probes, plots={"curves": curves, "det": det}, figures=figures)
view(ComponentProbes, plots={"components": components})
