"""The correlation of every neuron of one layer with every neuron of another."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.analyses.similarity.statistics.base import Grid, Score, Statistic
from repscope.core.errors import InputError, counted
from repscope.distributed.group import map_shared
from repscope.engine.covariance.moments import cross_products
from repscope.engine.covariance.panels import Products
from repscope.engine.covariance.schedule import Pair
from repscope.engine.layer import Layer
from repscope.engine.precision import without_half
from repscope.engine.scanning import summed

MOST_NEURONS = 8192


class Standardised:
    """A layer's varying neurons, each of length 1. A constant neuron correlates with nothing."""

    def __init__(self, layer: Layer, squares: torch.Tensor) -> None:
        self.layer = self.source = layer
        self.neurons = layer.varies.nonzero()[:, 0]
        self.dim = len(self.neurons)
        self._factors = squares[self.neurons].rsqrt()

    def fill(self, raw: torch.Tensor, rows: slice, out: torch.Tensor) -> None:
        torch.mul(self.layer.centre(raw)[:, self.neurons], self._factors, out=out)


@dataclass(frozen=True)
class NeuronPair:
    x: Standardised
    y: Standardised
    correlations: torch.Tensor

    @property
    def note(self) -> str:
        dead = sum(side.layer.dim - side.dim for side in {self.x, self.y})
        return f"Leaves out {counted(dead, 'constant neuron')}." if dead else ""


class Correlations(Statistic):
    """These have their own product: cutting a layer to its rank would lose its faintest neurons."""

    streams = True

    def __init__(self, job: ComparisonJob) -> None:
        super().__init__(job)
        layers = job.layers
        squares = summed(layers, lambda i, raw: layers[i].centre(raw).square_().sum(0))
        self.layers = list(map(Standardised, layers, squares))

    @classmethod
    def check_size(cls, measure: str, n: int, width: int) -> None:
        if width > MOST_NEURONS:
            raise InputError(
                f"{measure} matches neurons at a cubic cost, and its limit is {MOST_NEURONS:,}; "
                f"a layer has {width:,}. Pool the layer to fewer features."
            )

    def evaluate(self, score: Score) -> Grid:
        job, grid = self.job, Grid()

        def visit(products: Products, pair: Pair) -> Any:
            x, y = (self.layers[index] for index in pair)
            return score(NeuronPair(x, y, products[pair].clamp(-1, 1).cpu()))

        precision = without_half(job.precision)
        for products in cross_products(self.layers, job.pairs, precision):
            pairs = list(products)
            grid |= zip(pairs, map_shared(partial(visit, products), pairs), strict=True)
        return grid
