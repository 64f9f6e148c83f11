"""95% intervals in which a unit, not a row, is one observation.

They use Student's t on the units' totals. With six speakers, a percentile bootstrap is too narrow.
Each is NaN when there is only one unit.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

Interval = tuple[float, float]

_QUANTILE = 0.975
_Z = float(ndtri(_QUANTILE))
_RESAMPLES = 200
_UNDEFINED = (math.nan, math.nan)


def share_interval(
    hits: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None, most: float = math.inf
) -> Interval:
    """Wilson's interval, at the number of independent rows that would vary as the units do.

    Args:
        most: A cap on that number, for when the units happen to agree.
    """
    weights = np.ones(len(hits)) if weights is None else weights
    share, margin = _ratio(hits * weights, weights, units)
    if math.isnan(margin):
        return _UNDEFINED
    n = min(most, weights.sum() ** 2 / (weights**2).sum())
    if margin > 1e-12:
        n = min(n, share * (1 - share) * (_Z / margin) ** 2)
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(max(share * (1 - share), 0) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    return min(share, max(0.0, centre - half)), max(share, min(1.0, centre + half))


def change_interval(changes: np.ndarray, units: np.ndarray) -> Interval:
    """For the mean of −1, 0 or 1 on each row. Seeing no change does not prove there is none."""
    mean, margin = _ratio(changes, np.ones(len(changes)), units)
    return _around(mean, math.hypot(margin, _Z / len(changes)))


def r2_interval(errors: np.ndarray, spreads: np.ndarray, units: np.ndarray) -> Interval:
    """From each row's squared error and squared deviation, symmetric in ln(1 − R²)."""
    unexplained, margin = _ratio(errors, spreads, units)
    factor = math.exp(min(margin / unexplained, 50)) if unexplained else 1 + margin
    return 1 - unexplained * factor, 1 - unexplained / factor


def resampled_interval(
    statistic: Callable[[np.ndarray], float], units: np.ndarray, rng: np.random.Generator
) -> Interval:
    """For a change in a rate, given as a function of how many times each row counts."""
    units = np.unique(units, return_inverse=True)[1]
    count = int(units.max()) + 1
    if count < 2:
        return _UNDEFINED
    draws = [
        statistic(np.bincount(rng.integers(count, size=count), minlength=count)[units])
        for _ in range(_RESAMPLES)
    ]
    margin = stdtrit(count - 1, _QUANTILE) * np.nanstd(draws) * math.sqrt(count / (count - 1))
    return _around(statistic(np.ones_like(units)), math.hypot(margin, _Z / len(units)))


def jackknife_interval(
    values: np.ndarray, left_out: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """95% intervals from the values with each block left out in turn: blocks by cells."""
    blocks = len(left_out)
    quantile = stdtrit(blocks - 1, _QUANTILE)

    def around(centre: np.ndarray, draws: np.ndarray) -> np.ndarray:
        reach = quantile * math.sqrt(blocks - 1) * draws.std(0)
        return np.stack([centre - reach, centre + reach])

    low, high = around(values, left_out)
    if limits[1] == 1:
        # Near 1 a score's spread shrinks with its distance from 1, which Fisher's z undoes.
        centre, draws = (np.arctanh(v.clip(-1 + 1e-12, 1 - 1e-12)) for v in (values, left_out))
        z_low, z_high = np.tanh(around(centre, draws))
        low, high = np.minimum(low, z_low), np.maximum(high, z_high)
    return np.minimum(low.clip(*limits), values), np.maximum(high.clip(*limits), values)


def _ratio(top: np.ndarray, bottom: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """Σtop / Σbottom, and its margin of error by the delta method."""
    units = np.unique(units, return_inverse=True)[1]
    ratio = float(top.sum() / bottom.sum())
    residuals = np.bincount(units, top - ratio * bottom)
    if (count := len(residuals)) < 2:
        return ratio, math.nan
    error = math.sqrt((residuals**2).sum() * count / (count - 1)) / bottom.sum()
    return ratio, float(stdtrit(count - 1, _QUANTILE) * error)


def _around(change: float, margin: float) -> Interval:
    return _UNDEFINED if math.isnan(margin) else (max(-1, change - margin), min(1, change + margin))
