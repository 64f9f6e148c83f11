"""A monitor's history: each layer's geometry over the steps, with its alarms."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repscope.core.errors import InputError, check_choice, counted
from repscope.report import drawing
from repscope.report.phrases import layer_phrase, layers_phrase
from repscope.report.view import View, shows
from repscope.train.monitor.alarms import RULES, Alarm
from repscope.train.monitor.history import FIGURES, MonitorHistory

# An alarm this many steps after the look before it says little about when.
_LONG_GAP = 50
_ALARM: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": "", "markersize": 6}


def curves(
    result: MonitorHistory,
    columns: str | Sequence[str] = FIGURES,
    layers: str | Sequence[str] | None = None,
) -> Figure:
    table, known = result.table, result.meta["layers"]
    if table.empty:
        raise InputError("The monitor has taken no look yet. Train, or give it data=.")
    columns = [columns] if isinstance(columns, str) else columns
    layers = [layers] if isinstance(layers, str) else layers or known
    for layer in layers:
        check_choice("layer", layer, known)
    shades = drawing.ramp(len(layers))
    page, panels = drawing.panels(len(columns), size=(3.4, 2.6))
    for axes, column in zip(panels, columns, strict=True):
        check_choice("column", column, FIGURES)
        for layer, shade in zip(layers, shades, strict=True):
            rows = table[table.layer == layer]
            marker = "." if len(rows) < 40 else None
            (line,) = axes.plot(rows.step, rows[column], color=shade, marker=marker)
            drawing.describe(line, rows[["layer", "step", column, "alarm", "note"]])
            if len(alarmed := rows[rows.alarm != ""]):
                (crosses,) = axes.plot(alarmed.step, alarmed[column], **_ALARM, zorder=3)
                drawing.describe(crosses, {})
        values = table[column][table.layer.isin(layers)]
        if column.startswith(("cka", "cosine")):
            axes.set_ylim(min(0, values.fillna(0).min()) - 0.03, 1.03)
        elif column.startswith("variance") and 100 * values[values > 0].min() < values.max():
            drawing.log_scale(axes)
        else:
            axes.set_ylim(bottom=0)
        axes.set(title=column, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    marks, names = [Line2D([], [], color=shade) for shade in shades], drawing.short_names(layers)
    drawing.layer_key(page, marks, names)
    if result.alarms:
        page.legend([Line2D([], [], **_ALARM)], ["alarm"], loc="outside lower center")
    return page


@shows(MonitorHistory)
class MonitorView(View[MonitorHistory]):
    title = "Geometry during training"
    unfolded = 2
    plots: ClassVar = {"curves": curves}

    @property
    def _latest(self) -> pd.DataFrame:
        return self.result.table.tail(len(self.result.meta["layers"]))

    def findings(self) -> list[str]:
        table = self.result.table
        if table.empty:
            return ["The monitor has taken no look yet."]
        if not self.result.alarms:
            looks = counted(len(table) // len(self._latest), "look")
            return [f"No collapse set in over {looks}, up to step {table.step.iloc[-1]:,}."]
        by_kind: dict[str, list[Alarm]] = {}
        for alarm in self.result.alarms:
            by_kind.setdefault(alarm.kind, []).append(alarm)
        said = [_onset(alarms, table.step) for alarms in by_kind.values()]
        still = list(self._latest.layer[self._latest.alarm != ""])
        state = (
            f"the alarm stands at {layers_phrase(still, self._latest)}"
            if still
            else "no alarm stands"
        )
        return [*said, f"At step {table.step.iloc[-1]:,}, {state}."]

    def tables(self) -> dict[str, pd.DataFrame]:
        shown = {"Alarms": pd.DataFrame(self.result.alarms)} if self.result.alarms else {}
        first = ["alarm", "collapse"]
        latest = self._latest.set_index("layer")
        latest = latest[[*first, *latest.columns.drop(first)]]
        return shown | {f"{self.heading}: the latest look": latest}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        if len(self.result.table):
            yield f"Each layer on a fixed batch of {self.result.meta['n']:,} rows.", self.plot()

    def caveats(self) -> dict[str, str]:
        return {
            "variance, variance_share": "The rows' spread, in the layer's units and as a share of "
            "their mean square. The model runs in eval mode, so batch norm distorts both until its "
            "running statistics have caught up, some 50 steps in.",
            "effective_rank": "How many directions the rows spread over, up to max_rank. It "
            "ignores scale, so it can stay high while the variance vanishes.",
            "cosine_mean": "Near 1 it means a shared offset, which alone is not collapse.",
            "cka_start, cka_last": "Debiased CKA against the first look and the one before. Low "
            "means changed, not worse. Looks may be unevenly spaced.",
            "collapse": "What rs.geometry says of this look alone. A bottleneck has it throughout.",
            "alarm": f"Against the best that the layer has been. Total: {RULES['total']}. "
            f"Dimensional: {RULES['dimensional']}.",
        }


def _onset(alarms: list[Alarm], steps: pd.Series) -> str:
    """The first look with these alarms. Of its layers, the nearest to the output is spelt out."""
    together = [alarm for alarm in alarms if alarm.step == alarms[0].step]
    last = together[-1]
    if last.kind == "failed":
        return f"At step {last.step:,} the model could not be measured. {last.reason}"
    before = max(steps[steps < last.step], default=last.step)
    gap = last.step - before
    when = f"between steps {before:,} and {last.step:,}" if gap > 1 else f"at step {last.step:,}"
    which = f"at {layer_phrase(last.layer)}, " * (len(together) > 1)
    return (
        f"Collapse turned {last.kind} {when} at "
        f"{layers_phrase([alarm.layer for alarm in together])}: {which}{last.reason}."
    ) + " No look fell in between: set every= to a few steps to see when." * (gap > _LONG_GAP)
