"""Each row's nearest other rows by cosine, found a strip at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from scipy.special import gammaln, softmax

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.analyses.similarity.statistics.base import (
    Grid,
    Score,
    Statistic,
    attempt,
    first_failure,
)
from repscope.analyses.similarity.statistics.directions import directions
from repscope.core.devices import sent, strip_rows
from repscope.core.errors import UndefinedError, counted
from repscope.distributed.group import map_shared
from repscope.engine.covariance.schedule import Pair
from repscope.engine.layer import Layer
from repscope.engine.source import spans

_STRIP_ENTRIES = 2**22


@dataclass(frozen=True)
class NeighbourPair:
    """How far two layers agree on the ``k`` nearest other rows of each of ``n`` rows, by cosine.

    Attributes:
        shares: For 0 to ``k``, the share of the rows that have so many neighbours in common.
    """

    shares: np.ndarray
    n: int
    k: int
    grouped: bool
    note: str

    def mean(self, function: Callable[[np.ndarray, int], np.ndarray]) -> float:
        """Average a function over the rows.

        Args:
            function: From an array of numbers of neighbours in common, and k, to a value for each.

        Returns:
            Its mean.
        """
        return float(self.shares @ function(np.arange(self.k + 1), self.k))

    def unrelated(self) -> "NeighbourPair":
        """Give what unrelated layers would, for a measure's ``chance``.

        Returns:
            A pair with the expected ``shares``. For grouped rows they are unknown, and NaN.
        """
        return replace(
            self, shares=_hypergeometric(self.n - 1, self.k) * (math.nan if self.grouped else 1)
        )


class Neighbours(Statistic):
    most_rows = 100_000

    def __init__(self, job: ComparisonJob) -> None:
        super().__init__(job)
        find = partial(attempt, _nearest, k=job.settings.k)
        self._found = map_shared(find, job.layers, "Finding neighbours")

    def evaluate(self, score: Score) -> Grid:
        return next(self.shuffled([torch.arange(self.job.n)], score))

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        failures = {
            (i, j): first_failure(self._found[i], self._found[j]) for i, j in self.job.pairs
        }
        live = [pair for pair, failure in failures.items() if not failure]
        for order in orders:
            counts = list(self._overlaps(live, order)) if live else []
            pairs = {
                pair: self._pair(*pair, found) for pair, found in zip(live, counts, strict=True)
            }
            yield {pair: score(failure or pairs[pair]) for pair, failure in failures.items()}

    def _overlaps(self, pairs: list[Pair], order: torch.Tensor) -> np.ndarray:
        """For each pair, how many rows share 0 to k neighbours. A GPU is waited for once."""
        order = sent(order, self.job.layers[0].device)
        places, ones, k = order.argsort(), torch.ones_like(order), self.job.settings.k
        counts: dict[Pair, torch.Tensor] = {}
        for j in {j for _, j in pairs}:
            moved = places[self._found[j][0][order]]
            for i in (i for i, other in pairs if other == j):
                own = self._found[i][0]
                at = torch.searchsorted(own, moved).clamp_(max=k - 1)
                shared = (own.gather(1, at) == moved).sum(1)
                counts[i, j] = order.new_zeros(k + 1).scatter_add_(0, shared, ones)
        return torch.stack([counts[pair] for pair in pairs]).cpu().numpy()

    def _pair(self, i: int, j: int, counts: np.ndarray) -> NeighbourPair:
        job, ties = self.job, max(self._found[i][1], self._found[j][1])
        note = f"For {counted(ties, 'row')}, the last neighbour is one of several equally near."
        n, k = job.n, job.settings.k
        return NeighbourPair(counts / n, n, k, job.grouped, note * bool(ties))


@lru_cache(8)
def _hypergeometric(others: int, k: int) -> np.ndarray:
    """The chance that two random sets of k among the other rows share 0 to k of them."""
    shared = np.arange(k + 1)
    # The logarithm of the ways to choose them, but for a constant; −inf where there is none.
    ways = -gammaln(
        [shared + 1, k - shared + 1, k - shared + 1, np.maximum(others - 2 * k + shared + 1, 0)]
    ).sum(0)
    return softmax(ways)


def _nearest(layer: Layer, k: int) -> tuple[torch.Tensor, int]:
    """The neighbours in ascending order, and for how many rows a tie decided the last."""
    if k >= layer.n - 1:
        raise UndefinedError(f"With k = {k} and {layer.n} rows, every row is a neighbour. Lower k.")
    normalised = directions(layer, about_own_mean=False)
    # Distances between the centred unit rows rank as cosines do, and survive a large offset.
    normalised -= normalised.mean(0)
    halves = torch.cat([normalised[rows].square().sum(1) for rows in layer.row_blocks()]) / 2
    noise = 1e-13 * float(halves.mean()) + 1e-28
    found = torch.empty(layer.n, k, dtype=torch.long, device=normalised.device)
    tied = torch.empty(layer.n, dtype=torch.bool, device=normalised.device)
    cached = max(64, _STRIP_ENTRIES // layer.n)
    for rows in spans(
        layer.n, strip_rows(normalised.device, 16 * layer.n) if normalised.is_cuda else cached
    ):
        nearness = torch.addmm(-halves, normalised[rows], normalised.T)
        nearness.diagonal(rows.start).fill_(-torch.inf)
        values, indices = nearness.topk(k + 1)
        found[rows], tied[rows] = indices[:, :k], values[:, -2] - values[:, -1] <= noise
    ties = int(tied.sum())
    if ties > layer.n / 2:
        raise UndefinedError(
            f"In layer {layer.name!r}, most rows have many equally near neighbours, so the nearest "
            f"{k} are arbitrary. Drop repeated rows, or use cka_debiased."
        )
    return found.sort(1).values, ties
