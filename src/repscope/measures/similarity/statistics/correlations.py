"""The correlation of every unit of one layer with every unit of another."""

from dataclasses import dataclass

import torch

from repscope.core.errors import InputError, counted
from repscope.engine.layer import Layer
from repscope.engine.moments import cross_products
from repscope.engine.precision import without_half
from repscope.measures.similarity.statistics.base import Grid, Score, Statistic
from repscope.measures.similarity.study import Study

MOST_UNITS = 8192


class Standardised:
    """A layer's varying units, each at unit length. A constant unit correlates with nothing."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.n, self.device = layer, layer.n, layer.device
        self.units = layer.varies.nonzero()[:, 0]
        self.dim = len(self.units)
        squares = sum(layer.centred(rows).square_().sum(0) for rows in layer.row_blocks())
        self._factors = torch.as_tensor(squares)[self.units].rsqrt()

    def centred(self, rows: slice, *, dtype: torch.dtype) -> torch.Tensor:
        return self.layer.centred(rows)[:, self.units].mul_(self._factors).to(dtype)


@dataclass(frozen=True)
class UnitPair:
    x: Standardised
    y: Standardised
    correlations: torch.Tensor

    @property
    def note(self) -> str:
        dead = sum(side.layer.dim - side.dim for side in {self.x, self.y})
        return f"Leaves out {counted(dead, 'constant unit')}." if dead else ""


class Correlations(Statistic):
    """These have their own product: cutting a layer to its rank would lose its faintest units."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.layers = [Standardised(layer) for layer in study.layers]

    @classmethod
    def check_size(cls, measure: str, n: int, width: int) -> None:
        if width > MOST_UNITS:
            raise InputError(
                f"{measure} matches units at a cubic cost, and its limit is {MOST_UNITS:,} units; "
                f"a layer has {width:,}. Pool the layer to fewer features."
            )

    def evaluate(self, score: Score) -> Grid:
        arithmetic = without_half(self.study.arithmetic)
        return {
            (i, j): score(UnitPair(self.layers[i], self.layers[j], product.clamp_(-1, 1).cpu()))
            for products in cross_products(self.layers, self.study.pairs, arithmetic)
            for (i, j), product in products.items()
        }
