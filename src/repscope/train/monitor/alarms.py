"""When a change in a layer's geometry counts as collapse.

A bottleneck or an offset is there from the start and is no fault of training, so each rule compares
a layer with the best that it has been.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from repscope.core.errors import calling_line, listing
from repscope.core.text import printable

RULES = {
    "total": "all rows are alike; or variance_share has fallen 30-fold, to under 0.01; or variance "
    "has fallen 10,000-fold",
    "dimensional": "effective_rank has fallen to a fifth; or to a half, with variance_share down "
    "to a third",
}


class CollapseWarning(UserWarning):
    """A monitored layer has collapsed, or can no longer be measured.

    ``warnings.simplefilter("error", rs.CollapseWarning)`` stops training at the first.
    """


@dataclass(frozen=True)
class Alarm:
    """``kind`` is ``"total"``, ``"dimensional"``, or ``"failed"`` if the model gave NaN."""

    step: int
    layer: str
    kind: str
    reason: str


def announce(alarms: Sequence[Alarm]) -> None:
    """Warn at the user's own line. The last alarm is spelt out, being nearest to the output."""
    *others, last = alarms
    more = f" Also collapsed: {listing(alarm.layer for alarm in others)}." if others else ""
    text = f", collapse is {last.kind} at layer {last.layer!r}: {last.reason}.{more}"
    if last.kind == "failed":
        text = f" the monitor could not measure. {last.reason}"
    message = printable(f"At step {last.step:,}{text}")
    warnings.warn_explicit(message, CollapseWarning, *calling_line())


@dataclass
class Peaks:
    """The highest that one layer's figures have been."""

    variance: float = 0.0
    share: float = 0.0
    effective_rank: float = 0.0

    def judge(self, row: dict[str, Any], first: bool, settled: bool) -> tuple[str, str]:
        """The kind of collapse that a measurement shows and why, or two empty strings.

        Args:
            first: Whether this is the first, when a constant layer may just be initialised to zero.
            settled: Whether batch norm's statistics have caught up. Till then the scale is off.
        """
        if row["collapse"] == "total":
            return ("", "") if first else ("total", "all rows are alike")
        variance, share, rank = row["variance"], row["variance_share"], row["effective_rank"]
        self.variance = max(self.variance, variance if settled else 0)
        self.share = max(self.share, share)
        self.effective_rank = max(self.effective_rank, rank)
        if share < min(0.01, self.share / 30):
            return "total", f"the variance share fell from {self.share:.2g} to {share:.2g}"
        if variance < self.variance / 1e4:
            return "total", f"the variance fell from {self.variance:.2g} to {variance:.2g}"
        # A healthy classifier can shed three quarters of its rank, but its rows move apart.
        converging = share <= self.share / 3
        if rank <= self.effective_rank / (2 if converging else 5):
            return "dimensional", (
                f"the effective rank fell from {self.effective_rank:.1f} to {rank:.1f}, of a "
                f"possible {row['max_rank']}"
            )
        return "", ""
