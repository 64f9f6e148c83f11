"""From a sampler's densities to a bracket that allows for Monte Carlo error."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from repscope.analyses.effective_information.channel import Channel, Draws, Sampler, Stream

REPLICATES = 16
STUDENT = 2.947  # Student's t at 99.5%, with REPLICATES - 1 degrees of freedom
# A mixture of densities is a density, so the upper bound stays one. This share of a Gaussian
# limits what one failed row can add to it.
_GAUSSIAN_SHARE = 0.002


@dataclass(frozen=True)
class Bounds:
    """Stochastic bounds on EI, and how far each may be off by chance.

    Attributes:
        variance: Of the information in single rows.
    """

    lower: float
    upper: float
    lower_margin: float
    upper_margin: float
    variance: float

    @property
    def low(self) -> float:
        return self.lower - self.lower_margin

    @property
    def high(self) -> float:
        return self.upper + self.upper_margin

    @property
    def gap(self) -> float:
        return self.upper - self.lower

    @property
    def margin(self) -> float:
        return (self.lower_margin + self.upper_margin) / 2


def pilot(channel: Channel, sampler: Sampler, rows: int) -> Bounds:
    """A quick look. Many are taken, so its margins are five standard errors of independent rows."""
    terms = _terms(channel, sampler, Stream(channel, 2).draw(rows // 2))
    bounds = _without_noise_energy(terms)
    return _widened(bounds, 5 * bounds.std(0) / math.sqrt(rows))


class Run:
    """A sampler's replicates, which can be lengthened."""

    def __init__(self, channel: Channel, sampler: Sampler) -> None:
        self.channel, self.sampler, self.rows = channel, sampler, 0
        self._stream = Stream(channel, REPLICATES)
        self._terms: list[Tensor] = []

    def extend(self, rows: int) -> Bounds:
        draws = self._stream.draw(rows // REPLICATES)
        self._terms.append(_terms(self.channel, self.sampler, draws).unflatten(0, (REPLICATES, -1)))
        self.rows += len(draws.y)
        bounds = _without_noise_energy(torch.cat(self._terms, 1).flatten(0, 1))
        means = bounds.unflatten(0, (REPLICATES, -1)).mean(1)
        return _widened(bounds, STUDENT * means.std(0) / math.sqrt(REPLICATES))


def unseen(rows: int) -> float:
    """The nats that a region could hold which is too small for any of these rows to have hit."""
    share = 3 / rows
    return share * (1 - math.log(share))


def _terms(channel: Channel, sampler: Sampler, draws: Draws) -> Tensor:
    """For each row, ln p(y|x) − ln p(y) from below, from above and by a Gaussian; two controls."""
    below, above = sampler.log_density(draws)
    gaussian = channel.gaussian_log_density(draws.y)
    below = torch.logaddexp(
        below + math.log1p(-_GAUSSIAN_SHARE), gaussian + math.log(_GAUSSIAN_SHARE)
    )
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


def _widened(bounds: Tensor, errors: Tensor) -> Bounds:
    # The spread of a sample says nothing of rows rarer than one in its size, so allow for one.
    rows = len(bounds)
    margins = errors + (bounds.amax(0) - bounds.amin(0)) / rows + unseen(rows)
    means, margin = bounds.mean(0).tolist(), margins.tolist()
    upper = min((1, 2), key=lambda column: means[column] + margin[column])
    return Bounds(means[0], means[upper], margin[0], margin[upper], float(bounds[:, 0].var()))
