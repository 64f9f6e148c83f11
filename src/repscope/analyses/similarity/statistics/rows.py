"""Whole layers with their column means removed, for a user's own measure."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch

from repscope.analyses.similarity.comparison import ComparisonJob, ComparisonSettings
from repscope.analyses.similarity.statistics.base import Grid, Score, Statistic
from repscope.core.devices import require
from repscope.core.progress import track
from repscope.engine.covariance.schedule import Pair
from repscope.engine.source import ALL, Source


class RowPair(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor


class CentredRows(Statistic):
    def __init__(self, job: ComparisonJob) -> None:
        super().__init__(job)
        layers = job.layers

        def centred(index: int) -> torch.Tensor:
            rows = layers[index].raw(ALL).to(torch.float64, copy=True)
            return rows.sub_(rows.mean(0))

        fit = 8 * sum(layer.n * layer.dim for layer in layers) <= job.budget
        self._centred = cache(centred) if fit else centred

    @classmethod
    def check_memory(
        cls, layers: Sequence[Source], pairs: Sequence[Pair], settings: ComparisonSettings
    ) -> None:
        widest = max(layers, key=lambda layer: layer.dim)
        what = f"A measure of your own, which is given whole layers such as {widest.name!r},"
        require(widest.device, 40 * widest.n * widest.dim, what, "Use fewer rows, or pool them.")

    def evaluate(self, score: Score) -> Grid:
        pairs = track(self.job.pairs, "Comparing layers")
        return {(i, j): score(RowPair(self._centred(i), self._centred(j))) for i, j in pairs}

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        for order in track(orders, "Permuting"):
            yield {
                (i, j): score(RowPair(self._centred(i), self._centred(j)[order]))
                for i, j in self.job.pairs
            }
