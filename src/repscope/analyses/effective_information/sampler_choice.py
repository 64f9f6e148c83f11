"""Which sampler to run, and for how long.

Every sampler's bounds hold for every map, so these choices set only the bracket's width and the
time. Samplers are tried from the cheapest up, and the bracket is what they all agree on.
"""

import math
from dataclasses import dataclass

from repscope.analyses.effective_information.annealing import (
    TUNING_STEPS,
    Annealing,
    Path,
    step_cost,
)
from repscope.analyses.effective_information.bounds import REPLICATES, Bounds, Run, pilot, unseen
from repscope.analyses.effective_information.channel import Channel, Sampler, Stream
from repscope.analyses.effective_information.guided import Decoder, Inverting, LinearGuess
from repscope.analyses.effective_information.nested import SHARED_BITS, Nested
from repscope.core.progress import task

_PILOT_ROWS = 128
_PILOT_STEPS = 250
_DRAWS = (4, 32, 256, 1024, 4096)
# Starts and draws. Many branches call for the first, and curved posteriors for the second.
_INVERSIONS = ((2, 16), (6, 32), (4, 256), (24, 64), (8, 1024), (96, 128), (48, 4096), (384, 512))
# Work of this many nanoseconds is not worth saving.
_TRIFLE = 1e7


@dataclass(frozen=True)
class SampledBounds:
    """Bounds on EI, with the samplers that gave them and the outputs that were scored."""

    low: float
    high: float
    samplers: tuple[str, ...]
    rows: int


@dataclass
class _Entry:
    """A sampler, and what is known of it so far.

    Attributes:
        bounds: What its run has shown, or until then its pilot, or another sampler's.
        gap: Between its bounds: measured, or until then foreseen.
    """

    run: Run
    bounds: Bounds
    gap: float
    first_rows: int
    measured: bool = False

    @property
    def next_rows(self) -> int:
        return self.run.rows or self.first_rows

    def cost(self, rows: int) -> float:
        return self.run.sampler.cost(rows, REPLICATES)

    def margin_at(self, rows: float) -> float:
        if self.run.rows:
            return self.bounds.margin * math.sqrt(self.run.rows / rows)
        # A pilot's margin is about four times what Sobol replicates of its size would give.
        return self.bounds.margin / 4 * math.sqrt(_PILOT_ROWS / rows)


def bracket(channel: Channel, effort: float) -> SampledBounds:
    if not channel.variances.any() and (rows := _rows_that_agree(channel, effort)):
        return SampledBounds(0.0, unseen(rows), (), rows)
    with task("Effective information", None):
        return _Search(channel, effort).finish()


