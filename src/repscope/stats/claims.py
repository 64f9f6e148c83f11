"""What the numbers support: which scores beat chance, and which cannot be told apart."""

import numpy as np
import pandas as pd

LEVEL = 0.05
# The least p-value that n shuffles can give is 1 / (n + 1).
FEWEST_SHUFFLES = int(1 / LEVEL)
# With no interval to go by, this share of a value is too little to rank two layers on.
_NEGLIGIBLE = 0.005
# Matching layers count as alike while they keep this share of the way from chance to 1.
_ALIKE = 0.8
_ROUNDING = 1e-9


def significant(p_values: pd.Series) -> pd.Series:
    return p_values < LEVEL


def beats(low: pd.Series, chance: pd.Series | float) -> pd.Series:
    """Whether each interval lies wholly above chance. An undefined one does not."""
    return low > chance


def as_good_as(scores: pd.Series, best_low: float) -> pd.Series:
    """Whether each score reaches the best one's interval."""
    return scores >= best_low


def alike(similarities: pd.Series, chance: pd.Series) -> pd.Series:
    """For a measure that is 1 where two layers are the same."""
    return (similarities - chance) / (1 - chance) >= _ALIKE


def sign(low: float, high: float) -> int:
    """1 or −1 if an interval lies wholly above or below 0, and otherwise 0."""
    return 1 if low > _ROUNDING else -1 if high < -_ROUNDING else 0


def stands_apart(rows: pd.DataFrame, layer: object, above: bool) -> bool:
    """Whether there are other layers, and this one's bounds lie above, or below, all of theirs."""
    others = rows.drop(layer)
    apart = rows.low[layer] > others.high if above else rows.high[layer] < others.low
    return bool(len(others) and apart.all())


def tied_with(rows: pd.DataFrame, layer: object, column: str, scale: float = 1) -> list[str]:
    """The layer and those tied with it: either one's value lies in the other's interval.

    Asking only that the intervals overlap would tie too many, since all layers share their rows.

    Args:
        rows: By layer, ``column`` and, if there are intervals, ``low`` and ``high``.
        scale: The size of a usual value, below which differences are judged absolutely.
    """
    values, own = rows[column], rows[column][layer]
    tied = (values - own).abs() <= _NEGLIGIBLE * max(abs(own), scale)
    if "low" in rows:
        low, high = rows["low"], rows["high"]
        tied |= values.between(low[layer], high[layer]) | ((low <= own) & (own <= high))
    return list(rows.index[tied])


def shares_tied_with(shares: pd.Series, layer: object, n: int) -> list[str]:
    """``tied_with`` for shares of ``n`` rows, by the normal approximation's 95% intervals."""
    margin = 1.96 * np.sqrt(shares * (1 - shares) / n)
    rows = pd.DataFrame({"share": shares, "low": shares - margin, "high": shares + margin})
    return tied_with(rows, layer, "share")
