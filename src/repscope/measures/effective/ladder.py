"""Which sampler to run, and for how long.

Every sampler's bounds hold for every map, so these choices set only the bracket's width and the
time. Samplers are tried from the cheapest up, and the bracket is what they all agree on.
"""

import math
from dataclasses import dataclass

from repscope.core.progress import task
from repscope.measures.effective.annealing import TUNING_STEPS, Annealing, Path, step_cost
from repscope.measures.effective.bounds import REPLICATES, Bounds, Run, pilot, unseen
from repscope.measures.effective.channel import Channel, Sampler, Stream
from repscope.measures.effective.guided import Decoder, Inverting, Linear
from repscope.measures.effective.nested import Nested

_PILOT_ROWS = 128
_PILOT_STEPS = 250
# Starts and draws. Many branches call for the first, and curved posteriors for the second.
_INVERSIONS = ((2, 16), (6, 32), (6, 256), (24, 64), (12, 1024), (96, 128), (48, 4096), (384, 512))
_MOST_CANDIDATE_NUMBERS = 2**25


@dataclass(frozen=True)
class Bracket:
    """Bounds on EI, with the samplers that gave them and the outputs that were scored."""

    low: float
    high: float
    samplers: tuple[str, ...]
    rows: int


@dataclass
class _Entry:
    """A sampler, and what is known of it so far."""

    run: Run
    bounds: Bounds
    first_rows: int

    @property
    def next_rows(self) -> int:
        return self.run.rows or self.first_rows

    def cost(self, rows: int) -> float:
        return self.run.sampler.cost(rows, REPLICATES)

    def margin_at(self, rows: float) -> float:
        if self.run.rows:
            return self.bounds.margin * math.sqrt(self.run.rows / rows)
        # A pilot's margin is about three times what Sobol replicates of its size would give.
        return self.bounds.margin / 3 * math.sqrt(_PILOT_ROWS / rows)


def bracket(channel: Channel, effort: float) -> Bracket:
    if not channel.variances.any() and (rows := _rows_that_agree(channel, effort)):
        return Bracket(0.0, unseen(rows), (), rows)
    with task("Effective information", None):
        return _Search(channel, effort).finish()


