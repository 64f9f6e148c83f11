"""Reliance: what each layer holds, beside what changing it does to the model."""

import re
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.analyses.reliance.result import ERASURE_COLUMNS, Reliance
from repscope.analyses.reliance.verdict import (
    INCONCLUSIVE,
    LARGE_SHIFT,
    NO_RELIANCE,
    RELIES,
    UNREADABLE,
)
from repscope.report import drawing
from repscope.report.phrases import figure, layer_phrase, layers_phrase
from repscope.report.ties import level_with
from repscope.report.view import Track, View, shows

_BLUE, _RED, _GREEN, *_ = drawing.COLOURS
_VERDICTS = {RELIES: (_RED, "^"), NO_RELIANCE: (_GREEN, "o"), INCONCLUSIVE: (drawing.GREY, "X")}
# An axis reaches at least this far, so that next to nothing does not look like much.
_LEAST_FLIPS_SHOWN, _LEAST_SHIFT_SHOWN = 0.05, 0.2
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
    reach = table.filter(regex="flipped").max().max()
    top = reach if reach > _LEAST_FLIPS_SHOWN else _LEAST_FLIPS_SHOWN
    axes.set(ylim=(-0.03 * top, 1.05 * top), ylabel="share of decisions flipped")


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
    top = max(_LEAST_SHIFT_SHOWN, table[["shift", "shift_random", "shift_noise"]].max().max())
    axes.set(ylim=(-0.03 * top, 1.05 * top), ylabel="logits' shift under a swap (s.d.)")


def _most_flips(rows: pd.DataFrame) -> str:
    said = f"flips at most {rows['swap_flipped'].max():.1%} of the decisions"
    random = rows["swap_flipped_random"]
    return said + f", and a random swap at most {random.max():.1%}" * bool(random.notna().all())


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
        cue, said = meta["cue"], []

        def where(rows: pd.DataFrame) -> str:
            return layers_phrase(list(rows.index), table)

        if len(read := table[table["decodable"].notna()]):
            share = read["decodable"]
            margin = 1.96 * np.sqrt(share * (1 - share) / meta["n"])
            read = read.assign(low=share - margin, high=share + margin)
            best = read.loc[share.idxmax()]
            tied = read.loc[level_with(read, best.name, "decodable")]
            said.append(
                f"Within each class of {meta['target']}, a probe reads {cue} with balanced "
                f"accuracy up to {figure(best.decodable)}, at {where(tied)}, where chance is "
                f"{figure(best.chance)}."
            )
        if len(rows := table[table["verdict"] == RELIES]):
            worst = rows.loc[rows["swap_flipped"].idxmax()]
            random = worst.swap_flipped_random
            said.append(
                f"The model relies on {cue} at {where(rows)}. Swapping "
                f"it at {layer_phrase(worst.name)} flips {worst.swap_flipped:.1%} of the decisions"
                + (f" (a random swap, {random:.1%})" if pd.notna(random) else "")
                + "."
            )
        if len(rows := table[table["verdict"] == NO_RELIANCE]):
            said.append(
                f"No reliance on {cue} was found at {where(rows)}: swapping it {_most_flips(rows)}."
            )
        unsure = table[table["verdict"] == INCONCLUSIVE]
        for note, rows in unsure.groupby("note", sort=False):
            said.append(f"Inconclusive at {where(rows)}: {note}.")
        # Where no probe reads the cue, a swap moves nothing of it, and few flips show nothing.
        swapped = unsure["swap_flipped"].notna() & ~unsure["note"].str.startswith(UNREADABLE)
        if len(rows := unsure[swapped]):
            said.append(f"Even so, swapping {cue} at {where(rows)} {_most_flips(rows)}.")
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
                (f"Balanced accuracy for {cue}, within a class", held, "decodable"),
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
