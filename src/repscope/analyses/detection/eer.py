"""The equal error rate, and the curve of errors that it is read from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from repscope.core.errors import InputError, check_choice
from repscope.core.results import Result
from repscope.data.arrays import as_tensor

CONVENTIONS = ("distinct", "asvspoof")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Det(Result):
    """Both error rates at each threshold. Scores above a row's ``threshold`` are accepted.

    Attributes:
        eer: The equal error rate.
        threshold: Where it is reached.
    """

    eer: float
    threshold: float


def eer(positive_scores: Any, negative_scores: Any, *, convention: str = "distinct") -> float:
    """The mean of the two error rates, at the first threshold where they are closest.

    Args:
        positive_scores: The scores of the class that should score higher.
        negative_scores: Those of the other class.
        convention: ``"distinct"`` puts thresholds between distinct scores only. ``"asvspoof"``
            walks through ties, rejecting the positives first, as that challenge's scoring does.
    """
    check_choice("convention", convention, CONVENTIONS)
    ranking = _ranked(positive_scores, negative_scores, through_ties=convention == "asvspoof")
    return ranking.eer()


def det(positive_scores: Any, negative_scores: Any) -> Det:
    """The detection error trade-off. ``plot()`` draws it on normal-deviate axes."""
    ranking = _ranked(positive_scores, negative_scores, through_ties=False)
    rejected, accepted = ranking.errors()
    positives, negatives = int(rejected[-1]), int(accepted[0])
    table = pd.DataFrame(
        {
            "threshold": ranking.thresholds,
            "false_rejection": rejected / positives,
            "false_acceptance": accepted / negatives,
            "note": "",
        }
    )
    return Det(
        table=table,
        meta={"n": positives + negatives, "positives": positives, "negatives": negatives},
        eer=ranking.eer(),
        threshold=float(ranking.thresholds[_crossing(rejected, accepted)]),
    )


def auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    count = int(positive.sum())
    return float((rankdata(scores)[positive].mean() - (count + 1) / 2) / (len(scores) - count))


class Ranking:
    """Scores sorted once, so that resampled error rates cost one pass each."""

    def __init__(self, scores: np.ndarray, positive: np.ndarray, through_ties: bool = False):
        self._order = np.lexsort((~positive, scores))
        self._positive = positive[self._order]
        ordered = scores[self._order]
        self._cuts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]) | through_ties, True])
        self.thresholds = np.r_[-np.inf, ordered][self._cuts]
        self._through_ties = through_ties

    def errors(self, copies: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The positives rejected and the negatives accepted, counting each row ``copies`` times."""
        weights = 1 if copies is None else copies[self._order]
        rejected = np.r_[0, np.cumsum(self._positive * weights)][self._cuts]
        stopped = np.r_[0, np.cumsum(~self._positive * weights)][self._cuts]
        return rejected, stopped[-1] - stopped

    def eer(self, copies: np.ndarray | None = None) -> float:
        """NaN if a class has no rows."""
        rejected, accepted = self.errors(copies)
        if not rejected[-1] or not accepted[0]:
            return np.nan
        misses, alarms = rejected / rejected[-1], accepted / accepted[0]
        # ASVspoof compares rounded rates, and that decides between two equally close thresholds.
        at = (
            np.abs(misses - alarms).argmin()
            if self._through_ties
            else _crossing(rejected, accepted)
        )
        return float(misses[at] + alarms[at]) / 2


def _crossing(rejected: np.ndarray, accepted: np.ndarray) -> int:
    # In whole numbers, so that rounding cannot choose between equally close thresholds.
    return int(np.abs(rejected * accepted[0] - accepted * rejected[-1]).argmin())


def _ranked(positive_scores: Any, negative_scores: Any, through_ties: bool) -> Ranking:
    positives = _scores(positive_scores, "positive_scores")
    scores = np.r_[positives, _scores(negative_scores, "negative_scores")]
    return Ranking(scores, np.arange(len(scores)) < len(positives), through_ties)


def _scores(value: Any, what: str) -> np.ndarray:
    tensor = as_tensor(value, what)
    if tensor.numel() == 0:
        raise InputError(f"{what} is empty. An error rate needs scores of both classes.")
    if tensor.squeeze().ndim > 1:
        raise InputError(
            f"{what} has shape {tuple(tensor.shape)}. Give one score for each sample, such as the "
            "difference of the two logits."
        )
    scores = tensor.cpu().double().flatten().numpy()
    if len(bad := np.flatnonzero(~np.isfinite(scores))):
        raise InputError(
            f"{what} holds {'NaN' if np.isnan(scores[bad[0]]) else 'infinity'} at row {bad[0]} "
            "(counting from 0). Leave that sample out, or score it again."
        )
    return scores
