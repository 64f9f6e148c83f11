"""Information by layer: the curve, and the information plane."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repscope.analyses.information.layers import Information
from repscope.core.errors import InputError
from repscope.report import drawing
from repscope.report.interactive.tips import UNDEFINED, exact, span
from repscope.report.phrases import figure, layers_phrase, sentence
from repscope.report.rows import grouping_phrase
from repscope.report.ties import level_with
from repscope.report.view import Track, View, shows

_MOST_NAMED = 16


def curves(result: Information) -> Figure:
    about = {"": result.target} | ({"input_": "the input"} if _has_inputs(result) else {})
    page, panels = drawing.panels(len(about), size=(5.2, 3.4))
    for axes, (prefix, subject) in zip(panels, about.items(), strict=True):
        _curve(axes, result, prefix)
        axes.set_ylabel(_axis_title(subject, result))
        _finish(axes, None if prefix else result.entropy)
    return page


def plane(result: Information) -> Figure:
    if not _has_inputs(result):
        raise InputError(
            "The information plane needs the model's input too. Pass it to rs.information as "
            "inputs=, or name the first layer there."
        )
    table = result.table
    page, (axes,) = drawing.panels(1, size=(5.6, 4.2))
    (path,) = axes.plot(table.input_value, table.value, color=drawing.GREY, linewidth=0.8, zorder=1)
    drawing.describe(path, {})
    depth = np.arange(len(table))
    dots = axes.scatter(table.input_value, table.value, 36, depth, cmap=drawing.RAMP, zorder=2)
    amounts = {
        f"about {subject}": list(map(_spelt, _side(result, prefix).itertuples()))
        for prefix, subject in (("", result.target), ("input_", "the input"))
    }
    drawing.describe(dots, {"layer": table.index, **amounts, "note": table.note})
    bar = page.colorbar(dots, ax=axes, label="layer")
    drawing.layer_ticks(bar.ax, list(table.index), "y", most=_MOST_NAMED)
    titles = [
        _axis_title(subject, result) + (", at least" if _bounds(table, prefix).any() else "")
        for prefix, subject in (("input_", "the input"), ("", result.target))
    ]
    axes.set(xlabel=titles[0], ylabel=titles[1])
    axes.set_xlim(0, 1.08 * axes.get_xlim()[1])
    _finish(axes, result.entropy)
    return page


def _has_inputs(result: Information) -> bool:
    return "input_value" in result.table


def _bounds(table: pd.DataFrame, prefix: str = "") -> np.ndarray:
    return table[f"{prefix}lower_bound"].eq(True).to_numpy()


def _axis_title(subject: str, result: Information) -> str:
    return f"information about {drawing.label(subject, 20)} ({result.unit})"


def _side(result: Information, prefix: str) -> pd.DataFrame:
    """The columns about the target, or about the input, without their prefix."""
    names = ("value", "low", "high", "lower_bound", "method", "p_value")
    table = result.table
    own = {name: table[prefix + name] for name in names if prefix + name in table}
    return pd.DataFrame(own | {"note": table.note})


def _spelt(row: Any) -> str:
    if np.isnan(row.value):
        return UNDEFINED
    return f"{'at least ' * bool(row.lower_bound)}{exact(row.value)} ({span(row.low, row.high)})"


def _curve(axes: Axes, result: Information, prefix: str) -> None:
    table, told = result.table, _side(result, prefix).reset_index()
    told = told.rename(columns={"value": result.unit})
    value, low, high = (table[prefix + name].to_numpy(float) for name in ("value", "low", "high"))
    places, bound, colour = np.arange(len(table)), _bounds(table, prefix), drawing.COLOURS[0]
    (line,) = axes.plot(places, value, color=colour)
    drawing.describe(line, told)
    if bound.any():
        (marks,) = axes.plot(places[bound], value[bound], "^", color=colour, ms=6, label="at least")
        drawing.describe(marks, {})
    if (sure := ~bound & np.isfinite(value)).any():
        top = np.where(np.isfinite(high), high, value)
        reach = np.stack([value - low, top - value])[:, sure]
        bars = axes.errorbar(
            places[sure], value[sure], reach, fmt="o", color=colour, label="estimate, 95% interval"
        )
        drawing.describe(bars.lines[0], {})
    drawing.layer_axis(axes, list(table.index))


def _finish(axes: Axes, entropy: float | None) -> None:
    if entropy:
        axes.axhline(entropy, linestyle="--", color=drawing.GREY, label="all there is")
    top = max(axes.get_ylim()[1], 1.05 * (entropy or 0))
    axes.set_ylim(-0.03 * top, top)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


@shows(Information)
class InformationView(View[Information]):
    title = "Information"
    plots: ClassVar = {"curves": curves, "plane": plane}

    @property
    def heading(self) -> str:
        where = f" in {self.subject}" if self.subject else ""
        return f"Information about {self.result.target}{where}, in {self.result.unit}"

    def findings(self) -> list[str]:
        result, said = self.result, []
        table = result.table.dropna(subset="value")
        if len(table) and not table.low.any():
            said.append(f"no information about {result.target} was shown at any layer.")
        elif len(table):
            said += self._extremes(table)
        if (bound := _bounds(table)).any():
            groups = grouping_phrase(result.meta)
            said.append(
                f"at {layers_phrase(list(table.index[bound]), result.table)} the value is a lower "
                f"bound: it shows what could be read out from {result.meta['n']:,} rows"
                + f" {groups}" * bool(groups)
                + ", and there may be more."
                + " Lower bounds do not say which layer holds most or least." * (len(table) > 1)
            )
        if len(lost := result.table[result.table.value.isna()]):
            said.append(
                f"there is no value for {layers_phrase(list(lost.index))}. {lost.note.iloc[0]}"
            )
        return [sentence(finding) for finding in said]

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield f"Each layer's information, on {self.result.meta['n']:,} rows.", self.plot("curves")
        if _has_inputs(self.result):
            yield "The information plane.", self.plot("plane")

    def tracks(self) -> list[Track]:
        title = f"Information about {self.result.target} ({self.result.unit})"
        return [Track(title, _side(self.result, ""), self.subject, self.result.entropy)]

    def caveats(self) -> dict[str, str]:
        said = {
            "value": "Information that is there to be read, not information that the model uses.",
            "lower_bound": "If true, the value means only 'at least this much'. A falling curve of "
            "lower bounds shows that the target gets harder to read, not that it is gone.",
        }
        if _has_inputs(self.result):
            said["input_value"] = (
                "A layer without noise is a function of the input, so their true information is "
                "infinite, or all of a discrete input's. A fall then shows only what the estimator "
                "can see, and is no evidence of compression."
            )
        if "p_value" in self.result.table:
            said["p_value"] = "For each layer alone. It is not corrected for looking at several."
        return said

    def _extremes(self, table: pd.DataFrame) -> list[str]:
        result, bounded = self.result, _bounds(table).any()
        # A bound's interval is open above, so it would tie with every higher layer.
        rows = table[["value"]] if bounded else table

        def amount(layer: Any) -> str:
            where = layers_phrase(level_with(rows, layer, "value"), result.table)
            least = "at least " * bool(table.lower_bound[layer])
            return f"{least}{figure(table.value[layer])} {result.unit} at {where}"

        top, bottom = table.value.idxmax(), table.value.idxmin()
        whole = f", of the {figure(result.entropy)} that it has" if result.entropy else ""
        if bounded:
            return [f"the information about {result.target} is {amount(top)}{whole}."]
        if len(table) > 1 and bottom in level_with(rows, top, "value"):
            return [
                f"no layer is shown to hold the most information about {result.target}: it runs "
                f"from {figure(table.value[bottom])} to {figure(table.value[top])} {result.unit}"
                f"{whole}."
            ]
        most = f"the most information found about {result.target} is {amount(top)}{whole}."
        return [most, f"the least is {amount(bottom)}."][: len(table)]
