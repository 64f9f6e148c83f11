"""Nested Monte Carlo: every output is scored against one large set of inputs.

It asks nothing of the map, and reaches about ln(candidates) nats.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from repscope.measures.effective.channel import Channel, Draws

_TILE = {"cpu": 2**17, "cuda": 2**26}
# Below this, exp is slow in float32. A sum that is near it counts as nothing.
_FLOOR = -80.0


@dataclass(frozen=True)
class Nested:
    """One candidate in each of 2^bits equal cells of the cube, drawn afresh for each replicate."""

    name: ClassVar[str] = "nested Monte Carlo"
    channel: Channel
    bits: int

    def cost(self, rows: int, replicates: int) -> float:
        channel = self.channel
        each = channel.cost + 100 + 15 * channel.n
        return 2**self.bits * (replicates * each + rows * (2.5 + channel.m / 20)) + 8e5 * replicates

    def log_density(self, draws: Draws) -> tuple[Tensor, Tensor]:
        own = -draws.noise.square().sum(1) / 2
        grid = Grid(self.channel, self.bits)
        parts = (part.chunk(draws.replicates) for part in (draws.y, own, grid.cell_of(draws.u)))
        sums = [
            self._sums(grid.draw(), y, level, cell) for y, level, cell in zip(*parts, strict=True)
        ]
        others, displaced = torch.cat(sums, 1)
        whole = torch.where(others > math.exp(_FLOOR + 30), others, 0) + displaced
        level = own - self.bits * math.log(2)
        return level + whole.log(), level + others.log1p()

    def _sums(self, candidates: Tensor, y: Tensor, own: Tensor, cell: Tensor) -> Tensor:
        """Likelihoods over the true input's: their sum outside its cell, and the one inside."""
        out = self.channel(candidates)
        displaced = (-(y - out[cell]).square().sum(1) / 2 - own).exp()
        reach = float(y.square().sum(1).max())
        total = torch.zeros_like(own)
        width = min(len(out), 2048 if y.is_cpu else 2**16)
        height = _TILE.get(y.device.type, 2**17) // width
        # One product gives every distance, but it rounds in proportion to the squared norms.
        dtype = torch.float32 if reach < 4e3 else torch.float64
        left = _augment(y, -y.square().sum(1) / 2 - own, 1).to(dtype)
        right = _augment(out, 1, -out.square().sum(1) / 2).to(dtype)
        for top in range(0, len(y), height):
            rows = slice(top, top + height)
            for start in range(0, len(out), width):
                if reach < 1e12:
                    logs = left[rows] @ right[start : start + width].T
                else:
                    mode = "donot_use_mm_for_euclid_dist"
                    logs = torch.cdist(y[rows], out[start : start + width], compute_mode=mode)
                    logs = logs.square_().div_(-2).sub_(own[rows, None])
                inside = (cell[rows] // width == start // width).nonzero()[:, 0]
                logs[inside, cell[rows][inside] - start] = _FLOOR
                total[rows] += logs.clamp_min_(_FLOOR).exp_().sum(1)
        return torch.stack([total, displaced])


class Grid:
    """2^bits equal cells, with the halvings shared out among the axes."""

    def __init__(self, channel: Channel, bits: int) -> None:
        self.channel, n = channel, channel.n
        counts = [2 ** (bits // n + (axis < bits % n)) for axis in range(n)]
        self.counts = torch.tensor(counts, device=channel.device)
        self.strides = self.counts.cumprod(0) // self.counts
        cells = torch.arange(2**bits, device=channel.device)
        self.corners = (cells[:, None] // self.strides % self.counts).double()

    def draw(self) -> Tensor:
        points = self.channel.unit(*self.corners.shape).add_(self.corners)
        return points.mul_(2 / self.counts).sub_(1)

    def cell_of(self, u: Tensor) -> Tensor:
        places = ((u + 1) / 2 * self.counts).long().minimum(self.counts - 1)
        return (places * self.strides).sum(1)


def _augment(rows: Tensor, *columns: Tensor | float) -> Tensor:
    return torch.column_stack([rows, *(rows.new_zeros(len(rows)) + column for column in columns)])
