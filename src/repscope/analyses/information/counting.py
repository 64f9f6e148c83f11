"""Entropy and mutual information of classes, from their counts."""

import math

import numpy as np
import scipy

from repscope.analyses.information.raw_estimate import RawEstimate
from repscope.analyses.information.variables import MEASUREMENT_HINT
from repscope.stats.counts import SPARSE, Classes, jackknife, joint_codes, lone_share, own_counts
from repscope.stats.intervals import margin_of_mean


def table_information(x: Classes, y: Classes, groups: np.ndarray) -> RawEstimate:
    cells = joint_codes(x.codes, y.codes)
    sides = cells, x.codes, y.codes
    counts = np.array([np.bincount(codes)[codes] for codes in sides])
    others = counts - [own_counts(codes, groups) for codes in sides]
    if (others[0] == 0).mean() > SPARSE:
        return _smoothed_bound(others, groups).as_bound(
            few_rows=f"There are too few rows for a table of {len(x.counts):,} by "
            f"{len(y.counts):,} classes, so this is only a lower bound. {MEASUREMENT_HINT}"
        )
    pointwise = np.log(counts[0] / counts[1] * x.n / counts[2])
    margin = margin_of_mean(pointwise, groups)
    value = jackknife(x.codes, groups) + jackknife(y.codes, groups) - jackknife(cells, groups)
    # The plug-in's excess is a chi-square, whose spread follows from its mean. The jackknife
    # removes most of the mean, and over- or undershoots by a part of it.
    bias = abs(pointwise.mean() - value)
    return RawEstimate("counts", value, math.hypot(margin, 2 * math.sqrt(bias / x.n), bias / 4))


def entropy_ceiling(side: Classes, groups: np.ndarray) -> float:
    """The most that the true entropy can plausibly be. Classes seen once hint at unseen ones."""
    lone = lone_share(side.codes, groups)
    if lone > SPARSE:
        return math.inf
    surprise = np.log(side.n / side.counts[side.codes])
    ceiling = jackknife(side.codes, groups) + margin_of_mean(surprise, groups)
    return ceiling if lone else min(ceiling, math.log(len(side.counts)))


def _smoothed_bound(others: np.ndarray, groups: np.ndarray) -> RawEstimate:
    """Score each row by the table of all other groups, blended with independence."""
    both, x, y = others
    rest = len(groups) - np.bincount(groups)[groups]
    ratios = np.where(x * y > 0, both * rest / np.maximum(x * y, 1), 1.0)

    def loss(trust: float) -> float:
        return -np.log1p(trust * (ratios - 1)).mean()

    best = scipy.optimize.minimize_scalar(loss, bounds=(0, 1 - 1 / len(groups))).x
    terms = np.log1p(best * (ratios - 1))
    # Rows that share a cell vouch for each other, so each coincidence is counted twice.
    return RawEstimate("counts", terms.mean(), math.sqrt(2) * margin_of_mean(terms, groups))
