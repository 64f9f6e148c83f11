"""Similarity: the heatmap, the curve of matching layers, and where two models part."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repscope.analyses.similarity.result import Comparison
from repscope.core.errors import counted
from repscope.core.registry import lookup
from repscope.report import drawing
from repscope.report.phrases import (
    figure,
    joined,
    layer_phrase,
    layers_phrase,
    measure_title,
    numbers_apart,
    sentence,
    short_name,
)
from repscope.report.ties import level_with
from repscope.report.view import Track, View, shows

# Matching layers count as alike while they keep this share of the way from chance to 1.
_ALIKE = 0.8
_MOST_NAMED = 52


_CAVEATS = {
    "any similarity": "Alike does not mean useful, nor that the models use the same cues. Most "
    "measures follow the directions of largest variance, so a few outlying units or rows can "
    "decide them, and a small direction that matters can change unseen. All hold only for this "
    "data.",
    "chance": "What unrelated layers of this size and shape would score. It is no test.",
    "p_value": "Evidence of some relation, not of a strong one. It is corrected across one "
    "measure's grid, not across measures.",
    "low": "With high: how the score would vary on another sample of this size. It does not remove "
    "a measure's bias, or cover another training seed.",
}


def heatmap(result: Comparison, measure: str | None = None) -> Figure:
    grid, declared = result.matrix(measure), lookup(measure or result.measures[0])
    side = 4.2 if max(grid.shape) < 10 else float(np.clip(0.135 * max(grid.shape), 5.4, 7))
    page, (axes,) = drawing.panels(1, size=(side + 0.9, side))
    top = 1 if declared.range[1] == 1 else float(np.nan_to_num(grid.max().max())) or 1
    drawing.draw_grid(axes, grid, (0, top), measure_title(declared.name), reverse=declared.distance)
    drawing.layer_ticks(axes, list(grid.columns), "x", most=_MOST_NAMED)
    drawing.layer_ticks(axes, list(grid.index), "y", most=_MOST_NAMED)
    a, b = (drawing.model_label(f"Layer of {name.rsplit('/', 1)[-1]}", 60) for name in result.names)
    if result.within_one_model and result.names[0] == "A":
        a = b = "layer"
    axes.set(ylabel=a, xlabel=b)
    cells = result.table[result.table.measure == declared.name].set_index(["layer_a", "layer_b"])
    cells = cells.reindex(pd.MultiIndex.from_product([grid.index, grid.columns]))
    drawing.describe(axes.collections[0], _told(result, cells.reset_index(), declared.name))
    return page


def _told(result: Comparison, cells: pd.DataFrame, measure: str) -> dict[str, Any]:
    a, b = (drawing.label(name.rsplit("/", 1)[-1], 40) for name in result.names)
    sides = ("layer", "against") if result.within_one_model or a == b else (f"in {a}", f"in {b}")
    names = dict(zip(("layer_a", "layer_b"), sides, strict=True), value=measure_title(measure))
    return dict(cells.drop(columns="measure").rename(columns=names))


def curves(result: Comparison, measure: str | None = None) -> Figure:
    """Each layer of a against its counterpart in b or, if it has none, against its best match."""
    measure = measure or result.measures[0]
    rows, what = _counterparts(result, measure)
    page, (axes,) = drawing.panels(1, size=(5.6, 3.2))
    places = np.arange(len(rows))
    (line,) = axes.plot(places, rows.value, marker="o", label=what)
    drawing.describe(line, _told(result, rows.reset_index(), measure))
    if "low" in rows:
        axes.fill_between(places, rows.low, rows.high, alpha=0.2, linewidth=0, label="95% interval")
    if rows.chance.notna().any():
        axes.plot(places, rows.chance, "--", marker="_", color=drawing.GREY, label="chance")
    drawing.layer_axis(axes, list(rows.index))
    axes.set_ylabel(measure_title(measure))
    if lookup(measure).range[1] == 1:
        axes.set_ylim(min(0, axes.get_ylim()[0]) - 0.03, 1.03)
    page.legend(loc="outside upper center", ncols=3)
    return page


def _aligned(result: Comparison) -> bool:
    """Whether two models' layers correspond one to one."""
    depth_a, depth_b = result.matrix().shape
    return not result.within_one_model and depth_a == depth_b


