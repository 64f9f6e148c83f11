"""Importance sampling from proposals for the input, which are made from the output alone.

Its cost does not grow as the noise shrinks, so it serves where there are too many nats for nested
Monte Carlo.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from repscope.analyses.effective_information.channel import Channel, Draws, Sampler
from repscope.analyses.effective_information.nested import Grid
from repscope.analyses.effective_information.proposals import PRIOR, Proposals, posterior_factor

_MOST_ITERATIONS = 24
# The share of draws that come from the linear proposal, which covers what the search misses.
_DEFENCE = 0.04


class ImportanceSampler(Sampler):
    """Estimates p(y) by a mean of weights, for a batch of rows at a time."""

    @abstractmethod
    def _numbers_per_row(self) -> int: ...

    @abstractmethod
    def _log_weights(self, u: Tensor, y: Tensor) -> Tensor:
        """For each row, that of its true input ``u``, and then those of the draws."""

    def log_density(self, draws: Draws) -> tuple[Tensor, Tensor]:
        rows = max(4, self.channel.numbers_at_once // self._numbers_per_row())
        logs = torch.cat(list(map(self._log_weights, draws.u.split(rows), draws.y.split(rows))))
        # Equal counts on both sides make their biases nearly cancel in the midpoint of the bounds.
        count = math.log(logs.shape[1] - 1)
        return logs[:, 1:].logsumexp(1) - count, logs[:, :-1].logsumexp(1) - count


@dataclass(frozen=True)
class LinearImportance(ImportanceSampler):
    """Draws from the linear proposal: nearly exact for linear maps, and cheap at any width."""

    name = "importance sampling from a linear fit"
    draws: int

    def evaluations(self, rows: int) -> float:
        return rows * (self.draws + 1)

    def _numbers_per_row(self) -> int:
        return self.draws * min(64, max(self.channel.n, self.channel.m))

    def _log_weights(self, u: Tensor, y: Tensor) -> Tensor:
        channel, proposal = self.channel, self.channel.linear_proposal(y)
        first = torch.zeros(len(y), self.draws, dtype=torch.long, device=y.device)
        drawn = proposal.draw(first, channel.rand(len(y), self.draws, channel.n))
        points = torch.cat([u[:, None], drawn], 1)
        return _likelihood(channel, points, y) - proposal.log_ratio(points)[:, 0]


@dataclass(frozen=True)
class InverseImportance(ImportanceSampler):
    """Solves g(u) = y from several starts, and draws from a Gaussian around each solution."""

    name = "importance sampling around the map's inverses"
    starts: int
    draws: int

    def evaluations(self, rows: int) -> float:
        # A search takes about five Jacobians. Each draw is then scored under every proposal.
        search = 5 * self.starts * (self.channel.n + 2)
        scoring = (self.draws + self.starts) * (self.starts + 1) * self.channel.scoring
        return rows * (search + max(self.draws, scoring))

    def _numbers_per_row(self) -> int:
        n, m = self.channel.n, self.channel.m
        return self.starts * n * max(n, m, self.draws, self.starts) // 2

    def _log_weights(self, u: Tensor, y: Tensor) -> Tensor:
        channel = self.channel
        proposals, shares = self._propose(y, channel.linear_proposal(y))
        which = torch.multinomial(shares, self.draws, True, generator=channel.generator)
        drawn = proposals.draw(which, channel.rand(len(y), self.draws, channel.n))
        points = torch.cat([u[:, None], drawn], 1)
        mixture = (proposals.log_ratio(points) + shares.log()[..., None]).logsumexp(1)
        return _likelihood(channel, points, y) - mixture

    def _propose(self, y: Tensor, linear: Proposals) -> tuple[Proposals, Tensor]:
        channel, shape = self.channel, (len(y), self.starts)
        goals = y.repeat_interleave(self.starts, 0)
        u, out, slopes = _solve(channel, self._starts(y, linear).flatten(0, 1), goals)
        factor = posterior_factor(slopes)
        gradient = slopes @ (goals - out)[..., None] - PRIOR * u[..., None]
        mean = u + torch.cholesky_solve(gradient, factor, upper=True)[..., 0]
        # A map's curvature gives the posterior heavier tails than its linearisation has.
        widening = 1 + 0.15 / math.sqrt(channel.n)
        local = Proposals(mean.unflatten(0, shape), factor.unflatten(0, shape), widening)
        # Starts that reach the same solution split its share.
        crowding = local.log_ratio(u.unflatten(0, shape)).logsumexp(1)
        shares = (-(goals - out).square().sum(1).view(shape) / 2 - crowding).softmax(1)
        means = torch.cat([local.mean, linear.mean], 1)
        factors = torch.cat([local.factor, linear.factor.expand(len(y), 1, -1, -1)], 1)
        shares = torch.nn.functional.pad(shares * (1 - _DEFENCE), (0, 1), value=_DEFENCE)
        return Proposals(means, factors, widening), shares

    def _starts(self, y: Tensor, linear: Proposals) -> Tensor:
        """The candidates whose outputs are nearest, or the linear proposal where it is nearer."""
        channel = self.channel
        candidates = Grid(channel, max(10, self.starts.bit_length() + 5)).draw()
        out = channel(candidates)
        halves = out.square().sum(1) / 2
        distances = (torch.addmm(halves, part, out.T, alpha=-1) for part in y.split(256))
        nearest = torch.cat([part.topk(self.starts, largest=False).indices for part in distances])
        starts, mode = candidates[nearest], linear.mean[:, 0].clamp(-1, 1)
        better = (y - channel(mode)).norm(dim=1) < (y - out[nearest[:, -1]]).norm(dim=1)
        starts[better, -1] = mode[better]
        return starts


def _solve(channel: Channel, u: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Damped Gauss-Newton in the cube: the solutions, their outputs and their slopes."""
    out = channel(u)
    slopes = channel.slopes(u, out)
    length = torch.ones_like(u[:, :1])
    live = torch.arange(len(u), device=u.device)
    for _ in range(_MOST_ITERATIONS):
        here, error, slope = u[live], y[live] - out[live], slopes[live]
        gradient = (slope @ error[..., None])[..., 0]
        free = (here.abs() < 1) | (gradient * here < 0)
        gradient = (gradient * free)[..., None]
        factor = posterior_factor(slope * free[..., None])
        step = torch.cholesky_solve(gradient, factor, upper=True)
        # A step that promises less than this is well inside the posterior's own width.
        going = (step * gradient).sum((1, 2)) * length[live, 0] > 0.2
        live, trial = live[going], (here + length[live] * step[..., 0])[going].clamp_(-1, 1)
        if not len(live):
            break
        reached = channel(trial)
        better = (y[live] - reached).square().sum(1) < error[going].square().sum(1)
        length[live] = (length[live] * torch.where(better, 2, 0.25)[:, None]).clamp_max(1)
        if len(moved := live[better]):
            u[moved], out[moved] = trial[better], reached[better]
            slopes[moved] = channel.slopes(trial[better], reached[better])
        live = live[length[live, 0] > 1e-3]
    return u, out, slopes


def _likelihood(channel: Channel, points: Tensor, y: Tensor) -> Tensor:
    return (channel(points) - y[:, None]).square_().sum(-1) / -2
