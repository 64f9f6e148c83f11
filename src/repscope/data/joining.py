"""Pairing the rows of two sets of activations."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from repscope.core.errors import InputError, counted, listing
from repscope.data.activations import Activations, StoredActivations


class Join(NamedTuple):
    """``order`` gives the row of b that goes with each row of a; None if they line up already."""

    order: torch.Tensor | None = None
    notes: tuple[str, ...] = ()


def join(a: Activations, b: Activations) -> Join:
    """Pair rows by id, or by position where a side has no ids. A mismatch is refused."""
    counts = f"The first has {len(a)} rows and the second has {len(b)}"
    if not (a.has_ids and b.has_ids):
        if len(a) != len(b):
            raise InputError(f"{counts}. Both must hold the same samples, in the same order.")
        note = "Only one side has ids, so rows were paired by position."
        return Join(notes=(note,) if a.has_ids or b.has_ids else ())

    notes: tuple[str, ...] = ()
    if len({side.meta.get("data") for side in (a, b)} - {None}) > 1:
        notes = (f"Rows of {a.meta['data']} were paired by id with rows of {b.meta['data']}.",)
    in_memory = not any(isinstance(side, StoredActivations) for side in (a, b))
    runs = zip(a.runs(), b.runs(), strict=False)
    same_runs = ((str(x), m) == (str(y), n) for (x, m), (y, n) in runs)
    if len(a) == len(b) and ((in_memory and a.ids == b.ids) or all(same_runs)):
        return Join(notes=notes)

    rows_a, rows_b = _rows_by_id(a), _rows_by_id(b)
    if rows_a.keys() != rows_b.keys():
        sides = (("first", rows_a, rows_b), ("second", rows_b, rows_a))
        only = [(side, [id_ for id_ in own if id_ not in other]) for side, own, other in sides]
        examples = "; ".join(f"only the {side} has {listing(ids)}" for side, ids in only if ids)
        raise InputError(f"The two sides' ids differ: {examples}. {counts}. Use the same samples.")
    if uneven := [id_ for id_ in rows_a if rows_a[id_] != rows_b[id_]]:
        raise InputError(
            f"{counts}: they split {counted(len(uneven), 'sample')} differently, such as "
            f"{uneven[0]!r} ({rows_a[uneven[0]]} rows against {rows_b[uneven[0]]}). Tokens pair up "
            "only between models that cut the input alike; pool them with pool='mean' instead."
        )
    if len(rows_a) < len(a) and not a.meta.get("pooling") == b.meta.get("pooling") == "none":
        repeated = listing(id_ for id_, count in rows_a.items() if count > 1)
        raise InputError(
            f"The two sides are in different orders and some ids repeat ({repeated}), so their "
            "rows cannot be paired. Give each row its own id, or put both in the same order."
        )
    if a.sample_sizes is None or b.sample_sizes is None:
        keys = [pd.MultiIndex.from_arrays([list(map(str, s.ids)), s.positions]) for s in (a, b)]
        return Join(torch.tensor(keys[1].get_indexer(keys[0])), notes)
    starts_b = dict(zip(rows_b, accumulate(rows_b.values(), initial=0), strict=False))
    sizes = np.fromiter(rows_a.values(), np.int64)
    shifts = np.array([starts_b[id_] for id_ in rows_a]) - (sizes.cumsum() - sizes)
    return Join(torch.from_numpy(np.repeat(shifts, sizes) + np.arange(len(a))), notes)


def _rows_by_id(side: Activations) -> Counter[str]:
    rows = Counter[str]()
    for id_, count in side.runs():
        rows[str(id_)] += count
    return rows
