"""Pairing the rows of two sets of activations."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd
import torch

from repscope.core.errors import InputError, counted, listing
from repscope.data.activations import Activations


@dataclass(frozen=True)
class Join:
    """``order`` gives the row of b that goes with each row of a; None if they line up already."""

    order: torch.Tensor | None = None
    notes: tuple[str, ...] = ()


def join(a: Activations, b: Activations) -> Join:
    """Pair rows by id, or by position where a side has no ids. A mismatch is refused."""
    counts = f"The first has {len(a)} rows and the second has {len(b)}"
    if not (a.has_ids and b.has_ids):
        if len(a) != len(b):
            raise InputError(f"{counts}. Both must hold the same samples, in the same order.")
        if a.has_ids or b.has_ids:
            return Join(notes=("Only one side has ids, so rows were paired by position.",))
        return Join()

    notes: tuple[str, ...] = ()
    if len({side.meta.get("data") for side in (a, b)} - {None}) > 1:
        notes = (f"Rows of {a.meta['data']} were paired by id with rows of {b.meta['data']}.",)
    runs = zip(a.runs(), b.runs(), strict=False)
    if len(a) == len(b) and all((str(x), m) == (str(y), n) for (x, m), (y, n) in runs):
        return Join(notes=notes)

    ids_a, ids_b = [str(id_) for id_ in a.ids], [str(id_) for id_ in b.ids]
    rows_a, rows_b = Counter(ids_a), Counter(ids_b)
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
    keys_a = pd.MultiIndex.from_arrays([ids_a, a.positions])
    keys_b = pd.MultiIndex.from_arrays([ids_b, b.positions])
    return Join(torch.tensor(keys_b.get_indexer(keys_a)), notes)
