"""Reliance: what each layer holds, beside what changing it does to the model."""

import re
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.probing.reliance.result import ERASURE_COLUMNS, Reliance
from repscope.probing.reliance.verdict import INCONCLUSIVE, LARGE_SHIFT, NO_RELIANCE, RELIES
from repscope.report import drawing
from repscope.report.phrases import figure, layer_phrase, layers_phrase, sentence
from repscope.report.view import Track, View, shows

_BLUE, _RED, _GREEN, *_ = drawing.COLOURS
_VERDICTS = {RELIES: (_RED, "^"), NO_RELIANCE: (_GREEN, "o"), INCONCLUSIVE: (drawing.GREY, "X")}
_SUMMARY = [
    "verdict",
    "decodable",
    "decodable_after",
    "chance",
    "flipped",
    "swap_flipped",
    "shift",
    "shift_random",
    "shift_noise",
    "note",
]


def curves(result: Reliance) -> Figure:
    table = result.table
    page, panels = drawing.panels(3, size=(3.5, 4))
    for axes, draw in zip(panels, (_held, _flipped, _shifted), strict=True):
        draw(axes, table)
        drawing.layer_axis(axes, list(table.index))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize=8)
    cue, model = drawing.label(result.meta["cue"]), drawing.label(result.meta["model"], 70)
    page.suptitle(f"Does {model} rely on {cue}?")
    return page


def _held(axes: Axes, table: pd.DataFrame) -> None:
    axes.plot(table["decodable"].to_numpy(), "o-", color=_BLUE, label="as it is")
    axes.plot(table["decodable_after"].to_numpy(), "s-", color=_RED, label="after erasure")
    axes.axhline(table["chance"].max(), color=drawing.GREY, ls="--", lw=0.9, label="chance")
    axes.set(ylim=(-0.03, 1.03), ylabel="cue decodable, within a class")


def _flips(table: pd.DataFrame, prefix: str) -> pd.DataFrame:
    ends = {"": "flipped", "_low": "low", "_high": "high", "_random": "flipped at random"}
    own = {name: table[f"{prefix}flipped{end}"] for end, name in ends.items()}
    return pd.DataFrame(own).join(table[["verdict", "note"]])


