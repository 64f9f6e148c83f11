"""From held-out scores to a row of the table."""

import math
from typing import Any

import numpy as np

from repscope.stats.counts import count_distinct
from repscope.stats.intervals import r2_interval, share_interval
from repscope.stats.labels import Target
from repscope.stats.roc import Ranking, auc


def headline(target: Target) -> str:
    """The column that ``low``, ``high``, ``chance`` and ``control`` refer to."""
    return "r2" if target.is_numeric else "accuracy"


def columns(target: Target) -> list[str]:
    """What ``measure`` and a control give for this target, in the table's order."""
    shared = [headline(target), "low", "high", "chance", "control"]
    if target.is_numeric:
        return shared
    return [*shared, "balanced_accuracy", "auc", *(["eer"] if target.outputs == 1 else [])]


def chance(target: Target) -> float:
    """What the best constant answer scores."""
    return (
        0.0 if target.is_numeric else float(np.bincount(target.values).max() / len(target.values))
    )


def score(scores: np.ndarray, target: Target) -> float:
    """Accuracy, or R². The latter is NaN for a target that does not vary."""
    predicted = target.decide(scores)
    if not target.is_numeric:
        return float((predicted == target.values).mean())
    if not np.ptp(target.values):
        return math.nan
    return float(1 - ((predicted - target.values) ** 2).mean() / target.values.var())


def measure(
    scores: np.ndarray, target: Target, units: np.ndarray, notes: list[str]
) -> dict[str, Any]:
    """All arguments hold the tested rows only. The reason for each NaN is added to ``notes``."""
    truth, predicted = target.values, target.decide(scores)
    row = {headline(target): score(scores, target)}
    if len(np.unique(units)) < 2:
        notes.append("no interval: the test rows are all of one group or sample")
    if target.is_numeric:
        if not np.ptp(truth):
            notes.append("r2 is undefined: the target is the same on all test rows")
            return row
        low, high = r2_interval((predicted - truth) ** 2, (truth - truth.mean()) ** 2, units)
        return row | {"low": low, "high": high}

    hits, present = predicted == truth, np.unique(truth)
    # A label that is constant over a unit was drawn once, however many rows repeat it.
    labels = count_distinct(truth, units)
    low, high = share_interval(hits, units, most=labels.sum() if labels.max() == 1 else math.inf)
    row |= {"low": low, "high": high}
    if len(present) < 2:
        notes.append("the test rows are all of one class, so only accuracy is defined")
        return row
    if len(present) < len(target.classes):
        notes.append(f"the test rows hold {len(present)} of the {len(target.classes)} classes")
    recalls = np.bincount(truth, hits)[present] / np.bincount(truth)[present]
    row["balanced_accuracy"] = float(recalls.mean())
    if target.outputs == 1:
        positive = truth == 1
        return row | {
            "auc": auc(scores[:, 0], positive),
            "eer": Ranking(scores[:, 0], positive).eer(),
        }
    logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    return row | {"auc": float(np.mean([auc(logs[:, index], truth == index) for index in present]))}
