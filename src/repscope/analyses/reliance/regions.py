"""From a layer's positions to one vector for each sample, and back.

A cue can colour every position alike, as a channel does, or sit in one place, as a mark in a corner
or a summary in the first token does. So positions are divided into regions, a sample's vector is
its regions' means side by side, and an intervention adds one shift to all positions of a region.
"""

import math
from collections.abc import Sequence

import torch

# Limits on a sample's vector, and on those of all samples, for each layer.
_WIDEST = 2**15
_MOST_NUMBERS = 2**26
_GRID = 4


class Regions:
    """All positions as one region. Subclasses divide them."""

    name, count = "mean", 1

    def assign(self, real: torch.Tensor) -> torch.Tensor:
        """From which positions are real (samples by positions) to each one's region."""
        return torch.zeros_like(real, dtype=torch.long)

    def fits(self, real: torch.Tensor) -> bool:
        return True

    def pool(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """From (samples, positions, features) to (samples, regions × features)."""
        region, kept = self.assign(real), values.where(real[..., None], 0)
        sums = kept.new_zeros(len(kept), self.count, kept.shape[2])
        sums.scatter_add_(1, region[..., None].expand_as(kept), kept)
        sizes = torch.zeros_like(sums[..., 0]).scatter_add_(1, region, real.to(sums))[..., None]
        whole = sums.sum(1, keepdim=True) / sizes.sum(1, keepdim=True)
        return (sums / sizes).where(sizes > 0, whole).flatten(1)

    def spread(self, shifts: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """The shift of each position that moves ``pool`` by ``shifts``. Padding stays."""
        by_region = shifts.view(len(shifts), self.count, -1)
        return by_region.take_along_dim(self.assign(real)[..., None], 1) * real[..., None]


class Ends(Regions):
    """For sequences of any length. Classifiers often read just the first or the last token."""

    name, count = "first, middle and last", 3

    def assign(self, real: torch.Tensor) -> torch.Tensor:
        so_far = real.cumsum(1)
        return torch.where(so_far <= 1, 0, torch.where(so_far == so_far[:, -1:], 2, 1))


class GridRegions(Regions):
    """A grid over the positions of samples that all have one shape."""

    def __init__(self, shape: Sequence[int], cells: Sequence[int]) -> None:
        self.count = math.prod(cells)
        self.name = "each position" if list(cells) == list(shape) else f"a grid of {self.count}"
        self._region = torch.zeros((), dtype=torch.long)
        for size, across in zip(shape, cells, strict=True):
            self._region = self._region[..., None] * across + torch.arange(size) * across // size

    def fits(self, real: torch.Tensor) -> bool:
        return real.shape[1] == self._region.numel() and bool(real.all())

    def assign(self, real: torch.Tensor) -> torch.Tensor:
        return self._region.flatten().to(real.device).expand_as(real)


def candidates(positions: Sequence[int], features: int, samples: int) -> list[Regions]:
    """The whole first; then the finer divisions worth holding, the best first."""
    positions = [size for size in positions if size > 1]
    found = [Regions()]
    most = min(_WIDEST, _MOST_NUMBERS // samples) // features
    grid = [min(size, _GRID) for size in positions]
    if positions and math.prod(positions) <= most:
        found.append(GridRegions(positions, positions))
    elif len(positions) > 1 and math.prod(grid) <= most:
        found.append(GridRegions(positions, grid))
    return [*found, Ends()] if len(positions) == 1 else found