def _counterparts(result: Comparison, measure: str) -> tuple[pd.DataFrame, str]:
    rows = result.table[result.table.measure == measure]
    depth = rows.layer_a.nunique()
    if _aligned(result) or len(rows) == 1:
        return rows.iloc[:: depth + 1].set_index("layer_a"), "layer at the same depth"
    if result.within_one_model:
        return rows.iloc[1 :: depth + 1].set_index("layer_a"), "the next layer"
    return result.best_matches(measure), "best-matching layer"


@shows(Comparison)
class ComparisonView(View[Comparison]):
    title = "Similarity"
    plots: ClassVar = {"heatmap": heatmap, "curves": curves}

    @property
    def subject(self) -> str | None:
        a, b = self.result.names
        return f"{a} and {b}" if not self.result.within_one_model else a if a != "A" else None

    @property
    def heading(self) -> str:
        a, b = self.result.names
        if self.result.within_one_model:
            return "Similarity between layers" + (f" of {a}" if a != "A" else "")
        return f"Similarity of {a} and {b}"

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        if kind in self.result.measures:
            kind, options = "heatmap", {"measure": kind, **options}
        return super().plot(kind, **options)

    def findings(self) -> list[str]:
        result, measure = self.result, self.result.measures[0]
        cells = result.table[result.table.measure == measure]
        if result.within_one_model and len(cells) > 1:
            cells = cells[cells.layer_a != cells.layer_b]
        rows = _counterparts(result, measure)[0].dropna(subset="value")
        said = [self._headline(rows, measure)] if len(rows) else []
        if (p_values := cells.get("p_value")) is not None and p_values.notna().any():
            said.append(
                f"{(p_values < 0.05).sum():,} of {p_values.count():,} pairs of layers beat chance "
                "at p < 0.05, corrected for looking at all of them."
            )
        for name, chance in result.table.groupby("measure", sort=False).chance.max().items():
            if chance > 0.3 and lookup(name).range[1] == 1:
                said.append(
                    f"Unrelated layers would score up to {figure(chance)} on {measure_title(name)} "
                    "with these rows, so read it against its chance level."
                )
        gaps: dict[str, list[str]] = {}
        for name, lost in result.table[result.table.value.isna()].groupby("measure", sort=False):
            share = f"{len(lost):,} of {(result.table.measure == name).sum():,} pairs"
            gaps.setdefault(f"{share}. {lost.note.iloc[0]}", []).append(measure_title(name))
        for gap, titles in gaps.items():
            names = f"{joined(titles)} {'are' if titles[1:] else 'is'}"
            said.append(sentence(f"{names} undefined for {gap}"))
        return said

    def _headline(self, rows: pd.DataFrame, measure: str) -> str:
        declared, name = lookup(measure), measure_title(measure)
        ranked = rows.sort_values("value", ascending=declared.distance, kind="stable")

        def tied(row: pd.Series) -> list[str]:
            return level_with(rows, row.name, "value", scale=declared.range[1] == 1)

        def pair(row: pd.Series) -> str:
            chance = f", chance {figure(row.chance)}" if abs(row.chance) >= 0.005 else ""
            names = " and ".join(map(layer_phrase, dict.fromkeys([str(row.name), row.layer_b])))
            said = f"{names} ({name} {figure(row.value)}{chance}"
            if others := [layer for layer in tied(row) if layer != row.name]:
                lead = "the step after " if self.result.within_one_model else ""
                said += f"; about the same for {lead}{layers_phrase(others)}"
            return f"{said})"

        most, least = pair(ranked.iloc[0]), pair(ranked.iloc[-1])
        if len(rows) == 1:
            return f"Only one pair of layers has a score to report: {most}."
        by_depth = _aligned(self.result) and declared.range[1] == 1 and (rows.chance < 0.9).all()
        if not by_depth and len(tied(ranked.iloc[0])) == len(rows):
            what = _counterparts(self.result, measure)[1].removeprefix("the ")
            return (
                f"No layer stands out in {name} with the {what}: it runs from "
                f"{figure(rows.value.min())} to {figure(rows.value.max())}."
            )
        if self.result.within_one_model:
            return f"The representation changes most between {least}, and least between {most}."
        if not _aligned(self.result):
            return f"The models' closest match is {most}. The weakest best match is {least}."
        if not by_depth:
            return f"At the same depth, the models are most alike at {most}, and least at {least}."
        if unscored := len(self.result.matrix()) - len(rows):
            return f"Leaving out {counted(unscored, 'layer')} with no score: {_parting(rows, name)}"
        return _parting(rows, name)

    def tables(self) -> dict[str, pd.DataFrame]:
        result, shown = self.result, {}
        for measure in result.measures:
            rows = result.table[result.table.measure == measure]
            for column in rows.columns[3:-1]:
                caption = measure if column == "value" else f"{measure}: {column}"
                if column == "chance" and rows.chance.nunique() < 2:
                    continue
                if column == "value" and rows.chance.nunique() == 1:
                    caption += f" (chance {rows.chance.max():.4g})"
                grid = result.matrix(measure, column)
                shown[caption] = grid.rename(columns=short_name)
            if rows.note.ne("").any():
                notes = rows[rows.note != ""].groupby("note", sort=False).size()
                shown[f"{measure}: notes"] = pd.DataFrame(
                    {"cells": notes.to_numpy(), "note": notes.index}
                )
        if result.matrix().shape[1] > 1:
            shown[f"Best match for each layer, by {result.measures[0]}"] = (
                result.best_matches().drop(columns="measure")
            )
        return shown

    def figures(self) -> Iterator[tuple[str, Figure]]:
        for index, measure in enumerate(self.result.measures):
            name = sentence(measure_title(measure))
            yield (
                f"{name} for every pair of layers, on {self.result.meta['n']:,} rows.",
                self.plot("heatmap", measure=measure),
            )
            if index == 0 and len(self.result.matrix()) > 1:
                yield f"{name}, layer by layer.", self.plot("curves")

    def tracks(self) -> list[Track]:
        measure = self.result.measures[0]
        rows, what = _counterparts(self.result, measure)
        rows = rows.drop(columns="measure").rename(columns={"layer_b": "against"})
        title = f"{sentence(measure_title(measure))} with the {what.removeprefix('the ')}"
        return [Track(title, rows, self.subject, 1 if lookup(measure).range[1] == 1 else None)]

    def caveats(self) -> dict[str, str]:
        said = {}
        for measure in map(lookup, self.result.measures):
            blind = {
                "rotation": "rotation",
                "scale": "uniform scale",
                "invertible": "any invertible linear map",
            }
            ignored = [text for key, text in blind.items() if key in measure.invariances]
            said[measure.name] = measure.summary + (
                f" It does not see {' or '.join(ignored)}." if ignored else ""
            )
        columns = ["any similarity", *self.result.table.columns]
        return said | {name: _CAVEATS[name] for name in columns if name in _CAVEATS}


