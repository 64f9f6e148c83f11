"""Coordinates in which the states have unit variance in every direction."""

from dataclasses import dataclass

import torch

from repscope.core.errors import InputError
from repscope.data.timeseries.pairs import Pairs

# A direction with less spread than this, among standardised columns, is taken for rounding.
_FLAT = 1e-5


@dataclass(frozen=True)
class Coordinates:
    """An affine map, in float64, and its inverse on the space that the rows span."""

    mean: torch.Tensor
    into: torch.Tensor
    back: torch.Tensor

    @property
    def rank(self) -> int:
        return self.into.shape[1]

    def transform(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.to(self.mean) - self.mean) @ self.into

    def inverse_transform(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.to(self.mean) @ self.back + self.mean


def whiten(pairs: Pairs) -> Coordinates:
    """Errors measured here do not depend on the units of the variables, or on how they mix."""
    if (pairs.x == pairs.x[0]).all():
        raise InputError("Every row of x is the same state. The states must vary.")
    rows = torch.cat([pairs.x, pairs.x_next])
    size = rows.abs().amax(0).clamp_min(torch.finfo(rows.dtype).tiny)
    rows /= size  # so that no square overflows
    mean, spread = rows.mean(0), rows.std(0)
    varies = spread > 1e-14
    inverse = torch.where(varies, 1 / spread, 0)
    rows.sub_(mean).mul_(inverse)
    variances, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
    rounding = (directions * (pairs.rounding * inverse)[:, None]).norm(dim=0) / 2
    kept = variances > rounding.clamp(_FLAT, 0.1).square()
    if not kept.any():
        raise InputError("The states differ only by rounding. Subtract their offset first.")
    directions, scales = directions[:, kept], variances[kept].sqrt()
    into = (inverse / size)[:, None] * directions / scales
    return Coordinates(mean * size, into, (directions * scales).T * spread * size)


def inverse_root(covariance: torch.Tensor) -> torch.Tensor:
    """The symmetric whitening matrix. Directions that do not vary are not blown up."""
    variances, directions = torch.linalg.eigh(covariance)
    floor = (variances[..., -1:] * 1e-10).clamp_min(1e-20)
    return (directions * variances.maximum(floor).rsqrt().unsqueeze(-2)) @ directions.mT
