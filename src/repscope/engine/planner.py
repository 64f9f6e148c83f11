"""Choosing a route by cost and memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from repscope.core.errors import InputError
from repscope.engine.covariance.schedule import Pair, schedule
from repscope.engine.precision import Precision
from repscope.engine.source import Source

Route = Literal["auto", "gram", "covariance"]
ROUTES = get_args(Route)

# Moving one entry of a tile, or one of a chunk, through memory, in floating-point operations.
_TILE_OVERHEAD = {"cpu": 40, "cuda": 800}
_CHUNK_OVERHEAD = {"cpu": 100, "cuda": 1600}
# The tiles' inner products get no tensor cores.
_REDUCTION = {"cpu": 1, "cuda": 30}
# Holding centred copies saves a tenth of the Gram route's time, which is worth only so much.
_MOST_HELD = 2**29
# So few rows make a single tile, for which each layer is centred once anyway.
ONE_TILE = 1024
# Tiles need little memory, but past this many rows they are no way out of a lack of it.
_MOST_ROWS_FOR_TILES = 10**6


@dataclass(frozen=True)
class Shape:
    """What the cost of a linear comparison depends on."""

    n: int
    dims: Sequence[int]
    pairs: Sequence[Pair]
    device_type: str

    @staticmethod
    def of(layers: Sequence[Source], pairs: Sequence[Pair]) -> "Shape":
        return Shape(layers[0].n, [layer.dim for layer in layers], pairs, layers[0].device.type)

    @property
    def gram_cost(self) -> float:
        """Operations for the upper triangles of all kernels, and their inner products."""
        extra = _REDUCTION[self.device_type] * len(self.dims) + _TILE_OVERHEAD[self.device_type]
        return self.n**2 * sum(dim + extra for dim in self.dims)

    @property
    def covariance_cost(self) -> float:
        """Operations for each pair's cross-product and each layer's own."""
        dims = self.dims
        crossed = sum(2 * dims[i] * dims[j] for i, j in self.pairs if i != j)
        own = sum(dim * (1.2 * dim + _CHUNK_OVERHEAD[self.device_type]) for dim in dims)
        return self.n * (crossed + own)

    def route(self, precision: Precision, budget: int, repeats: int = 1) -> str:
        """The cheaper route that fits, if the covariances had to be made ``repeats`` times."""
        if self.gram_cost <= repeats * self.covariance_cost:
            return "gram"
        try:
            self.check(precision, budget)
        except InputError:
            if self.n > _MOST_ROWS_FOR_TILES:
                raise
            return "gram"
        return "covariance"

    def check(self, precision: Precision, budget: int) -> None:
        """Refuse layers that the covariance route cannot fit even a pair at a time."""
        widest = max(self.pairs, key=lambda pair: self.dims[pair[0]] + self.dims[pair[1]])
        own = [(i, i) for i in range(len(self.dims))]
        schedule(self.dims, [*own, widest], precision.footprint, self.device_type, budget)


def spectrum_route(route: str, layer: Source) -> str:
    """The side on which the matrix to decompose is smaller."""
    if route != "auto":
        return route
    return "gram" if layer.dim > layer.n and not layer.is_replayed else "covariance"


def may_hold(layers: Sequence[Source], precision: Precision, budget: int) -> bool:
    """Whether to keep a centred copy of every layer while tiles are made."""
    if layers[0].n <= ONE_TILE:
        return False
    needed = sum(layer.n * layer.dim for layer in layers) * precision.operand.itemsize
    return needed <= (budget if layers[0].device.type == "cuda" else min(budget, _MOST_HELD))
