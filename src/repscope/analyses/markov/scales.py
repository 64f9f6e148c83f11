"""A chain seen at one scale: its states grouped, and the effective information that results."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr

from repscope.analyses.markov.chain import Chain
from repscope.core import memory
from repscope.core.errors import InputError, UndefinedError, counted, listing, unknown

BIT = math.log(2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scale:
    """A chain's effective information and its two parts, in bits.

    Attributes:
        matrix: The transition matrix, sparse. ``tpm`` is the same as a labelled table.
        low, high: A 95% interval for ``ei``. For a known matrix, both equal it.
        lower_bound: Whether there were so few steps that ``ei``, ``determinism`` and
            ``degeneracy`` mean only "at least this much".
    """

    states: tuple[Hashable, ...]
    matrix: sparse.csr_array
    ei: float
    degeneracy: float
    low: float
    high: float
    lower_bound: bool = False

    @property
    def determinism(self) -> float:
        return self.ei + self.degeneracy

    @property
    def size(self) -> float:
        """log₂ of the number of states, which the coefficients are shares of."""
        if len(self.states) == 1:
            raise UndefinedError("One state can hold no information, so there is no share of it.")
        return math.log2(len(self.states))

    @property
    def tpm(self) -> pd.DataFrame:
        count = len(self.states)
        memory.require(
            8 * count**2, f"A table of {count:,} states", "Use .matrix, which is sparse."
        )
        names = pd.Index(self.states, tupleize_cols=False)
        return pd.DataFrame(self.matrix.toarray(), names.rename("now"), names.rename("next"))


@dataclass(frozen=True, eq=False)
class Grouping:
    """``codes`` gives each state's place in ``names``."""

    codes: np.ndarray
    names: tuple[Hashable, ...]

    @classmethod
    def apart(cls, states: Sequence[Hashable]) -> "Grouping":
        return cls(np.arange(len(states)), tuple(states))

    @classmethod
    def of(cls, labels: Any) -> "Grouping":
        codes, names = pd.factorize(pd.Series(labels, dtype=object))
        order = np.arange(len(names))
        if all(isinstance(name, int) for name in names):
            order = np.argsort(names)
        return cls(np.argsort(order)[codes], tuple(names[order]))

    @property
    def members(self) -> sparse.csr_array:
        """States by groups, with a 1 where one belongs to the other."""
        count = len(self.codes)
        return sparse.csr_array((np.ones(count), self.codes, np.arange(count + 1)))

    def shares(self, left: np.ndarray) -> np.ndarray:
        """How often each state is chosen when its group is set. ``left`` marks those with a row."""
        return left / np.maximum(np.bincount(self.codes, left), 1)[self.codes]


def as_grouping(value: Any, states: Sequence[Hashable]) -> Grouping:
    """From a label for each state in order, a dict from state to label, or lists of states."""
    if isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex):
        value = value.to_dict()
    if isinstance(value, Mapping):
        return _by_name(list(value.items()), states)
    labels = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(labels, Sequence) or isinstance(labels, str):
        raise InputError(f"grouping must be 'search' or a label for each state, not {value!r}.")
    if labels and all(isinstance(item, list | set | frozenset | range) for item in labels):
        return _by_name([(s, index) for index, group in enumerate(labels) for s in group], states)
    if len(labels) != len(states):
        raise InputError(
            f"grouping has {counted(len(labels), 'label')} for {counted(len(states), 'state')}. "
            f"Give one for each, in this order: {listing(states, 12)}."
        )
    for state, label in zip(states, labels, strict=True):
        if not isinstance(label, Hashable) or pd.isna(label) is True:
            raise InputError(f"grouping has {label!r} for state {state!r}. Give it a label.")
    return Grouping.of(
        [label.item() if isinstance(label, np.generic) else label for label in labels]
    )


def _by_name(pairs: list[tuple[Any, Any]], states: Sequence[Hashable]) -> Grouping:
    names, labels = dict.fromkeys(map(str, states)), {}
    for state, label in pairs:
        if str(state) not in names:
            raise unknown("state", state, names)
        if str(state) in labels:
            raise InputError(f"grouping has state {state!r} twice. Put it in one group.")
        labels[str(state)] = label
    if missing := [state for state in states if str(state) not in labels]:
        raise InputError(f"grouping leaves out {listing(missing)}. Put every state in a group.")
    return as_grouping([labels[str(state)] for state in states], states)


def coarse_grain(chain: Chain, grouping: Grouping) -> sparse.csr_array:
    """A group's row is the mean of its members' rows, and its column is the sum of theirs."""
    if len(grouping.names) == len(chain.states) and (np.diff(grouping.codes) > 0).all():
        return chain.tpm
    chosen = sparse.diags_array(grouping.shares(chain.totals > 0)) @ grouping.members
    return sparse.csr_array(chosen.T @ chain.tpm @ grouping.members)


def exact_scale(chain: Chain, grouping: Grouping) -> Scale:
    """The chain's matrix, taken at its word."""
    matrix = coarse_grain(chain, grouping)
    rows = np.count_nonzero(np.diff(matrix.indptr))
    spread = entr(matrix.sum(axis=0) / rows).sum() / BIT
    ei = max(0.0, float(spread - entr(matrix.data).sum() / rows / BIT))
    degeneracy = max(0.0, math.log2(len(grouping.names)) - float(spread))
    # What is left of a difference of equal entropies would be printed as 4e-16.
    ei, degeneracy = (value if value > 1e-13 else 0.0 for value in (ei, degeneracy))
    return Scale(
        states=grouping.names, matrix=matrix, ei=ei, degeneracy=degeneracy, low=ei, high=ei
    )
