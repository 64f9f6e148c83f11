"""Proposals for the input behind an output: Gaussians cut to the cube, with exact densities."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

# The precision of the Gaussian that stands in for the uniform prior: one over its variance.
PRIOR = 3.0


@dataclass(frozen=True)
class Proposals:
    """Several Gaussians for each row, each the posterior of a linear map under that prior.

    Coordinates are drawn from last to first, each given those before it. For the one being drawn
    the Gaussian prior is divided out and the cube's walls put in its place, so a coordinate that
    the output says nothing about comes out uniform.

    Attributes:
        mean: (rows, proposals, n).
        factor: Upper triangular roots of the precisions: (rows, proposals, n, n), or one for all.
        widening: Multiplies each standard deviation.
    """

    mean: Tensor
    factor: Tensor
    widening: float = 1.0

    def draw(self, which: Tensor, uniform: Tensor) -> Tensor:
        """(rows, draws, n) points, from the proposals ``which`` and numbers in [0, 1)."""
        rows = torch.arange(len(which), device=which.device)[:, None]
        mean = self.mean[rows, which].movedim(-1, 0).contiguous()
        offsets, points = torch.zeros_like(mean), torch.empty_like(mean)
        for axis in reversed(range(len(mean))):
            if self.factor.ndim == 2:
                line = self.factor[axis, axis:]
                shift = torch.tensordot(line, offsets[axis:], 1)
            else:
                line = self.factor[rows, which, axis, axis:].movedim(-1, 0)
                shift = (line * offsets[axis:]).sum(0)
            centre, spread, below, mass = self._cut(mean[axis] - shift / line[0], line[0])
            point = centre + spread * ndtri(below + mass * uniform[..., axis])
            points[axis] = point.clamp_(-1, 1)
            offsets[axis] = point - mean[axis]
        return points.movedim(0, -1)

    def log_ratio(self, u: Tensor) -> Tensor:
        """(rows, proposals, points): each one's log density at each point, less the prior's."""
        u = u[:, None]
        diagonal = self.factor.diagonal(dim1=-2, dim2=-1)[..., None, :]
        given_later = u - (u - self.mean[:, :, None]) @ self.factor.mT / diagonal
        centre, spread, _, mass = self._cut(given_later, diagonal)
        logs = ((u - centre) / spread).square_().div_(2).add_(mass.mul_(spread).log_())
        return u.shape[-1] * math.log(2 / math.sqrt(2 * math.pi)) - logs.sum(-1)

    def _cut(self, mean: Tensor, root: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        precision = (root.square() - PRIOR).clamp_min(0.01)
        spread = precision.rsqrt() * self.widening
        # Farther out, the mass that is left in the cube would be lost to rounding.
        limit = 1 + 4 * spread
        centre = (mean * (root.square() / precision)).clamp(-limit, limit)
        below = ndtr((-1 - centre) / spread)
        return centre, spread, below, ndtr((1 - centre) / spread) - below


def posterior_factor(slopes: Tensor) -> Tensor:
    """The upper root of JᵀJ + prior, from transposed Jacobians."""
    precision = slopes @ slopes.mT
    diagonal = precision.diagonal(dim1=-2, dim2=-1)
    # Without the relative part, rounding makes a steep singular map's precision indefinite.
    diagonal.mul_(1 + 1e-15 * sum(slopes.shape[-2:])).add_(PRIOR)
    factor, failed = torch.linalg.cholesky_ex(precision, upper=True)
    if failed.any():
        return torch.where(failed[..., None, None] > 0, diagonal.sqrt().diag_embed(), factor)
    return factor
