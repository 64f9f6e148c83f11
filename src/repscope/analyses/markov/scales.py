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
from repscope.stats.counts import indicators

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
        """log₂ of the number of states, less the rows' mean entropy."""
        return self.ei + self.degeneracy

    @property
    def effectiveness(self) -> float:
        """``ei`` over log₂ of the number of states. Undefined for one state."""
        return self._share(self.ei)

    @property
    def determinism_coefficient(self) -> float:
        """``determinism`` over log₂ of the number of states. Undefined for one state."""
        return self._share(self.determinism)

    @property
    def degeneracy_coefficient(self) -> float:
        """``degeneracy`` over log₂ of the number of states. Undefined for one state."""
        return self._share(self.degeneracy)

    @property
    def tpm(self) -> pd.DataFrame:
        """The transition matrix, with a row for the state now and a column for the next."""
        n = len(self.states)
        memory.require(8 * n**2, f"A table of {n:,} states", "Use .matrix, which is sparse.")
        names = pd.Index(self.states, tupleize_cols=False)
        return pd.DataFrame(self.matrix.toarray(), names.rename("now"), names.rename("next"))

    def _share(self, bits: float) -> float:
        if len(self.states) == 1:
            raise UndefinedError("One state can hold no information, so there is no share of it.")
        return bits / math.log2(len(self.states))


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
        numbered = all(isinstance(name, int) for name in names)
        order = np.argsort(names) if numbered else np.arange(len(names))
        return cls(np.argsort(order)[codes], tuple(names[order]))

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
    return Grouping.of([x.item() if isinstance(x, np.generic) else x for x in labels])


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


def exact_scale(chain: Chain, grouping: Grouping) -> Scale:
    """The chain's matrix, taken at its word."""
    matrix, names = chain.tpm, grouping.names
    if not np.array_equal(grouping.codes, np.arange(len(chain.states))):
        # A group's row is the mean of its members' rows, and its column is the sum of theirs.
        members = indicators(grouping.codes)
        chosen = sparse.diags_array(grouping.shares(chain.totals > 0)) @ members
        matrix = sparse.csr_array(chosen.T @ matrix @ members)
    rows = np.count_nonzero(np.diff(matrix.indptr))
    spread = entr(matrix.sum(axis=0) / rows).sum() / BIT
    ei = max(0.0, float(spread - entr(matrix.data).sum() / rows / BIT))
    degeneracy = max(0.0, math.log2(len(names)) - float(spread))
    # What is left of a difference of equal entropies would be printed as 4e-16.
    ei, degeneracy = (value if value > 1e-13 else 0.0 for value in (ei, degeneracy))
    return Scale(states=names, matrix=matrix, ei=ei, degeneracy=degeneracy, low=ei, high=ei)
