"""From a sampler's densities to bounds that allow for Monte Carlo error."""

import math

import torch
from torch import Tensor

from repscope.analyses.effective_information.channel import Draws, Sampler, Stream

PILOT_ROWS = 128
REPLICATES = 16
STUDENT = 2.947  # Student's t at 99.5%, with REPLICATES - 1 degrees of freedom
# A mixture of densities is a density, so the upper bound stays one. This share of a Gaussian
# limits what one failed row can add to it.
_GAUSSIAN_SHARE = 0.002


class Run:
    """A sampler's replicates, which can be lengthened, and the bounds that they or a pilot show.

    Attributes:
        lower, gap: The sampled lower bound, and how far above it the upper one is.
        low, high, margin: The bounds widened for chance, and by how much on average.
        variance: Of the information in single rows.
        rows, next_rows: How many it has scored, and how many more would start or double it.
    """

    def __init__(self, sampler: Sampler, first_rows: int, gap: float | None = None) -> None:
        """Unless its ``gap`` is foreseen, it begins with a short pilot run."""
        self.sampler, self.rows, self.next_rows, self.evaluations = sampler, 0, first_rows, 0.0
        if gap is None:
            draws = Stream(sampler.channel, 2).draw(PILOT_ROWS // 2)
            values = _without_noise_energy(_terms(sampler, draws))
            # Many pilots are run, so their margins are five standard errors of independent rows.
            self._record(values, 5 * values.std(0) / math.sqrt(PILOT_ROWS))
        else:
            self.gap = gap
        self._stream = Stream(sampler.channel, REPLICATES)
        self._terms: list[Tensor] = []

    def extend(self, rows: int) -> None:
        draws = self._stream.draw(rows // REPLICATES)
        self._terms.append(_terms(self.sampler, draws).unflatten(0, (REPLICATES, -1)))
        self.evaluations += self.sampler.evaluations(rows)
        self.rows = self.next_rows = self.rows + len(draws.y)
        values = _without_noise_energy(torch.cat(self._terms, 1).flatten(0, 1))
        means = values.unflatten(0, (REPLICATES, -1)).mean(1)
        self._record(values, STUDENT * means.std(0) / math.sqrt(REPLICATES))

    def _record(self, values: Tensor, errors: Tensor) -> None:
        # A sample's spread says nothing of rows rarer than one in its size, so allow for one.
        margins = errors + (values.amax(0) - values.amin(0)) / len(values) + unseen(len(values))
        (lower, below), *uppers = zip(values.mean(0).tolist(), margins.tolist(), strict=True)
        upper, above = min(uppers, key=sum)
        self.lower, self.gap, self.variance = lower, upper - lower, float(values[:, 0].var())
        self.low, self.high, self.margin = lower - below, upper + above, (below + above) / 2


def unseen(rows: int) -> float:
    """The nats that a region could hold which is too small for any of these rows to have hit."""
    share = 3 / rows
    return share * (1 - math.log(share))


def _terms(sampler: Sampler, draws: Draws) -> Tensor:
    """For each row, ln p(y|x) − ln p(y) from below, from above and by a Gaussian; two controls."""
    channel = sampler.channel
    below, above = sampler.log_density(draws)
    gaussian = -(draws.y.square() / (1 + channel.variances) + channel.variances.log1p()).sum(1) / 2
    below = (below + math.log1p(-_GAUSSIAN_SHARE)).logaddexp(gaussian + math.log(_GAUSSIAN_SHARE))
    squares = draws.noise.square()
    own = -squares.sum(1) / 2
    leading = min(channel.n, channel.m)
    controls = [(part - 1).sum(1) for part in (squares[:, :leading], squares[:, leading:])]
    return torch.column_stack([own - above, own - below, own - gaussian, *controls])


def _without_noise_energy(terms: Tensor) -> Tensor:
    """Much of a row's information is the size of its noise, whose mean is known."""
    bounds, controls = terms[:, :3], terms[:, 3:]
    centred = controls - controls.mean(0)
    slopes = centred.T @ bounds / centred.square().sum(0).clamp_min(1e-30)[:, None]
    return bounds - controls @ slopes
