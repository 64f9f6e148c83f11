"""Each row's nearest other rows by cosine, found a strip at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from repscope.core.errors import UndefinedError, counted
from repscope.core.progress import track
from repscope.engine.layer import Layer
from repscope.engine.source import spans
from repscope.measures.similarity.statistics.base import (
    Grid,
    Score,
    Statistic,
    attempt,
    first_failure,
)
from repscope.measures.similarity.statistics.directions import directions
from repscope.measures.similarity.study import Study

_STRIP_ENTRIES = 2**22


@dataclass(frozen=True)
class NeighbourPair:
    """Rows by k, for each side."""

    x: torch.Tensor
    y: torch.Tensor
    grouped: bool
    note: str


class Neighbours(Statistic):
    most_rows = 100_000

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        layers = track(study.layers, "Finding neighbours")
        self._found = [attempt(_nearest, layer, study.settings.k) for layer in layers]

    def evaluate(self, score: Score) -> Grid:
        return next(self.shuffled([torch.arange(self.study.n)], score))

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        for order in orders:
            places = order.argsort()
            yield {(i, j): score(self._pair(i, j, order, places)) for i, j in self.study.pairs}

    def _pair(self, i: int, j: int, order: torch.Tensor, places: torch.Tensor) -> object:
        if failure := first_failure(self._found[i], self._found[j]):
            return failure
        (x, x_ties), (y, y_ties) = self._found[i], self._found[j]
        ties = max(x_ties, y_ties)
        note = f"For {counted(ties, 'row')}, the last neighbour is one of several equally near."
        return NeighbourPair(x, places[y[order]], self.study.grouped, note * bool(ties))


def _nearest(layer: Layer, k: int) -> tuple[torch.Tensor, int]:
    """The neighbours, and the number of rows for which a tie decided the last."""
    if k >= layer.n - 1:
        raise UndefinedError(f"With k = {k} and {layer.n} rows, every row is a neighbour. Lower k.")
    units = directions(layer, about_own_mean=False)
    # Distances between the centred unit rows rank as cosines do, and survive a large offset.
    units -= units.mean(0)
    halves = units.square().sum(1) / 2
    noise = 1e-13 * float(halves.mean()) + 1e-28
    found, ties = [], 0
    for rows in spans(layer.n, max(64, _STRIP_ENTRIES // layer.n)):
        nearness = torch.addmm(-halves, units[rows], units.T)
        nearness.diagonal(rows.start).fill_(-torch.inf)
        values, indices = nearness.topk(k + 1)
        ties += int((values[:, -2] - values[:, -1] <= noise).sum())
        found.append(indices[:, :k].cpu())
    if ties > layer.n / 2:
        raise UndefinedError(
            f"In layer {layer.name!r}, most rows have many equally near neighbours, so the nearest "
            f"{k} are arbitrary. Drop repeated rows, or use cka_debiased."
        )
    return torch.cat(found), ties
