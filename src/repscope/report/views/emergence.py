"""Causal emergence: effective information and prediction against the dimension."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.core.errors import counted
from repscope.report import drawing
from repscope.report.phrases import figure
from repscope.report.view import View, shows
from repscope.train.emergence.result import Emergence
from repscope.train.emergence.selection import LOSES, UNSURE

_TITLES = {
    "dei": "EI for each dimension (nats)",
    "ei": "total EI (nats)",
    "prediction_error": "held-out prediction error (RMSE)",
}
_BLUE, _RED = drawing.COLOURS[:2]


def sweep(result: Emergence) -> Figure:
    page, panels = drawing.panels(len(_TITLES), size=(3.2, 3.0))
    table = result.table.dropna(subset="dei")
    places = np.arange(len(table))
    for axes, (column, title) in zip(panels, _TITLES.items(), strict=True):
        values = table[column].to_numpy()
        axes.axhline(values[-1], color=drawing.GREY, linestyle="--", linewidth=0.8)
        axes.plot(places, values, color=_BLUE, linewidth=1)
        at = table.index.get_indexer(result.runs.dim) + 0.12
        axes.plot(at, result.runs[column], ".", color=drawing.GREY, markersize=3, label="one seed")
        for label, shown, face in _kinds(result):
            edge = _BLUE if face == "white" else face
            axes.plot(places[shown], values[shown], "o", color=edge, mfc=face, ms=6, label=label)
        top = max(result.runs[column].max(), 0 if column == "prediction_error" else 0.1)
        axes.set(title=title, ylim=(-0.04 * top, 1.1 * top or 1))
        _dimension_axis(axes, result)
    page.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return page


def gain(result: Emergence) -> Figure:
    page, (axes,) = drawing.panels(1, size=(4.6, 3.2))
    values = result.table.gain.dropna().to_numpy()
    for label, shown, face in _kinds(result):
        edge = _BLUE if face == "white" else face
        axes.bar(np.flatnonzero(shown), values[shown], 0.6, color=face, edgecolor=edge, label=label)
    axes.axhline(0, color=drawing.GREY, linewidth=0.8)
    axes.set_ylabel("gain in dEI over the micro scale (nats)")
    axes.set_ylim(min(1.1 * values.min(), -0.01), max(1.1 * values.max(), 0.1))
    _dimension_axis(axes, result)
    page.legend(loc="outside lower center", ncols=3)
    return page


def _kinds(result: Emergence) -> list[tuple[str, np.ndarray, str]]:
    """A label, its rows and its colour, for each kind of row that there is."""
    table = result.table.dropna(subset="dei")
    admitted, best = table.admitted.to_numpy(bool), np.asarray(table.index == result.best_dim)
    kinds = [
        ("emerges", best, _RED),
        ("loses no prediction", admitted & ~best, _BLUE),
        ("not admitted", ~admitted, "white"),
    ]
    return [kind for kind in kinds if kind[1].any()]


def _dimension_axis(axes: Axes, result: Emergence) -> None:
    dims = result.table.dei.dropna().index
    axes.set_xticks(range(len(dims)), [*map(str, dims[:-1]), f"{dims[-1]}\nmicro"])
    axes.set(xlabel="dimension", xlim=(-0.5, len(dims) - 0.5))


@shows(Emergence)
class EmergenceView(View[Emergence]):
    title = "Causal emergence"
    plots: ClassVar = {"sweep": sweep, "gain": gain}

    @property
    def heading(self) -> str:
        source = self.result.meta.get("source")
        return f"Causal emergence in {source}" if source else self.title

    def tables(self) -> dict[str, pd.DataFrame]:
        best = self.result.best_dim
        answer = f"the best dimension is {best}" if best else "none found"
        return {f"{self.heading}: {answer}": self.result.table}

    def findings(self) -> list[str]:
        result, table = self.result, self.result.table
        micro = table.loc[result.micro_dim]
        if result.best_dim is None:
            return [f"No causal emergence was found. {self._why_not()}"]
        best = table.loc[result.best_dim]
        said = [
            f"A macro state of {counted(result.best_dim, 'dimension')} emerges from the "
            f"{result.micro_dim} of the micro state. Its EI for each dimension is "
            f"{figure(best.dei)} nats against {figure(micro.dei)}, a gain of {figure(best.gain)}.",
            f"It keeps {best.kept:.0%} of what could be predicted: its held-out error is "
            f"{best.prediction_error:#.3g} against {micro.prediction_error:#.3g}, and total EI is "
            f"{figure(best.ei)} nats against {figure(micro.ei)}.",
        ]
        if (top := table.dei.idxmax()) != result.best_dim and not table.admitted[top]:
            said.append(
                f"Dimension {top} has a higher dEI, and is not admitted: it keeps "
                f"{table.kept[top]:.0%} of what could be predicted."
            )
        return said

    def _why_not(self) -> str:
        micro_dim = self.result.micro_dim
        macro = self.result.table.loc[: micro_dim - 1]
        if self.result.table.kept.isna().all():
            return "No model predicts held-out states better than their mean does."
        if macro.empty:
            return f"No dimension below the micro scale's {micro_dim} was tried."
        if (macro.note == LOSES).all():
            largest = macro.index[-1]
            more = f" Dimensions above {largest} were not tried." if largest < micro_dim - 1 else ""
            return (
                "Every smaller state loses part of what can be predicted: the best keeps "
                f"{max(macro.kept.max(), 0):.0%} of it.{more}"
            )
        if not macro.admitted.any():
            return (
                f"Dimension {(macro.note == UNSURE).idxmax()} may lose no prediction, but there "
                "are too few pairs to show it."
            )
        return (
            "The smaller states that predict as well have no clear gain in EI for each dimension."
        )

    def figures(self) -> Iterator[tuple[str, Figure]]:
        meta = self.result.meta
        caption = (
            f"Means over {counted(meta['repeats'], 'seed')}, from {meta['n']:,} pairs, with "
            f"{meta['held_out']} held out. The dashed line is the micro scale."
        )
        yield caption, self.plot("sweep")

    def caveats(self) -> dict[str, str]:
        return {
            "dei, gain": "EI divided by the dimension, and how far that is above the micro "
            "scale's. It rises whenever the worst coordinates are dropped, so alone it shows "
            "nothing. dei_low and dei_high span the brackets of all seeds.",
            "ei": "Of the learnt dynamics, for a standardised state set uniformly within ±√3, with "
            "Gaussian noise of size sigma. The model was fitted to observations, so this is causal "
            "only if no unobserved variable drives both states.",
            "prediction_error, sigma": "Held-out RMSE: of the next micro state in the data's "
            "units, and of the next macro state in standard deviations.",
            "kept, admitted": "The share of the best model's explained variance, with every "
            "direction of the state weighted alike; and whether the loss is shown to be small.",
        }