def _parting(rows: pd.DataFrame, name: str) -> str:
    alike = ((rows.value - rows.chance) / (1 - rows.chance) >= _ALIKE).to_numpy()
    layers, values = [layer_phrase(layer) for layer in rows.index], [figure(v) for v in rows.value]

    def at(place: int) -> str:
        return f"{values[place]} at {layers[place]}"

    def extreme(word: str, layer: Any) -> str:
        tied = layers_phrase(level_with(rows, layer, "value"), rows)
        if tied == "every layer":
            return f"{name} is about {figure(rows.value[layer])} throughout"
        return f"the {word} {name} is {figure(rows.value[layer])} at {tied}"

    skips = [abs(numbers_apart(a, b) or 1) > 1 for a, b in pairwise(rows.index)]
    every = "every layer" + " measured" * any(skips)
    if alike.all():
        return f"The models stay alike at {every}: {extreme('lowest', rows.value.idxmin())}."
    if not alike.any():
        return f"The models differ at {every}: {extreme('highest', rows.value.idxmax())}."
    if not alike[0]:
        return (
            f"The models start apart, then meet: {name} rises from {at(0)} to {at(alike.argmax())}."
        )
    split = int(alike.argmin())
    where, after = f"at {layers[split]}", values[split]
    if skips[split - 1]:
        where, after = (
            f"between {layers_phrase(list(rows.index[split - 1 : split + 1]))}",
            at(split),
        )
    said = f"The models part {where}: {name} falls from {at(split - 1)} to {after}"
    if alike[split:].any():
        return f"{said}. They meet again, with {at(split + alike[split:].argmax())}."
    return said + (f", and is {at(-1)}." if split < len(rows) - 1 else ".")
