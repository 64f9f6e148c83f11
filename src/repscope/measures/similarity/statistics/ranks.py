"""Each layer's ranking of all pairs of rows. A ranking needs them all at once, hence the limit."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from repscope.core import memory
from repscope.core.errors import UndefinedError
from repscope.core.progress import track
from repscope.engine.layer import Layer
from repscope.engine.precision import DOUBLE, without_half
from repscope.engine.shuffling import permuted_products
from repscope.engine.tiles import inner_products
from repscope.measures.similarity.statistics.base import (
    Grid,
    Score,
    Statistic,
    attempt,
    first_failure,
)
from repscope.measures.similarity.statistics.directions import directions
from repscope.measures.similarity.study import Study


class Ranks(Statistic):
    """A pair's statistic is the correlation of the two rankings."""

    most_rows = 10_000

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        n, dtype = study.n, without_half(study.arithmetic).result
        pairs = n * (n - 1) // 2
        needed = pairs * (len(study.layers) * dtype.itemsize + 56)
        memory.require(needed, f"rsa on {n:,} rows", "Use fewer rows or fewer layers.")
        self._upper = torch.ones(n, n, dtype=torch.bool).triu(1)
        self._ranks = torch.zeros(len(study.layers), pairs, dtype=dtype)
        self._failures = [
            first_failure(attempt(self._rank, layer, out))
            for layer, out in zip(track(study.layers, "Ranking pairs"), self._ranks, strict=True)
        ]

    def evaluate(self, score: Score) -> Grid:
        products = inner_products(self._ranks).tolist()
        return {(i, j): score(self._failure(i, j) or products[i][j]) for i, j in self.study.pairs}

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        n, (xs, ys) = self.study.n, self.study.sides()
        needed = (len(xs) + len(ys) + 2) * n * n * self._ranks.element_size()
        memory.require(needed, f"Permuting rsa on {n:,} rows", "Use fewer rows or fewer layers.")
        left, right = self._ranks.new_empty(len(xs), n, n), self._ranks.new_empty(n, n, len(ys))
        for indices, out in ((xs, left), (ys, right.movedim(2, 0))):
            for index, matrix in zip(indices, out, strict=True):
                half = left.new_zeros(n, n).masked_scatter_(self._upper, self._ranks[index])
                matrix.copy_(half + half.T)
        for products in (permuted_products(left, right, orders) / 2).tolist():
            yield {
                (i, j): score(self._failure(i, j) or products[xs.index(i)][ys.index(j)])
                for i, j in self.study.pairs
            }

    def _failure(self, i: int, j: int) -> UndefinedError | None:
        return self._failures[i] or self._failures[j]

    def _rank(self, layer: Layer, out: torch.Tensor) -> None:
        """Write the ranks of 1 − correlation, centred and at unit length. Ties share their mean."""
        units = directions(layer, about_own_mean=True)
        # 1 − correlation is half the squared distance, which centring keeps accurate.
        gram = DOUBLE.gram(units.sub_(units.mean(0))).cpu()
        halves = gram.diagonal() / 2
        distances = gram.neg_().add_(halves).add_(halves[:, None])[self._upper].numpy()
        order = distances.argsort()
        steps = np.diff(distances[order]) > 1e-14 * float(halves.mean()) + 1e-28
        if not steps.any():
            raise UndefinedError(f"All pairs of rows correlate equally in layer {layer.name!r}.")
        edges = np.flatnonzero(np.concatenate([[True], steps, [True]]))
        ranks = np.repeat(edges[:-1] + edges[1:] - len(order), np.diff(edges)).astype(np.float64)
        out.numpy()[order] = ranks / np.linalg.norm(ranks)
