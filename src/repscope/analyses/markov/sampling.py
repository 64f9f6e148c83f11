"""Effective information from counted transitions, without the bias of a small sample.

The steps out of each state are a sample of its row. Every state weighs the same in EI however
seldom it was visited, so each is a stratum of its own in all that follows.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse
from scipy.special import entr

from repscope.analyses.information.counting import SPARSE
from repscope.analyses.information.variables import joint_codes
from repscope.analyses.markov.chain import Chain
from repscope.analyses.markov.scales import BIT, Grouping, Scale, exact_scale

# No correction can be trusted where a few seldom-visited states may leave this many nats of bias.
_MOST_DOUBT = 0.04
_Z, _ONE_SIDED = 1.96, 1.645


@dataclass(frozen=True, eq=False)
class Steps:
    """A chain's counted steps at one scale. Arrays have an entry for each kind of step seen."""

    chain: Chain
    grouping: Grouping

    @cached_property
    def _cells(self) -> sparse.coo_array:
        return self.chain.weights.tocoo()

    @cached_property
    def _visits(self) -> np.ndarray:
        return self.chain.totals[self._cells.row]

    @cached_property
    def _sources(self) -> np.ndarray:
        return self.grouping.codes[self._cells.row]

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.grouping.codes[self._cells.col]

    @cached_property
    def _rows(self) -> int:
        return len(np.unique(self._sources))

    @cached_property
    def _own(self) -> np.ndarray:
        """One step's share of its group's row."""
        return self.grouping.shares(self.chain.totals > 0)[self._cells.row] / self._visits

    @cached_property
    def _weight(self) -> np.ndarray:
        """The share of the whole that all steps of a kind have."""
        return self._own * self._cells.data / self._rows

    @cached_property
    def _entry(self) -> np.ndarray:
        """The entry of the grouped matrix that a step counts towards."""
        return _sum_by(joint_codes(self._sources, self._targets), self._weight) * self._rows

    @cached_property
    def _mean_entry(self) -> np.ndarray:
        return _sum_by(self._targets, self._weight)

    @cached_property
    def _lone(self) -> np.ndarray:
        """For each group, the share of its row that rests on single steps."""
        lone = self._own > (0.5 + 1e-9) * self._entry
        return np.bincount(self._sources, self._weight * lone) * self._rows

    @property
    def _doubt(self) -> float:
        """About the most bias that the jackknife leaves. It all stays where no step recurs."""
        return float((self._lone**3).sum() / self._rows * math.log(len(self.grouping.names)))

    @property
    def too_few(self) -> bool:
        return bool(self._lone.sum() / self._rows > SPARSE or self._doubt > _MOST_DOUBT)

    @cached_property
    def _shortfalls(self) -> tuple[float, float]:
        """How much counting understates the mean row's entropy, and the rows' mean entropy."""
        return (
            self._jackknife(self._mean_entry, self._own / self._rows),
            self._jackknife(self._entry, self._own) / self._rows,
        )

    @cached_property
    def _pointwise(self) -> np.ndarray:
        return np.log(self._entry / self._mean_entry)

    @property
    def counted(self) -> float:
        """EI of the observed frequencies, in nats. EI is convex, so on average this is too high."""
        return float(self._weight @ self._pointwise)

    @property
    def corrected(self) -> float:
        return self.counted + self._shortfalls[0] - self._shortfalls[1]

    @property
    def influence(self) -> np.ndarray:
        return self._deviations(self._pointwise)

    def error(self, influence: np.ndarray) -> float:
        """The standard error of a sum to which each step adds its ``influence``."""
        return math.sqrt(self._cells.data @ influence**2)

    @property
    def hidden_reach(self) -> float:
        """What a 95% interval needs beyond the spread of the steps that were seen."""
        step = self._own / self._rows
        bias = abs(self.counted - self.corrected)
        # The excess of the count is a chi-square, whose spread follows from its mean; and steps
        # rarer than one in a state's visits were missed.
        unseen = 2 * math.sqrt(self._cells.data @ (step**2 / self._visits))
        return math.hypot(2 * math.sqrt(bias * (self._weight @ step)), bias / 4, unseen)

    def scale(self, corrected: bool) -> Scale:
        plain = exact_scale(self.chain, self.grouping)
        degeneracy = plain.degeneracy - self._shortfalls[0] / BIT
        if self.too_few:
            degeneracy = self._degeneracy_at_least() / BIT
        degeneracy = max(0.0, degeneracy)
        most = min(math.log2(len(plain.states)) - degeneracy, math.log2(self._rows))
        reach = math.hypot(_Z * self.error(self.influence), self.hidden_reach)
        if self.too_few:
            ends = (self.at_least(_ONE_SIDED),) * 2 + (self.counted + reach,)
        else:
            ends = (self.corrected, self.corrected - reach - self._doubt, self.corrected + reach)
        ei, low, high = (min(max(0.0, end / BIT), most) for end in ends)
        if not corrected:
            return replace(plain, low=low, high=high)
        return replace(
            plain, ei=ei, degeneracy=degeneracy, low=low, high=high, lower_bound=self.too_few
        )

    def at_least(self, errors: float) -> float:
        """A lower bound on EI that holds however few the steps are.

        A row that is one step cannot be checked against another, so it is given no credit.
        """
        checked = self._own < 1 - 1e-9
        rows = max(1, self._rows - int(np.count_nonzero(~checked)))
        mean_entry = _sum_by(self._targets, self._weight * checked) * self._rows
        mean_entry = (mean_entry + self._held_out - self._entry) / rows
        known = checked & (mean_entry > 1e-14)
        ratios = np.divide(self._held_out, mean_entry, np.ones(len(known)), where=known)
        return self._bound(ratios, errors, checked)

    def _degeneracy_at_least(self) -> float:
        mean_entry = np.maximum(self._mean_entry + (self._held_out - self._entry) / self._rows, 0)
        return self._bound(mean_entry * len(self.grouping.names), _ONE_SIDED, np.True_)

    @cached_property
    def _held_out(self) -> np.ndarray:
        """A step's entry, by all the other steps."""
        return np.maximum(self._entry - self._own, 0) / np.maximum(1 - self._own, 1e-9)

    def _bound(self, ratios: np.ndarray, errors: float, varying: np.ndarray | np.bool) -> float:
        """A divergence is at least the mean log of any guess at its ratio, here blended with 1."""
        floor = math.sqrt(self._weight @ (varying * self._own / self._rows / self._visits))

        def shortfall(trust: float) -> float:
            terms = np.log1p(trust * (ratios - 1))
            # Steps of one kind vouch for each other, so each coincidence is counted twice.
            error = math.sqrt(2) * self.error(varying * self._deviations(terms))
            return errors * math.hypot(error, floor) - float(self._weight @ terms)

        most = 1 - 1 / max(2, self._cells.data.sum())
        return -scipy.optimize.minimize_scalar(shortfall, bounds=(0, most)).fun

    def _deviations(self, terms: np.ndarray) -> np.ndarray:
        """Each step's pull on the weighted sum of ``terms``, away from what its state gives."""
        counts, visits = self._cells.data, self._visits
        usual = _sum_by(self._cells.row, counts * terms) / visits
        # One visit shows no spread of its own, so it is set against all the steps.
        apart = np.where(visits > 1, terms - usual, terms - self._weight @ terms)
        return apart * self._own / self._rows * np.sqrt(visits / np.maximum(visits - 1, 1))

    def _jackknife(self, entry: np.ndarray, own: np.ndarray) -> float:
        """The bias in the entropy of mixtures of rows, from leaving out each step in turn.

        ``entry`` is the mixture's probability of a step's target, and ``own`` is that step's part.
        """
        state, counts, visits = self._cells.row, self._cells.data, self._visits
        alike = _sum_by(joint_codes(state, self._targets), counts)
        others = np.maximum(visits - 1, 1)
        # Without one step, the state's other steps weigh more, and that step's target loses it.
        raised = entry + own * alike / others
        lowered = np.maximum(raised - own * visits / others, 0)
        change = counts * (
            visits * (entr(raised) - entr(entry)) / alike + entr(lowered) - entr(raised)
        )
        return -float(change @ ((visits - 1) / visits))


