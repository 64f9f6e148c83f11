"""Which sampler to run, and for how long.

Every sampler's bounds hold for every map, so these choices set only their width and the work.
Samplers get a short pilot run in a fixed order, and the first whose bounds meet is run on, with
twice the rows each time. Work is counted in evaluations of the map.
"""

import math
from functools import partial

from repscope.analyses.effective_information.annealing import TUNING_STEPS, Annealing, AnnealingPath
from repscope.analyses.effective_information.bounds import PILOT_ROWS, REPLICATES, Run, unseen
from repscope.analyses.effective_information.channel import Channel, Sampler
from repscope.analyses.effective_information.importance import InverseImportance, LinearImportance
from repscope.analyses.effective_information.nested import SHARED_BITS, Nested
from repscope.analyses.effective_information.result import Bounds

_PILOT_STEPS = 250


def budget(channel: Channel, effort: float) -> float:
    """The evaluations allowed: more with each input, unless rows are long or the map is costly."""
    n, length = channel.n, channel.n + channel.m
    numbers = (2.7e8 if n <= 16 else 2e8) * min(1, 256 / length)
    work = 2e10 if n <= 2 else min(2e10 * n, 1.6e11)
    return effort * min(3e6 * max(2, n), numbers / length, work / channel.work)


def sample_bounds(channel: Channel, effort: float) -> Bounds:
    """What all the samplers that were tried agree on."""
    if not channel.variances.any():
        batches = max(1, int(min(128 * effort, budget(channel, effort) / 2**15)))
        if not any(channel(channel.uniform(1024, channel.n)).any() for _ in range(batches)):
            rows = 1024 * batches
            note = f"The map gave one output for all {rows:,} inputs that were tried."
            return Bounds(0.0, unseen(rows), {"n": rows, "samplers": []}, {"constant": note})
    search = _Search(channel, effort)
    if not search.closes_gap():
        search.spend_the_rest()
    runs = search.measured
    lowest, highest = max(runs, key=lambda r: r.low), min(runs, key=lambda r: r.high)
    # Chance can cross the bounds of two samplers.
    low, high = sorted(max(0.0, end) for end in (lowest.low, highest.high))
    names = list(dict.fromkeys(run.sampler.name for run in (lowest, highest)))
    return Bounds(low, high, {"n": max(PILOT_ROWS, lowest.rows, highest.rows), "samplers": names})


