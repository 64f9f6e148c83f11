"""Each layer's ranking of all pairs of rows. A ranking needs them all at once, hence the limit."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.functional import pad

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.analyses.similarity.statistics.base import (
    Grid,
    Score,
    Statistic,
    attempt,
    first_failure,
)
from repscope.analyses.similarity.statistics.directions import directions
from repscope.core import memory
from repscope.core.devices import CPU, fits_gpu
from repscope.core.errors import UndefinedError
from repscope.core.progress import track
from repscope.engine.gram.tiles import inner_products
from repscope.engine.layer import Layer
from repscope.engine.precision import DOUBLE, without_half
from repscope.engine.shuffling import permuted_products


class Rankings(Statistic):
    """A pair's statistic is the correlation of the two rankings."""

    most_rows = 10_000

    def __init__(self, job: ComparisonJob) -> None:
        super().__init__(job)
        n, dtype = job.n, without_half(job.precision).result
        pairs = n * (n - 1) // 2
        needed = pairs * (len(job.layers) * dtype.itemsize + 56)
        # A GPU also holds a layer's directions, and its sort needs more scratch space.
        extra = 24 * pairs + 8 * n * max(layer.dim for layer in job.layers)
        place = self._place(needed, extra, f"rsa on {n:,} rows")
        self._upper = torch.ones(n, n, dtype=torch.bool, device=place).triu(1)
        self._ranks = torch.zeros(len(job.layers), pairs, dtype=dtype, device=place)
        self._failures = [
            first_failure(attempt(self._rank, layer, out))
            for layer, out in zip(track(job.layers, "Ranking pairs"), self._ranks, strict=True)
        ]

    def evaluate(self, score: Score) -> Grid:
        products = inner_products(self._ranks).tolist()
        return {(i, j): score(self._failure(i, j) or products[i][j]) for i, j in self.job.pairs}

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        n, (xs, ys) = self.job.n, self.job.sides()
        needed = (len(xs) + len(ys) + 2) * n * n * self._ranks.element_size()
        place = self._place(needed, 8 * n * n, f"Permuting rsa on {n:,} rows")
        upper = self._upper.to(place)
        left = self._ranks.new_empty(len(xs), n, n, device=place)
        right = left.new_empty(n, n, len(ys))
        for indices, out in ((xs, left), (ys, right.movedim(2, 0))):
            for index, matrix in zip(indices, out, strict=True):
                half = left.new_zeros(n, n).masked_scatter_(upper, self._ranks[index].to(place))
                matrix.copy_(half + half.T)
        for products in (permuted_products(left, right, orders) / 2).tolist():
            yield {
                (i, j): score(self._failure(i, j) or products[xs.index(i)][ys.index(j)])
                for i, j in self.job.pairs
            }

    def _place(self, needed: int, extra_on_gpu: int, what: str) -> torch.device:
        """The layers' GPU if they fit there, and main memory otherwise."""
        if fits_gpu(device := self.job.layers[0].device, needed + extra_on_gpu):
            return device
        memory.require(needed, what, "Use fewer rows or fewer layers.")
        return CPU

    def _failure(self, i: int, j: int) -> UndefinedError | None:
        return self._failures[i] or self._failures[j]

    def _rank(self, layer: Layer, out: torch.Tensor) -> None:
        """Write the ranks of 1 − correlation, centred and at unit length. Ties share their mean."""
        normalised = directions(layer, about_own_mean=True).to(out.device)
        # 1 − correlation is half the squared distance, which centring keeps accurate.
        gram = DOUBLE.gram(normalised.sub_(normalised.mean(0)))
        halves = gram.diagonal() / 2
        distances = gram.neg_().add_(halves).add_(halves[:, None])[self._upper]
        rank = _rank_on_gpu if out.is_cuda else _rank_on_host
        if not rank(distances, 1e-14 * float(halves.mean()) + 1e-28, out):
            raise UndefinedError(f"All pairs of rows correlate equally in layer {layer.name!r}.")


def _rank_on_host(distances: torch.Tensor, noise: float, out: torch.Tensor) -> bool:
    """Whether any two differ by more than the noise. On a CPU, NumPy is the faster."""
    values = distances.numpy()
    order = values.argsort()
    steps = np.diff(values[order]) > noise
    if not steps.any():
        return False
    edges = np.flatnonzero(np.concatenate([[True], steps, [True]]))
    ranks = np.repeat(edges[:-1] + edges[1:] - len(order), np.diff(edges)).astype(np.float64)
    out.numpy()[order] = ranks / np.linalg.norm(ranks)
    return True


def _rank_on_gpu(distances: torch.Tensor, noise: float, out: torch.Tensor) -> bool:
    order = distances.argsort()
    edges = pad(distances[order].diff() > noise, (1, 1), value=True).nonzero()[:, 0]
    if len(edges) == 2:
        return False
    middles = (edges[:-1] + edges[1:]).sub_(len(order))
    ranks = middles.repeat_interleave(edges.diff(), output_size=len(order)).double()
    out.scatter_(0, order, ranks.div_(ranks.norm()).to(out.dtype))
    return True
