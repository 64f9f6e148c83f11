"""Nested Monte Carlo: every output is scored against one large set of candidate inputs.

It asks nothing of the map, and reaches about ln(candidates) nats.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from repscope.analyses.effective_information.bounds import REPLICATES
from repscope.analyses.effective_information.channel import Channel, Draws, Sampler, Stream

# From here on replicates share their candidates. A set of M moves the bounds by about 1/√M, which
# the margins then cover, though the replicates' spread does not show it.
SHARED_BITS = 16
_BLOCK = 256
# Below this, exp is slow in float32. A sum that is near it counts as nothing.
_FLOOR = -80.0


class Grid:
    """2^bits equal cells of the cube, in Z-order, so that a run of cells is compact."""

    def __init__(self, channel: Channel, bits: int) -> None:
        self.channel, n = channel, channel.n
        self.places = torch.arange(bits, device=channel.device)
        self.strides = torch.zeros(bits, n, dtype=torch.float64, device=channel.device)
        self.strides[self.places, self.places % n] = (2 ** (self.places // n)).double()
        self.counts = self.strides.sum(0) + 1
        self.chunk = 2 ** min(bits, 14 if channel.device.type == "cpu" else 17)
        self.chunks = 2**bits // self.chunk
        self._first = self._corners(torch.arange(self.chunk, device=channel.device))

    def draw(self, chunk: int = 0) -> Tensor:
        """A random point in each cell of a chunk."""
        origin = self._corners(self.places.new_tensor([chunk * self.chunk]))
        points = self.channel.rand(*self._first.shape).add_(self._first).add_(origin)
        return points.mul_(2 / self.counts).sub_(1)

    def cell_of(self, u: Tensor) -> Tensor:
        corners = ((u + 1) / 2 * self.counts).minimum(self.counts - 1).long()
        digits = corners[:, self.places % self.channel.n] >> (self.places // self.channel.n) & 1
        return (digits << self.places).sum(1)

    def _corners(self, cells: Tensor) -> Tensor:
        return (cells[:, None] >> self.places & 1).double() @ self.strides


@dataclass(frozen=True)
class Nested(Sampler):
    """One candidate in each cell of a grid. The true input stands in for its own cell's."""

    name = "nested Monte Carlo"
    bits: int

    def evaluations(self, rows: int) -> float:
        """Those of its candidates, and the scoring of each block of them against each output."""
        scoring = self.channel.scoring * rows / _BLOCK
        if self.bits < SHARED_BITS:
            return 2**self.bits * (REPLICATES + scoring)
        return 2**self.bits * max(1, self._share_of_pairs * scoring)

    @cached_property
    def _share_of_pairs(self) -> float:
        """Of outputs and candidates, that cannot be skipped, judged from a few chunks."""
        grid, y = Grid(self.channel, self.bits), Stream(self.channel, 1).draw(512).y
        chunks = (self.channel.rand(min(4, grid.chunks)) * grid.chunks).long().tolist()
        blocks = (self.channel(grid.draw(chunk)).unflatten(0, (-1, _BLOCK)) for chunk in chunks)
        return sum(_near_rows(out, y).shape[1] + 2 for out in blocks) / len(chunks) / len(y)

    def log_density(self, draws: Draws) -> tuple[Tensor, Tensor]:
        own = -draws.noise.square().sum(1) / 2
        grid = Grid(self.channel, self.bits)
        sets = 1 if self.bits >= SHARED_BITS else draws.replicates
        parts = (part.chunk(sets) for part in (draws.y, own, grid.cell_of(draws.u)))
        whole, displaced = torch.cat([self._sums(grid, *p) for p in zip(*parts, strict=True)], 1)
        whole = torch.where(whole > math.exp(_FLOOR + 30), whole, 0)
        level = own - self.bits * math.log(2)
        return level + whole.log(), level + (whole - displaced).clamp_min(0).log1p()

    def _sums(self, grid: Grid, y: Tensor, own: Tensor, cells: Tensor) -> Tensor:
        """Likelihoods over the true input's: their sum, and that of the candidate in its cell."""
        whole, beside = torch.zeros_like(own), torch.empty_like(y)
        chunks, places = cells // grid.chunk, cells % grid.chunk
        for chunk in range(grid.chunks):
            out = self.channel(grid.draw(chunk))
            inside = (chunks == chunk).nonzero()[:, 0]
            beside[inside] = out[places[inside]]
            blocks = out.unflatten(0, (-1, _BLOCK))
            near = _near_rows(blocks, y)
            step = self.channel.numbers_at_once // _BLOCK // max(1, near.shape[1]) + 1
            for some, rows in zip(blocks.split(step), near.split(step), strict=True):
                whole.index_add_(0, rows.flatten(), _scores(some, y[rows], own[rows]).flatten())
        return torch.stack([whole, (-(y - beside).square().sum(1) / 2 - own).exp()])


def _near_rows(blocks: Tensor, y: Tensor) -> Tensor:
    """For each block of candidates' outputs, equally many rows of y, among them all near ones.

    Under 5e-5 of the noise lies farther out, by Laurent and Massart's bound on chi-square.
    """
    m = y.shape[1]
    reach = m + 2 * math.sqrt(10 * m) + 20
    if m > 16:  # boxes are then too loose to rule much out
        return torch.arange(len(y), device=y.device).expand(len(blocks), -1)
    columns = blocks.mT.contiguous()
    low, high = columns.amin(2), columns.amax(2)
    rows = ((y - y.clamp(low.amin(0), high.amax(0))).square().sum(1) < reach).nonzero()[:, 0]
    points = y[rows].T.contiguous()
    distances = (points - points.clamp(low[..., None], high[..., None])).square_().sum(1)
    most = int((distances < reach).sum(1).max())
    return rows[distances.topk(most, largest=False, sorted=False).indices]


def _scores(blocks: Tensor, y: Tensor, own: Tensor) -> Tensor:
    """For each block and each of its rows, the sum of exp(-distance²/2 - own)."""
    blocks, y = blocks - blocks[:, :1], y - blocks[:, :1]
    halves = torch.linalg.vecdot(blocks, blocks)[..., None] / -2
    # One product gives every distance, but it rounds in proportion to the squared norms.
    size = -float(halves.min())
    if size > 1e12:
        logs = torch.cdist(y, blocks, compute_mode="donot_use_mm_for_euclid_dist")
        logs = logs.square_().div_(-2).sub_(own[..., None])
    else:
        levels = (torch.linalg.vecdot(y, y) / -2 - own)[..., None]
        left = torch.cat([y, levels, torch.ones_like(levels)], 2)
        right = torch.cat([blocks, torch.ones_like(halves), halves], 2)
        dtype = torch.float32 if size < 2e3 else torch.float64
        logs = left.to(dtype) @ right.to(dtype).mT
    return logs.clamp_min_(_FLOOR).exp_().sum(2).double()