class _Search:
    """Aims for a gap and a margin of ``goal`` nats each, with ``left`` evaluations to spend."""

    def __init__(self, channel: Channel, effort: float) -> None:
        self.channel, n = channel, channel.n
        self.goal = (0.03 if n <= 4 else 0.075 if n <= 16 else 0.1) / math.sqrt(effort)
        self.left = budget(channel, effort)
        self.rows = 1024 if n <= 16 else 256
        self.is_costly = channel.scoring < 1  # nearly all the work is then the map's own
        self.measured: list[Run] = []

    def closes_gap(self) -> bool:
        """Whether a sampler's bounds meet, as they are tried from the least work up."""
        # Many branches call for more starts, and curved posteriors for more draws.
        linear, nested = partial(LinearImportance, self.channel), partial(Nested, self.channel)
        inverse = partial(InverseImportance, self.channel)  # starts, draws
        return (
            self._settles(self._pilot(linear(4)))  # works at any width, whatever the budget
            or self._try(linear(32), nested(10), nested(12), inverse(2, 16), nested(14))
            or (min(self._grid_gaps().values(), default=1) < 0.5 and self._try_large_grid())
            or self._try(inverse(6, 32), linear(256), inverse(4, 256), linear(1024))
            or self._try_large_grid()
            or self._try(inverse(24, 64), linear(4096), inverse(8, 1024), inverse(96, 128))
            or self._try(inverse(48, 4096), inverse(384, 512))
        )

    def spend_the_rest(self) -> None:
        """On whichever sampler has the least gap, as measured or as foreseen."""
        grid = self._large_grid()
        runs = [*self.measured, *filter(None, [grid])]
        # In one or two dimensions, a grid that is large enough at all beats annealing.
        if min(run.gap for run in runs) > 4 * self.goal and not (grid and self.channel.n <= 2):
            runs += filter(None, [self._annealing()])
        while runs:
            best = min(runs, key=lambda run: run.gap)
            if not self._double(best):
                if best.rows:
                    return
                runs.remove(best)

    def _try(self, *samplers: Sampler) -> bool:
        return any(
            self._settles(self._pilot(sampler))
            for sampler in samplers
            if sampler.evaluations(self.rows) < 0.7 * self.left and not self._is_hopeless(sampler)
        )

    def _try_large_grid(self) -> bool:
        run = self._large_grid(most_gap=max(self.goal, 0.12))
        if run is None or not self._double(run):
            return False
        # If it came close and took most of the budget, what is left would not do better.
        return self._settles(run) or (run.gap <= 4 * self.goal and run.evaluations > self.left)

    def _pilot(self, sampler: Sampler) -> Run:
        # A grid's pilot draws two sets of candidates, where its run draws one for each replicate.
        share = 2 / REPLICATES if self.is_costly and isinstance(sampler, Nested) else 1
        self.left -= share * sampler.evaluations(PILOT_ROWS)
        self.measured.append(Run(sampler, self.rows))
        return self.measured[-1]

    def _settles(self, run: Run) -> bool:
        """Lengthen a run for as long as its gap stays closed."""
        while run.gap <= self.goal * (1.5 if run.rows else 1):
            if not self._double(run):
                return bool(run.rows)
        return False

    def _double(self, run: Run) -> bool:
        """Double a run's rows if that is of use, or else add what the budget allows."""
        # A run this short is worth lengthening even when it has met its goal.
        is_short = run.evaluations < 2**16 / (1 + self.channel.map.widest)
        if run.rows and run.margin <= max(self.goal, run.gap / 8) and not is_short:
            return False
        for rows in (run.next_rows, run.next_rows // 2, run.next_rows // 4):
            if rows >= PILOT_ROWS and (work := run.sampler.evaluations(rows)) <= self.left:
                self.left -= work
                run.extend(rows)
                if run not in self.measured:
                    self.measured.append(run)
                return True
        return False

    def _is_hopeless(self, sampler: Sampler) -> bool:
        """More draws raise a lower bound by at most the log of how many more they are."""
        best = max(run.low for run in self.measured)
        if isinstance(sampler, Nested):
            return sampler.bits * math.log(2) < best
        alike = [run for run in self.measured if type(run.sampler) is type(sampler)]
        if isinstance(sampler, InverseImportance):
            # In many dimensions, a gap this wide is more than any count of starts can close.
            return self.channel.n > 16 and min((run.gap for run in alike), default=0) > 10
        gains = (math.log(sampler.evaluations(1) / run.sampler.evaluations(1)) for run in alike)
        return any(
            run.lower + gain < best or run.gap > 8 + 2 * gain
            for run, gain in zip(alike, gains, strict=True)
        )

    def _grid_gaps(self) -> dict[int, float]:
        return {r.sampler.bits: r.gap for r in self.measured if isinstance(r.sampler, Nested)}

    def _large_grid(self, most_gap: float = math.inf) -> Run | None:
        """The grid that should close the gap, or else the largest that the budget holds.

        It gets no pilot run, which would take as many evaluations as the run.
        """
        # The gap is near ln(1 + c / candidates). c is at least exp(EI), and more where rows differ.
        if gaps := self._grid_gaps():
            gap = min(max(gaps[max(gaps)], 0.01), 50)
            log_c = max(gaps) * math.log(2) + math.log(math.expm1(gap))
        else:
            best = min(self.measured, key=lambda run: run.gap)
            log_c = max(run.lower for run in self.measured)
            log_c += best.variance / 2 if best.gap < 2 else 0
        rows = 2048 if self.channel.n <= 2 else 4096
        least = max(SHARED_BITS, int(log_c / math.log(2)))
        enough = max(least, math.ceil((log_c - math.log(self.goal)) / math.log(2)))
        for bits in range(min(enough, int(math.log2(max(1, self.left))), 31), least - 1, -1):
            sampler, gap = Nested(self.channel, bits), math.log1p(math.exp(log_c) / 2**bits)
            if gap <= most_gap and sampler.evaluations(rows) <= self.left:
                return Run(sampler, rows, gap)
        return None

    def _annealing(self) -> Run | None:
        """With as many steps as the budget holds. Its gap falls in proportion to them."""
        per_step = PILOT_ROWS * (1 + self.channel.differentiable)
        if per_step * (TUNING_STEPS + 2 * _PILOT_STEPS) > self.left / 2:
            return None
        self.left -= per_step * TUNING_STEPS
        path = AnnealingPath(self.channel, PILOT_ROWS)
        short = self._pilot(Annealing(self.channel, path, _PILOT_STEPS))
        # A costly map's gradients are more work than they count as, and a rival may need the rest.
        allowed = self.left / 3 if self.is_costly else self.left
        # Rows and chains narrow the margin, and give way to steps while the gap is wide.
        for rows, forward in ((1024, 3), (512, 1), (256, 1), (128, 1)):
            steps = int(allowed / Annealing(self.channel, path, 1, forward).evaluations(rows))
            if (gap := short.gap * _PILOT_STEPS / max(1, steps)) < 1:
                break
        if steps < _PILOT_STEPS:
            return None
        return Run(Annealing(self.channel, path, steps, forward), rows, gap / forward)
