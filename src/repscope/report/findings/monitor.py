"""A monitor's history: when collapse set in, and where it stands."""

import pandas as pd

from repscope.core.errors import counted
from repscope.report.phrases import layer_phrase, layers_phrase
from repscope.report.view import view
from repscope.train.monitor.alarms import RULES, Alarm
from repscope.train.monitor.history import MonitorHistory

# An alarm this many steps after the measurement before it says little about when.
_LONG_GAP = 50
_CAVEATS = {
    "variance, variance_share": "The rows' spread, on the layer's scale and as a share of "
    "their mean square. The model runs in eval mode, so batch norm distorts both until its "
    "running statistics have caught up, some 50 steps in.",
    "effective_rank": "How many directions the rows spread over, up to max_rank. It "
    "ignores scale, so it can stay high while the variance vanishes.",
    "cosine_mean": "Near 1 it means a shared offset, which alone is not collapse.",
    "cka_start, cka_last": "Debiased CKA against the first measurement and the one before. Low "
    "means changed, not worse. Measurements may be unevenly spaced.",
    "collapse": "What rs.geometry says of this step alone. A bottleneck has it throughout.",
    "alarm": f"Against the best that the layer has been. Total: {RULES['total']}. "
    f"Dimensional: {RULES['dimensional']}.",
}


def _latest(result: MonitorHistory) -> pd.DataFrame:
    return result.table.tail(len(result.meta["layers"]))


def findings(result: MonitorHistory) -> list[str]:
    table, latest = result.table, _latest(result)
    if table.empty:
        return ["The monitor has taken no measurement yet."]
    if not result.alarms:
        taken = counted(len(table) // len(latest), "measurement")
        return [f"No collapse set in over {taken}, up to step {table.step.iloc[-1]:,}."]
    kinds = dict.fromkeys(alarm.kind for alarm in result.alarms)
    said = [_onset([a for a in result.alarms if a.kind == kind], table.step) for kind in kinds]
    still = list(latest.layer[latest.alarm != ""])
    state = f"the alarm stands at {layers_phrase(still, latest)}" if still else "no alarm stands"
    return [*said, f"At step {table.step.iloc[-1]:,}, {state}."]


def tables(result: MonitorHistory, heading: str) -> dict[str, pd.DataFrame]:
    shown = {"Alarms": pd.DataFrame(result.alarms)} if result.alarms else {}
    latest, first = _latest(result).set_index("layer"), ["alarm", "collapse"]
    latest = latest[[*first, *latest.columns.drop(first)]]
    return shown | {f"{heading}: the latest measurement": latest}


def _onset(alarms: list[Alarm], steps: pd.Series) -> str:
    """When these alarms began. Of the layers then, the nearest to the output is spelt out."""
    together = [alarm for alarm in alarms if alarm.step == alarms[0].step]
    last = together[-1]
    if last.kind == "failed":
        return f"At step {last.step:,} the model could not be measured. {last.reason}"
    before = max(steps[steps < last.step], default=last.step)
    gap = last.step - before
    when = f"between steps {before:,} and {last.step:,}" if gap > 1 else f"at step {last.step:,}"
    which = f"at {layer_phrase(last.layer)}, " * (len(together) > 1)
    where = layers_phrase([alarm.layer for alarm in together])
    advice = " Nothing was measured in between: set every= to a few steps to see when."
    said = f"Collapse turned {last.kind} {when} at {where}: {which}{last.reason}."
    return said + advice * (gap > _LONG_GAP)


view(MonitorHistory, title="Geometry during training")
view(MonitorHistory, findings=findings, tables=tables, open_tables=2, caveats=_CAVEATS)
