"""Each row's nearest other rows by cosine, found a strip at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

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
    """Of the ``k`` neighbours of each of ``n`` rows, both sides name ``shared`` in all."""

    shared: int
    n: int
    k: int
    grouped: bool
    note: str


class Neighbours(Statistic):
    most_rows = 100_000

    def __init__(self, comparison: ComparisonJob) -> None:
        super().__init__(comparison)
        find = partial(attempt, _nearest, k=comparison.settings.k)
        self._found = map_shared(find, comparison.layers, "Finding neighbours")

    def evaluate(self, score: Score) -> Grid:
        return next(self.shuffled([torch.arange(self.comparison.n)], score))

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        comparison, found = self.comparison, self._found
        failures = {(i, j): first_failure(found[i], found[j]) for i, j in comparison.pairs}
        live = [pair for pair, failure in failures.items() if not failure]
        for order in orders:
            counts = self._overlaps(live, order) if live else []
            pairs = {pair: self._pair(*pair, n) for pair, n in zip(live, counts, strict=True)}
            yield {pair: score(failure or pairs[pair]) for pair, failure in failures.items()}

    def _overlaps(self, pairs: list[Pair], order: torch.Tensor) -> list[int]:
        """All are counted before any is read, so that a GPU is waited for once."""
        order = sent(order, self.comparison.layers[0].device)
        places, counts = order.argsort(), {}
        for j in {j for _, j in pairs}:
            moved = places[self._found[j][0][order]]
            for i in (i for i, other in pairs if other == j):
                merged = torch.cat([self._found[i][0], moved], 1).sort(1).values
                counts[i, j] = (merged[:, 1:] == merged[:, :-1]).sum()
        return torch.stack([counts[pair] for pair in pairs]).tolist()

    def _pair(self, i: int, j: int, shared: int) -> NeighbourPair:
        comparison, ties = self.comparison, max(self._found[i][1], self._found[j][1])
        note = f"For {counted(ties, 'row')}, the last neighbour is one of several equally near."
        grouped = comparison.grouped
        return NeighbourPair(
            shared, comparison.n, comparison.settings.k, grouped, note * bool(ties)
        )


def _nearest(layer: Layer, k: int) -> tuple[torch.Tensor, int]:
    """The neighbours, and the number of rows for which a tie decided the last."""
    if k >= layer.n - 1:
        raise UndefinedError(f"With k = {k} and {layer.n} rows, every row is a neighbour. Lower k.")
    units = directions(layer, about_own_mean=False)
    # Distances between the centred unit rows rank as cosines do, and survive a large offset.
    units -= units.mean(0)
    halves = torch.cat([units[rows].square().sum(1) for rows in layer.row_blocks()]) / 2
    noise = 1e-13 * float(halves.mean()) + 1e-28
    found = torch.empty(layer.n, k, dtype=torch.long, device=units.device)
    tied = torch.empty(layer.n, dtype=torch.bool, device=units.device)
    cached = max(64, _STRIP_ENTRIES // layer.n)
    for rows in spans(layer.n, strip_rows(units.device, 16 * layer.n) if units.is_cuda else cached):
        nearness = torch.addmm(-halves, units[rows], units.T)
        nearness.diagonal(rows.start).fill_(-torch.inf)
        values, indices = nearness.topk(k + 1)
        found[rows], tied[rows] = indices[:, :k], values[:, -2] - values[:, -1] <= noise
    ties = int(tied.sum())
    if ties > layer.n / 2:
        raise UndefinedError(
            f"In layer {layer.name!r}, most rows have many equally near neighbours, so the nearest "
            f"{k} are arbitrary. Drop repeated rows, or use cka_debiased."
        )
    return found, ties