class _Search:
    def __init__(self, channel: Channel, effort: float) -> None:
        self.channel, n = channel, channel.n
        self.goal = (0.03 if n <= 4 else 0.075) / math.sqrt(effort)
        self.left = effort * 1e9 * (1.5 if n <= 2 else min(12, 2 * n - 1))
        self.rows = 1024 if n <= 16 else 256
        self.entries: list[_Entry] = []

    def finish(self) -> Bracket:
        if not self._climb():
            self._add_annealing()
            while self._lengthen(min(self.entries, key=self._prospect)):
                pass
        lowest = max(self.entries, key=lambda entry: entry.bounds.low)
        highest = min(self.entries, key=lambda entry: entry.bounds.high)
        # Chance can cross the bounds of two samplers.
        low, high = sorted(max(0.0, end) for end in (lowest.bounds.low, highest.bounds.high))
        names = dict.fromkeys(entry.run.sampler.name for entry in (lowest, highest))
        return Bracket(low, high, tuple(names), max(_PILOT_ROWS, lowest.run.rows, highest.run.rows))

    def _climb(self) -> bool:
        """Whether a direct sampler closes the gap."""
        for sampler in sorted(self._rungs(), key=lambda rung: rung.cost(self.rows, REPLICATES)):
            affordable = sampler.cost(self.rows, REPLICATES) < 0.7 * self.left
            # One sampler that works at any width runs, whatever it costs.
            tried = any(isinstance(entry.run.sampler, Linear) for entry in self.entries)
            if not (affordable or (isinstance(sampler, Linear) and not tried)):
                continue
            if self._out_of_reach(sampler):
                continue
            entry = self._pilot(sampler)
            if entry.bounds.gap <= self.goal:
                while entry.bounds.gap <= 1.5 * self.goal and self._lengthen(entry):
                    pass
                if entry.run.rows and entry.bounds.gap <= 1.5 * self.goal:
                    return True
        return False

    def _rungs(self) -> list[Sampler]:
        channel, decoder = self.channel, Decoder(self.channel)
        width = max(channel.n, channel.m)
        return [
            *(
                Nested(channel, b)
                for b in range(10, 25, 2)
                if width << b <= _MOST_CANDIDATE_NUMBERS
            ),
            *(Linear(channel, decoder, count) for count in (4, 32, 256, 1024, 4096)),
            *(Inverting(channel, decoder, *sizes) for sizes in _INVERSIONS),
        ]

    def _out_of_reach(self, sampler: Sampler) -> bool:
        """More draws raise a lower bound by at most the log of how many more they are."""
        best = max((entry.bounds.low for entry in self.entries), default=0)
        if isinstance(sampler, Nested):
            return sampler.bits * math.log(2) < best
        if isinstance(sampler, Linear):
            return any(
                entry.bounds.lower + math.log(sampler.count / other.count) < best
                or entry.bounds.gap > 8 + 2 * math.log(sampler.count / other.count)
                for entry in self.entries
                if isinstance(other := entry.run.sampler, Linear)
            )
        return False

    def _pilot(self, sampler: Sampler) -> _Entry:
        self.left -= sampler.cost(_PILOT_ROWS, 2)
        bounds = pilot(self.channel, sampler, _PILOT_ROWS)
        self.entries.append(_Entry(Run(self.channel, sampler), bounds, self.rows))
        return self.entries[-1]

    def _lengthen(self, entry: _Entry) -> bool:
        """Double a run if that is of use, or else take what the budget allows."""
        if entry.run.rows and entry.bounds.margin <= max(self.goal, entry.bounds.gap / 8):
            return False
        for rows in (entry.next_rows, entry.next_rows // 2, entry.next_rows // 4):
            if rows >= _PILOT_ROWS and entry.cost(rows) <= self.left:
                self.left -= entry.cost(rows)
                entry.bounds = entry.run.extend(rows)
                return True
        return False

    def _prospect(self, entry: _Entry) -> float:
        """Half the width that a sampler would reach with all that is left."""
        more = max(0, self.left) / entry.cost(entry.next_rows) * entry.next_rows
        return entry.bounds.gap / 2 + entry.margin_at(max(1, entry.run.rows + more))

    def _add_annealing(self) -> None:
        channel, rival = self.channel, min(self.entries, key=self._prospect)
        if rival.bounds.gap <= 4 * self.goal:
            return
        trying = step_cost(channel, 2 * _PILOT_ROWS) * (TUNING_STEPS + _PILOT_STEPS)
        if trying > self.left / 3:
            return
        self.left -= step_cost(channel, _PILOT_ROWS) * TUNING_STEPS
        path = Path(channel, Stream(channel, 1).draw(_PILOT_ROWS))
        short = self._pilot(Annealing(path, _PILOT_STEPS))
        plans = []
        for rows in (128, 256, 512, 1024, 2048):
            for forward in (1, 3):
                # The budget goes in two halves, so that a rival can have the second.
                steps = int(self.left / 2 / step_cost(channel, rows * (forward + 1)))
                gap = short.bounds.gap * _PILOT_STEPS / max(1, steps)
                if gap < 2:
                    gap /= forward
                # The gap's two sides mostly cancel in the midpoint, and chance does not.
                plans.append((gap / 4 + short.margin_at(2 * rows), gap, steps, forward, rows))
        _, gap, steps, forward, rows = min(plans)
        if steps >= _PILOT_STEPS and gap < rival.bounds.gap:
            longer = _Entry(Run(channel, Annealing(path, steps, forward)), short.bounds, rows)
            self.entries.append(longer)
            self._lengthen(longer)


def _rows_that_agree(channel: Channel, effort: float) -> int:
    """How many inputs were seen to give one output, or 0 if the map is not constant."""
    rounds = max(1, int(effort * min(128, 2e8 / 1024 / channel.cost)))
    if any(channel(channel.uniform(1024, channel.n)).any() for _ in range(rounds)):
        return 0
    return 1024 * rounds
