"""Which layers the numbers cannot tell from the best, or from the worst."""

import pandas as pd

# With no interval to go by, this share of a value is too little to rank two layers on.
_NEGLIGIBLE = 0.005


def level_with(rows: pd.DataFrame, layer: object, column: str, scale: float = 1) -> list[str]:
    """The layer and those tied with it: either one's value lies in the other's interval.

    Asking only that the intervals overlap would tie too many, since all layers share their rows.

    Args:
        scale: The size of a usual value, below which differences are judged absolutely.
    """
    values, own = rows[column], rows[column][layer]
    tied = (values - own).abs() <= _NEGLIGIBLE * max(abs(own), scale)
    if "low" in rows:
        low, high = rows["low"], rows["high"]
        tied |= values.between(low[layer], high[layer]) | ((low <= own) & (own <= high))
    return list(rows.index[tied])