class _Search:
    """Aims for a gap and a margin of ``goal`` nats each, with ``left`` nanoseconds to spend."""

    def __init__(self, channel: Channel, effort: float) -> None:
        self.channel, n = channel, channel.n
        self.goal = (0.03 if n <= 4 else 0.075 if n <= 16 else 0.1) / math.sqrt(effort)
        self.left = (
            effort * 1e9 * (1.5 if n <= 2 else 2 * n - 1 if n <= 4 else 15 if n <= 16 else 10)
        )
        self.rows = 1024 if n <= 16 else 256
        self.entries: list[_Entry] = []

    def finish(self) -> SampledBounds:
        if not self._close():
            self._offer_nested()
            self._anneal()
            while self._lengthen(min(self.entries, key=self._prospect)):
                pass
        # A sampler that has only borrowed its bounds comes after the one that lent them.
        lowest = max(self.entries, key=lambda entry: entry.bounds.low)
        highest = min(self.entries, key=lambda entry: entry.bounds.high)
        # Chance can cross the bounds of two samplers.
        low, high = sorted(max(0.0, end) for end in (lowest.bounds.low, highest.bounds.high))
        names = dict.fromkeys(entry.run.sampler.name for entry in (lowest, highest))
        return SampledBounds(
            low, high, tuple(names), max(_PILOT_ROWS, lowest.run.rows, highest.run.rows)
        )

    def _close(self) -> bool:
        """Whether a direct sampler closes the gap."""
        channel, decoder = self.channel, Decoder(self.channel)
        rungs: list[Sampler] = [
            *(Nested(channel, bits) for bits in range(10, SHARED_BITS, 2)),
            *(LinearGuess(channel, decoder, count) for count in _DRAWS[1:]),
            *(Inverting(channel, decoder, *sizes) for sizes in _INVERSIONS),
        ]
        rungs.sort(key=self._cost)
        # The first works at any width, and runs whatever it costs.
        if self._settles(self._pilot(LinearGuess(channel, decoder, _DRAWS[0]))):
            return True
        cheap = [rung for rung in rungs if self._cost(rung) < self.left / 10]
        return self._climb(cheap) or self._try_nested() or self._climb(rungs[len(cheap) :])

    def _cost(self, sampler: Sampler) -> float:
        return sampler.cost(self.rows, REPLICATES)

    def _climb(self, rungs: list[Sampler]) -> bool:
        for rung in rungs:
            if self._cost(rung) < 0.7 * self.left and not self._out_of_reach(rung):
                entry = self._pilot(rung)
                last = rung == Nested(self.channel, SHARED_BITS - 2) and entry.gap < 0.5
                if self._settles(entry) or (last and self._try_nested()):
                    return True
        return False

    def _try_nested(self) -> bool:
        plan = self._plan_nested()
        if plan is None or plan.gap > max(self.goal, 0.12):
            return False
        self.entries.append(plan)
        return self._lengthen(plan) and self._settles(plan)

    def _settles(self, entry: _Entry) -> bool:
        """Run a sampler for as long as its gap stays closed."""
        while entry.gap <= self.goal * (1.5 if entry.run.rows else 1):
            if not self._lengthen(entry):
                return bool(entry.run.rows)
        return False

    def _out_of_reach(self, sampler: Sampler) -> bool:
        """More draws raise a lower bound by at most the log of how many more they are."""
        best = max(entry.bounds.low for entry in self.entries)
        if isinstance(sampler, Nested):
            return sampler.bits * math.log(2) < best
        if isinstance(sampler, Inverting):
            # In many dimensions, a gap this wide is more than any count of starts can close.
            gaps = [entry.gap for entry in self.entries if isinstance(entry.run.sampler, Inverting)]
            return self.channel.n > 16 and min(gaps, default=0) > 10
        return isinstance(sampler, LinearGuess) and any(
            entry.bounds.lower + math.log(sampler.count / other.count) < best
            or entry.gap > 8 + 2 * math.log(sampler.count / other.count)
            for entry in self.entries
            if isinstance(other := entry.run.sampler, LinearGuess)
        )

    def _pilot(self, sampler: Sampler) -> _Entry:
        self.left -= sampler.cost(_PILOT_ROWS, 2)
        bounds = pilot(self.channel, sampler, _PILOT_ROWS)
        run = Run(self.channel, sampler)
        self.entries.append(_Entry(run, bounds, bounds.gap, self.rows, measured=True))
        return self.entries[-1]

    def _lengthen(self, entry: _Entry) -> bool:
        """Double a run if that is of use, or else take what the budget allows."""
        enough = entry.run.rows and entry.bounds.margin <= max(self.goal, entry.gap / 8)
        if enough and entry.cost(entry.next_rows) > _TRIFLE:
            return False
        for rows in (entry.next_rows, entry.next_rows // 2, entry.next_rows // 4):
            if rows >= _PILOT_ROWS and entry.cost(rows) <= self.left:
                self.left -= entry.cost(rows)
                entry.bounds = entry.run.extend(rows)
                entry.gap, entry.measured = entry.bounds.gap, True
                return True
        return False

    def _prospect(self, entry: _Entry) -> float:
        """Half the width that a sampler would reach with all that is left."""
        rounds = self.left / entry.cost(entry.next_rows)
        if not entry.run.rows and entry.cost(max(_PILOT_ROWS, entry.next_rows // 4)) > self.left:
            return math.inf
        return entry.gap / 2 + entry.margin_at(entry.run.rows + max(0, rounds) * entry.next_rows)

    def _plan_nested(self) -> _Entry | None:
        """A large set of candidates. A pilot would cost as much as the run, so it gets none."""
        tried = [entry for entry in self.entries if entry.measured]
        like = min(tried, key=lambda entry: entry.gap)
        # The gap is near ln(1 + c / candidates). c is at least exp(EI), and more where rows differ.
        known = max(entry.bounds.lower for entry in tried)
        known += like.bounds.variance / 2 if like.gap < 2 else 0
        if gaps := {e.run.sampler.bits: e.gap for e in tried if isinstance(e.run.sampler, Nested)}:
            gap = min(max(gaps[max(gaps)], 0.01), 50)
            known = max(gaps) * math.log(2) + math.log(math.expm1(gap))
        rows, plan = 2048 if self.channel.n <= 2 else 4096, None
        for bits in range(max(SHARED_BITS, int(known / math.log(2))), 32):
            sampler = Nested(self.channel, bits)
            if 2**bits * self.channel.cost > self.left or sampler.cost(rows, 1) > self.left:
                break
            gap = math.log1p(math.exp(known) / 2**bits)
            plan = _Entry(Run(self.channel, sampler), like.bounds, gap, rows)
            if gap <= self.goal:
                break
        return plan

    def _anneal(self) -> None:
        channel, rival = self.channel, min(self.entries, key=self._prospect)
        if rival.gap <= 4 * self.goal:
            return
        tuning = step_cost(channel, _PILOT_ROWS) * TUNING_STEPS
        trying = tuning + step_cost(channel, 2 * _PILOT_ROWS) * _PILOT_STEPS
        if trying > self.left / (5 if rival.gap < 3 else 2):
            return
        self.left -= tuning
        path = Path(channel, Stream(channel, 1).draw(_PILOT_ROWS))
        short = self._pilot(Annealing(path, _PILOT_STEPS))
        plans = []
        for rows in (128, 256, 512, 1024, 2048):
            for forward in (1, 3):
                # The budget goes in two halves, so that a rival can have the second.
                steps = int(self.left / 2 / step_cost(channel, rows * (forward + 1)))
                gap = short.gap * _PILOT_STEPS / max(1, steps)
                gap /= forward if gap < 2 else 1
                # The gap's two sides mostly cancel in the midpoint, and chance does not.
                plans.append((gap / 4 + short.margin_at(2 * rows), gap, steps, forward, rows))
        _, gap, steps, forward, rows = min(plans)
        if steps >= _PILOT_STEPS:
            run = Run(channel, Annealing(path, steps, forward))
            self.entries.append(_Entry(run, short.bounds, gap, rows))
        self._offer_nested()  # the last plan may no longer be affordable

    def _offer_nested(self) -> None:
        if plan := self._plan_nested():
            self.entries.append(plan)


def _rows_that_agree(channel: Channel, effort: float) -> int:
    """How many inputs were seen to give one output, or 0 if the map is not constant."""
    rounds = max(1, int(effort * min(128, 2e8 / 1024 / channel.cost)))
    if any(channel(channel.uniform(1024, channel.n)).any() for _ in range(rounds)):
        return 0
    return 1024 * rounds