def gain_interval(micro: Steps, macro: Steps, errors: float = _Z) -> tuple[float, float]:
    """Where macro less micro EI lies, in bits. Both come from the same steps, and err together."""
    paired = micro.error(macro.influence - micro.influence)
    reach = math.hypot(errors * paired, *(s.hidden_reach * errors / _Z for s in (micro, macro)))
    (micro_low, micro_high), (macro_low, macro_high) = (
        (max(0.0, s.at_least(errors)), s.counted)
        if s.too_few
        else (max(0.0, s.corrected - s._doubt), max(0.0, s.corrected))
        for s in (micro, macro)
    )
    return (macro_low - micro_high - reach) / BIT, (macro_high - micro_low + reach) / BIT


def halves(chain: Chain, rng: np.random.Generator) -> tuple[Chain, Chain]:
    """Each state's steps, dealt at random into two chains. The second gets any odd one."""
    first = chain.weights.copy()
    for start, stop in zip(first.indptr[:-1], first.indptr[1:], strict=True):
        counts = first.data[start:stop].astype(np.int64)
        # numpy deals exactly from fewer than 10⁹, and beyond that a coin for each step is as good.
        first.data[start:stop] = (
            rng.multivariate_hypergeometric(counts, counts.sum() // 2)
            if 0 < counts.sum() < 10**9
            else rng.binomial(counts, 0.5)
        )
    second = chain.weights - first
    first.eliminate_zeros()
    return replace(chain, weights=first), replace(chain, weights=second)


def _sum_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each entry, the sum of the values that share its code."""
    return np.bincount(codes, values)[codes]
