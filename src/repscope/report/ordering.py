"""Plots and findings read a table's order as depth, so it must be the order in which layers run."""

from copy import copy
from typing import TypeVar

import numpy as np

from repscope.core.results import Result

R = TypeVar("R", bound=Result)


def by_depth(result: R) -> R:
    """The result, with its table rearranged if the layers were asked for in another order."""
    orders, table = result.meta.get("running_order"), result.table
    if not orders:
        return result
    # A comparison lists an order for each side, unless both have the same.
    first, second = [orders] * 2 if isinstance(orders[0], str) else (orders[0], orders[-1])
    if "layer_a" in table:
        named = [(table.layer_b, second), (table.layer_a, first), (table.measure, None)]
    elif table.index.name == "layer":
        named = [(table.index, first), *([(table.target, None)] if "target" in table else [])]
    else:
        return result
    keys = []
    for names, order in named:
        places = {name: place for place, name in enumerate(dict.fromkeys([*(order or ()), *names]))}
        keys.append([places[name] for name in names])
    arranged = copy(result)
    object.__setattr__(arranged, "table", table.iloc[np.lexsort(keys)])
    return arranged
