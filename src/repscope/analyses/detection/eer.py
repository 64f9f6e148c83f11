"""The equal error rate, and the curve of errors that it is read from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repscope.core.errors import InputError, check_choice
from repscope.core.results import Result
from repscope.data.arrays import as_tensor
from repscope.stats.roc import Ranking, crossing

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
        threshold=float(ranking.thresholds[crossing(rejected, accepted)]),
    )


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
