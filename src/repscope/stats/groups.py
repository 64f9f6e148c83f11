"""Which rows depend on each other, and dealing them into folds without parting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array

from repscope.core.errors import InputError, counted, listing
from repscope.core.text import column_key
from repscope.data.activations import Activations
from repscope.engine.layer import Layer
from repscope.stats.copies import find_repeats, join
from repscope.stats.labels import Target, encode

_ATTEMPTS = 20


@dataclass(frozen=True, eq=False)
class IndependentGroups:
    """Sets of rows that stay together: a group, a sample's tokens, or the copies of a sample.

    Attributes:
        of_row: The unit that each row is in.
        given: The same, from groups and samples alone.
        copies: A number for each row, shared by the copies of a sample.
        usable: False for a sample that was left out because another group has a copy of it.
        noun: What to call one unit.
        rule: What was kept together, in words.
    """

    of_row: np.ndarray
    given: np.ndarray
    copies: np.ndarray
    usable: np.ndarray
    noun: str
    rule: str

    def take(self, rows: np.ndarray) -> "IndependentGroups":
        arrays = (self.of_row[rows], self.given[rows], self.copies[rows], self.usable[rows])
        return IndependentGroups(*arrays, self.noun, self.rule)

    @property
    def count(self) -> int:
        return len(np.unique(self.of_row[self.usable]))

    def require(self, least: int, purpose: str) -> None:
        if self.count < least:
            raise InputError(
                f"There are too few {self.noun}s: {self.count}. It takes at least {least} "
                f"{purpose} ({self.rule}). Add more {self.noun}s."
            )

    def require_spread(self, target: Target, way_out: str = "") -> None:
        """Refuse a class that cannot be on both sides of a split."""
        spread = count_distinct(self.of_row[self.usable], target.values[self.usable])
        spread = np.pad(spread, (0, len(target.classes) - len(spread)))
        if confined := [target.classes[index] for index in np.flatnonzero(spread < 2)]:
            if len(confined) == len(target.classes) == self.count < len(target.values):
                raise InputError(
                    f"Each class of {target.name!r} is one {self.noun}, so a class that is held "
                    "out was never learnt. To read the groups themselves, leave out groups= "
                    f"(--groups), or group by another label.{way_out}"
                )
            raise InputError(
                f"In {target.name!r}, class {listing(confined)} is confined to one {self.noun}, so "
                f"it cannot be both learnt and tested ({self.rule}). Add {self.noun}s with that "
                f"class, merge it with another, or leave it out.{way_out}"
            )


def find_groups(acts: Activations, layers: Sequence[Layer], groups: Any) -> IndependentGroups:
    samples = np.arange(len(acts)) if acts.samples is None else acts.samples
    copies = find_repeats(layers, samples)
    together = [] if acts.samples is None else ["each sample's rows"]
    if repeated := int(samples.max() - copies.max()):
        together.append(f"the copies of repeated samples ({counted(repeated, 'repeat')})")
    if groups is None:
        noun = "distinct " * bool(repeated) + ("row" if acts.samples is None else "sample")
        return IndependentGroups(
            copies, samples, copies, np.ones(len(acts), bool), noun, _rule(together)
        )

    column = acts.column(groups, "groups")
    given = join(encode(column, "groups")[0], samples)
    # Joining two groups over one shared sentence could leave too few, so its later copies go.
    usable = given == pd.Series(given).groupby(copies).transform("first").to_numpy()
    rule = _rule([f"each group of {str(column.name)!r}", *together])
    return IndependentGroups(given, given, copies, usable, "group", rule)


def group_codes(
    sides: Sequence[Activations], orders: Sequence[torch.Tensor | None], groups: Any
) -> np.ndarray | None:
    """Each row's group, in the first side's order. A sample's rows always share one."""

    def in_order(values: Any, order: torch.Tensor | None) -> np.ndarray:
        return pd.factorize(
            np.asarray(values) if order is None else np.asarray(values)[order.numpy()]
        )[0]

    paired = list(zip(sides, orders, strict=True))
    samples = next((in_order(s.samples, o) for s, o in paired if s.samples is not None), None)
    if groups is None:
        return samples
    owner, order = paired[0]
    if isinstance(groups, str):
        named = (p for p in paired if column_key(groups) in map(column_key, p[0].labels))
        owner, order = next(named, paired[0])
    codes = in_order(owner.column(groups, "groups"), order)
    if samples is not None and pd.Series(codes).groupby(samples).nunique().max() > 1:
        raise InputError(
            "groups splits the rows of one sample, which depend on each other. Give all rows "
            "with the same id the same group."
        )
    return codes


def count_distinct(values: np.ndarray, within: np.ndarray) -> np.ndarray:
    """For each number in ``within``, how many different ``values`` its rows have."""
    return np.bincount(pd.DataFrame({"v": values, "w": within}).drop_duplicates()["w"])


def assign_folds(
    units: np.ndarray, strata: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """A fold for each row, with units whole and each stratum spread as evenly as they allow.

    Units go, largest first, to the fold that holds least of their strata. scikit-learn's
    ``StratifiedGroupKFold`` has the same aim, and is too slow when every row is a unit.
    """
    units = np.unique(units, return_inverse=True)[1]
    sizes, totals = np.bincount(units), np.bincount(strata)
    shares = csr_array((1 / totals[strata], (units, strata)))
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    held, filled = np.zeros((len(totals), folds)), np.zeros(folds)
    chosen = np.empty(len(sizes), dtype=np.int64)
    for unit in order:
        span = slice(shares.indptr[unit], shares.indptr[unit + 1])
        own, share = shares.indices[span], shares.data[span]
        # A fold's size only breaks ties, which fills every fold before any gets a second unit.
        chosen[unit] = fold = (share @ held[own] / share.sum() + 1e-9 * filled).argmin()
        held[own, fold] += share
        filled[fold] += sizes[unit] / len(units)
    return chosen[units]


def assign_class_folds(
    units: IndependentGroups,
    strata: np.ndarray,
    target: Target,
    folds: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Folds with each class of ``target`` in two or more of them. Unusable rows get −1."""
    rows = units.usable
    dealt = np.full(len(rows), -1)
    for _ in range(_ATTEMPTS):
        dealt[rows] = assign_folds(units.of_row[rows], strata[rows], folds, rng)
        if target.is_numeric or count_distinct(dealt[rows], target.values[rows]).min() > 1:
            return dealt
    raise InputError(
        f"The {counted(units.count, units.noun)} cannot be dealt into {folds} folds so that each "
        f"class of {target.name!r} is in two of them. Merge or leave out the rarest classes."
    )


def left_out_note(kept: np.ndarray) -> tuple[str, ...]:
    if not (count := int((~kept).sum())):
        return ()
    return (f"Left out {counted(count, 'row')} with a repeated copy across the split.",)


def _rule(together: list[str]) -> str:
    return "kept together: " + "; ".join(together) if together else "rows taken as independent"
