"""Importance sampling from guesses at the input, which are made from the output alone.

Its cost does not grow as the noise shrinks, so it serves where there are too many nats for nested
Monte Carlo.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from repscope.analyses.effective_information.channel import Channel, Draws
from repscope.analyses.effective_information.nested import Grid
from repscope.analyses.effective_information.truncated import PRIOR, Guesses, posterior_factor

_NUMBERS_AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
_MOST_ITERATIONS = 24
# The share of draws that come from the linear guess, which covers what the search misses.
_DEFENCE = 0.04


class Decoder:
    """The guess that the map's best linear fit gives, with the misfit counted as noise."""

    def __init__(self, channel: Channel) -> None:
        misfit, axes = torch.linalg.eigh(channel.residual)
        whitening = axes / (1 + misfit.clamp_min(0)).sqrt()
        slopes = channel.slope @ whitening
        self.factor = posterior_factor(slopes)
        self.weights = torch.cholesky_solve(slopes @ whitening.T, self.factor, upper=True).T

    def __call__(self, y: Tensor) -> Guesses:
        return Guesses((y @ self.weights)[:, None], self.factor)


@dataclass(frozen=True)
class LinearGuess:
    """Draws from the linear guess. It is nearly exact for linear maps, and cheap at any width."""

    name: ClassVar[str] = "importance sampling from a linear fit"
    channel: Channel
    decoder: Decoder
    count: int

    def cost(self, rows: int, replicates: int) -> float:
        n = self.channel.n
        return rows * (self.count + 1) * (self.channel.cost + 100 + 130 * n + n * n / 5) + 3e5 * n

    def log_density(self, draws: Draws) -> tuple[Tensor, Tensor]:
        channel, found = self.channel, []
        width = self.count * max(channel.n, channel.m)
        for u, y in _batches(draws, min(width, 64 * self.count)):
            guesses = self.decoder(y)
            unit = channel.unit(len(y), self.count, channel.n)
            first = torch.zeros(unit.shape[:2], dtype=torch.long, device=y.device)
            points = torch.cat([u[:, None], guesses.draw(first, unit)], 1)
            found.append(_likelihood(channel, points, y) - guesses.log_ratio(points)[:, 0])
        return both_means(torch.cat(found))


@dataclass(frozen=True)
class Inverting:
    """Solves g(u) = y from several starts, and draws from a Gaussian around each solution."""

    name: ClassVar[str] = "importance sampling around the map's inverses"
    channel: Channel
    decoder: Decoder
    starts: int
    count: int

    @property
    def _bits(self) -> int:
        return max(10, self.starts.bit_length() + 5)

    def cost(self, rows: int, replicates: int) -> float:
        n, m, row = self.channel.n, self.channel.m, self.channel.cost
        search = 5 * self.starts * ((n + 2) * row + n * n * (m + n) / 4 + 250 * n + 800)
        densities = (self.count + self.starts) * (self.starts + 1) * (50 * n + n * n / 4)
        drawing = self.count * (row + 200 * n + 3 * n * n)
        return rows * (search + densities + drawing + 2**self._bits * (4 + m / 10)) + 1e7

    def log_density(self, draws: Draws) -> tuple[Tensor, Tensor]:
        n, m = self.channel.n, self.channel.m
        width = self.starts * n * max(n, m, self.count, self.starts) // 2
        return both_means(torch.cat([self._weights(u, y) for u, y in _batches(draws, width)]))

    def _weights(self, u: Tensor, y: Tensor) -> Tensor:
        channel, linear = self.channel, self.decoder(y)
        guesses, shares = self._guess(y, linear)
        which = torch.multinomial(shares, self.count, True, generator=channel.generator)
        drawn = guesses.draw(which, channel.unit(len(y), self.count, channel.n))
        points = torch.cat([u[:, None], drawn], 1)
        mixture = (guesses.log_ratio(points) + shares.log()[..., None]).logsumexp(1)
        return _likelihood(channel, points, y) - mixture

    def _guess(self, y: Tensor, linear: Guesses) -> tuple[Guesses, Tensor]:
        channel, shape = self.channel, (len(y), self.starts)
        goals = y.repeat_interleave(self.starts, 0)
        u, out, slopes = _solve(channel, self._starts(y, linear).flatten(0, 1), goals)
        factor = posterior_factor(slopes)
        gradient = slopes @ (goals - out)[..., None] - PRIOR * u[..., None]
        mean = u + torch.cholesky_solve(gradient, factor, upper=True)[..., 0]
        # A map's curvature gives the posterior heavier tails than its linearisation has.
        widening = 1 + 0.15 / math.sqrt(channel.n)
        local = Guesses(mean.unflatten(0, shape), factor.unflatten(0, shape), widening)
        # Starts that reach the same solution split its share.
        crowding = local.log_ratio(u.unflatten(0, shape)).logsumexp(1)
        shares = (-(goals - out).square().sum(1).view(shape) / 2 - crowding).softmax(1)
        guesses = Guesses(
            torch.cat([local.mean, linear.mean], 1),
            torch.cat([local.factor, linear.factor.expand(len(y), 1, -1, -1)], 1),
            widening,
        )
        return guesses, torch.nn.functional.pad(shares * (1 - _DEFENCE), (0, 1), value=_DEFENCE)

    def _starts(self, y: Tensor, linear: Guesses) -> Tensor:
        """The candidates whose outputs are nearest, or the linear guess where it is nearer."""
        channel = self.channel
        candidates = Grid(channel, self._bits).draw()
        out = channel(candidates)
        halves = out.square().sum(1) / 2
        nearest = torch.cat(
            [
                torch.addmm(halves, part, out.T, alpha=-1).topk(self.starts, largest=False).indices
                for part in y.split(256)
            ]
        )
        starts, guess = candidates[nearest], linear.mean[:, 0].clamp(-1, 1)
        better = (y - channel(guess)).norm(dim=1) < (y - out[nearest[:, -1]]).norm(dim=1)
        starts[better, -1] = guess[better]
        return starts


def both_means(logs: Tensor) -> tuple[Tensor, Tensor]:
    """The log of each row's mean weight: without the true input's, which is first, and with it.

    Equal counts on both sides make their biases nearly cancel in the bracket's midpoint.
    """
    count = math.log(logs.shape[1] - 1)
    return logs[:, 1:].logsumexp(1) - count, logs[:, :-1].logsumexp(1) - count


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


def _batches(draws: Draws, width: int) -> list[tuple[Tensor, Tensor]]:
    rows = max(4, _NUMBERS_AT_ONCE.get(draws.y.device.type, 2**18) // width)
    return list(zip(draws.u.split(rows), draws.y.split(rows), strict=True))
