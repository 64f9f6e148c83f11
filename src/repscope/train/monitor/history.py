"""The record of a monitor's measurements."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repscope.analyses.geometry.geometry import geometry
from repscope.core.errors import InputError, UndefinedError
from repscope.core.results import Result
from repscope.data.activations import Activations
from repscope.distributed.roll_call import share_work
from repscope.engine.precision import exact_products
from repscope.losses import cka
from repscope.train.monitor.alarms import RULES, Alarm, Peaks
from repscope.train.monitor.batch import FixedBatch

Scalars = dict[str, float]
Row = dict[str, Any]

FIGURES = ("variance", "variance_share", "effective_rank", "cosine_mean", "cka_start", "cka_last")
COLUMNS = ("step", "layer", *FIGURES, "max_rank", "collapse", "alarm", "note")
_FROM_GEOMETRY = ["variance", "effective_rank", "cosine_mean", "max_rank", "collapse"]
# At its usual momentum, batch norm has all but forgotten its initial statistics by then.
_BATCHES_TO_SETTLE = 50


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MonitorHistory(Result):
    """A row for each measurement and layer. ``plot`` takes ``columns=`` and ``layers=``.

    The columns:

    - ``step``, ``layer``: when and where it was measured.
    - ``variance``, ``effective_rank``, ``cosine_mean``, ``max_rank``, ``collapse``: as in
      ``rs.geometry``, for that measurement alone.
    - ``variance_share``: the rows' variance over their mean squared length.
    - ``cka_start``, ``cka_last``: debiased CKA against the first measurement, and the one before.
    - ``alarm``: ``"total"``, ``"dimensional"``, ``"failed"`` or empty. ``note`` gives reasons.

    Attributes:
        alarms: Each time that a layer entered a state of collapse.
    """

    alarms: tuple[Alarm, ...]


class Journal:
    """Turns each measurement into rows. It keeps the activations of the first and the latest.

    Attributes:
        step: That of the latest measurement, if there has been one.
        latest: That measurement's rows.
    """

    def __init__(self, batch: FixedBatch) -> None:
        self.step: int | None = None
        self.latest: list[Row] = []
        self.alarms: list[Alarm] = []
        self._batch = batch
        self._rows: list[Row] = []
        self._peaks: defaultdict[str, Peaks] = defaultdict(Peaks)
        self._start: Activations | None = None
        self._last: Activations | None = None

    def measure(self, step: int) -> list[Alarm]:
        """Run the fixed batch, record its figures, and give the alarms that are new."""
        try:
            now = self._batch.capture()
            rows = _figures(now, self._start or now, self._last)
        except InputError as error:
            if self.step is None:
                raise
            # Training has made a model that ran before give NaN. That is news, not misuse.
            rows = [{"layer": r["layer"], "collapse": "", "note": str(error)} for r in self.latest]
            return self._enter(step, rows, [("failed", str(error))] * len(rows))
        self._start, self._last = self._start or now, now
        first, parts = self.step is None, self._batch.session.module.modules()
        counts = (getattr(part, "num_batches_tracked", None) for part in parts)
        settled = all(count is None or count >= _BATCHES_TO_SETTLE for count in counts)
        verdicts = [self._peaks[row["layer"]].judge(row, first, settled) for row in rows]
        return self._enter(step, rows, verdicts)

    def scalars(self) -> Scalars:
        found = {
            f"{name}/{row['layer']}": float(row[name])
            for row in self.latest
            for name in FIGURES
            if not math.isnan(row.get(name, math.nan))
        }
        return found | {f"alarm/{row['layer']}": float(bool(row["alarm"])) for row in self.latest}

    def result(self, pace: str) -> MonitorHistory:
        batch, n = self._batch, len(self._start or ())
        notes: tuple[str, ...] = ()
        if self._start and any(self._start.matrix(name).shape[1] >= n for name in self._start):
            notes = (
                f"The fixed batch has {n:,} rows, which caps the rank of wider layers at "
                f"{n - 1:,}. More data, and a larger size=, would raise the cap.",
            )
        samples, pool = batch.samples, batch.options.pool
        meta = {
            "model": batch.session.name,
            "data": samples and samples.name,
            "pooling": pool,
            "pace": pace,
            "seed": batch.seed,
            "n": n,
            "row_unit": "position" if pool == "none" else "sample",
            "layers": [row["layer"] for row in self.latest],
            "mode": "eval",
            "centring": "column means removed, except for cosine_mean",
            "spectrum": "singular values",
            "cka": "linear, debiased",
            "alarm_rules": RULES,
        }
        table = pd.DataFrame(self._rows, columns=list(COLUMNS))
        files, alarms = samples.files if samples else (), tuple(self.alarms)
        return MonitorHistory(table=table, meta=meta, notes=notes, sources=files, alarms=alarms)

    def _enter(self, step: int, rows: list[Row], verdicts: list[tuple[str, str]]) -> list[Alarm]:
        before = {row["layer"]: row["alarm"] for row in self.latest}
        fresh = []
        for row, (kind, reason) in zip(rows, verdicts, strict=True):
            row |= {"step": step, "alarm": kind}
            if kind in RULES and kind != row["collapse"]:
                row["note"] = (
                    f"the alarm is {kind} because {reason}; collapse is {row['collapse']} because "
                    f"it judges this measurement alone; {row['note']}"
                ).removesuffix("; ")
            if kind and kind != before.get(row["layer"]):
                fresh.append(Alarm(step, row["layer"], kind, reason))
        self.step, self.latest = step, rows
        self._rows += rows
        self.alarms += fresh
        return fresh


def _figures(now: Activations, start: Activations, last: Activations | None) -> list[Row]:
    # No column that compares pairs of rows is kept, so those get as few rows as they accept.
    with share_work(False):  # each rank watches its own batch, at its own pace
        found = geometry(now, subsample=2, device="cpu")
    rows: list[Row] = found.table[_FROM_GEOMETRY].reset_index().to_dict("records")
    for row in rows:
        layer, notes = row["layer"], []
        spread = row["variance"] * (len(now) - 1) / len(now)
        if square := spread + float((found.mean(layer) ** 2).sum()):
            row["variance_share"] = spread / square
        earlier = {"cka_start": start, "cka_last": last}
        if row["collapse"] == "total":
            notes.append("all rows are alike, so the figures of their spread are undefined")
            earlier = {}
        for name, then in earlier.items():
            if then is None:
                notes.append(f"there is no earlier measurement for {name}")
                continue
            try:
                with exact_products():
                    row[name] = float(cka(now[layer], then[layer]))
            except UndefinedError:
                notes.append(f"{name} is undefined: the rows hardly differ at one of its two steps")
        row["note"] = "; ".join(notes)
    return rows