def _flipped(axes: Axes, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    for name, prefix, colour in (("swap", "swap_", _BLUE), ("erasure", "", _RED)):
        column = f"{prefix}flipped"
        (line,) = axes.plot(places, table[column], "o-", color=colour, label=name)
        drawing.describe(line, _flips(table, prefix).reset_index())
        low, high = table[f"{column}_low"], table[f"{column}_high"]
        axes.vlines(places, low, high, color=colour, alpha=0.35, linewidth=4)
        axes.plot(places, table[f"{column}_random"], "x:", color=colour, label=f"random {name}")
    axes.set(ylim=(-0.03, 1.03), ylabel="share of decisions flipped")


def _shifted(axes: Axes, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    (line,) = axes.plot(places, table["shift"], color=_BLUE, linewidth=1)
    told = table[["shift", "shift_random", "shift_noise", "verdict", "note"]]
    drawing.describe(line, told.reset_index())
    axes.plot(places, table["shift_random"], "x:", color=_BLUE, label="random swap")
    axes.plot(places, table["shift_noise"], "_--", color="black", lw=0.8, label="estimation error")
    for verdict, (colour, marker) in _VERDICTS.items():
        if (own := (table["verdict"] == verdict).to_numpy()).any():
            shifts = table["shift"][own]
            (marks,) = axes.plot(places[own], shifts, marker, color=colour, ms=7, label=verdict)
            drawing.describe(marks, {})
    top = max(1.0, table[["shift", "shift_random", "shift_noise"]].max().max())
    axes.set(ylim=(-0.03 * top, 1.05 * top), ylabel="logits' shift under a swap (s.d.)")


@shows(Reliance)
class RelianceView(View[Reliance]):
    title = "Reliance"
    plots: ClassVar = {"curves": curves}

    @property
    def heading(self) -> str:
        return f"{super().heading} on {self.result.meta['cue']}"

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.result.table
        tables = {self.heading: table[_SUMMARY]}
        before = [name for name in ("accuracy", "eer") if name in table]
        for caption, prefix in (("Erasing", ""), ("Swapping", "swap_")):
            names = [name for name in ERASURE_COLUMNS if name in table]
            part = table[[*before, *(prefix + name for name in names)]]
            short = [re.sub(r".*_(low|high)$", r"\1", name) for name in names]
            tables[f"{caption} the cue"] = part.set_axis([*before, *short], axis=1)
        return tables

    def findings(self) -> list[str]:
        table, meta = self.result.table, self.result.meta
        cue, model, said = meta["cue"], meta["model"], []
        if len(read := table[table["decodable"].notna()]):
            best = read.loc[read["decodable"].idxmax()]
            said.append(
                f"In {model}, a probe reads {cue} with accuracy up to {figure(best.decodable)}, "
                f"at {layer_phrase(best.name)}, where chance is {figure(best.chance)}."
            )
        if len(rows := table[table["verdict"] == RELIES]):
            worst = rows.loc[rows["swap_flipped"].idxmax()]
            random = worst.swap_flipped_random
            said.append(
                f"{model} relies on {cue} at {layers_phrase(list(rows.index))}. Swapping "
                f"it at {layer_phrase(worst.name)} flips {worst.swap_flipped:.1%} of the decisions"
                + (f" (a random swap, {random:.1%})" if pd.notna(random) else "")
                + "."
            )
        if len(rows := table[table["verdict"] == NO_RELIANCE]):
            said.append(
                f"No reliance of {model} on {cue} was found at {layers_phrase(list(rows.index))}: "
                f"swapping it flips at most {rows['swap_flipped'].max():.1%} of the decisions."
            )
        for note, rows in table[table["verdict"] == INCONCLUSIVE].groupby("note", sort=False):
            said.append(sentence(f"inconclusive at {layers_phrase(list(rows.index))}: {note}."))
        return said

    def figures(self) -> Iterator[tuple[str, Figure]]:
        caption = "First, what each layer holds. Then, what the model does with it."
        yield caption, self.plot()

    def tracks(self) -> list[Track]:
        table, cue = self.result.table, self.result.meta["cue"]
        held = table[["decodable", "chance", "decodable_after", "note"]]
        flips = _flips(table, "swap_").assign(remark=table["verdict"].replace(NO_RELIANCE, ""))
        return [
            Track(title, rows.rename(columns={column: "value"}), self.subject, top=1)
            for title, rows, column in (
                (f"Accuracy of decoding {cue}", held, "decodable"),
                (f"Decisions flipped by swapping {cue}", flips, "flipped"),
            )
        ]

    def caveats(self) -> dict[str, str]:
        return {
            "verdict": "About the cue's linear trace at that layer, on this data. No reliance "
            "found does not rule out a non-linear use, a use at another layer, or a shift below "
            f"{LARGE_SHIFT} standard deviations that flips next to nothing. Whatever always comes "
            "with the cue counts as the cue.",
            "decodable, decodable_after": "A linear probe's balanced accuracy on the cue within "
            "each class of the target, before and after erasure, on rows that the eraser never "
            "saw. It shows what a layer holds, not what the model uses.",
            "flipped, swap_flipped": "The share of decisions that change when the cue is erased, "
            "or swapped for another value. The random columns move each row as far, in directions "
            "that hold neither cue nor target.",
            "shift, shift_random, shift_noise": "How far a swap moves the logits, in their "
            "standard deviations; how far a random swap does; and the most that error in the "
            "fitted cue explains. The verdict rests on these.",
            "accuracy_change, eer_change": "After minus before. Where the cue does not predict the "
            "target, removing it can help. The 95% intervals take the fitted directions as given.",
        }
