"""Choosing a route by cost and memory."""

from collections.abc import Sequence

from repscope.engine.devices import budget
from repscope.engine.layer import Layer
from repscope.engine.moments import Pair
from repscope.engine.precision import Arithmetic

ROUTES = ("auto", "gram", "covariance")

# Reading and reducing one entry of a tile, or one of a chunk, in floating-point operations.
_TILE_OVERHEAD = 40
_CHUNK_OVERHEAD = 100
# Holding centred copies saves a tenth of the Gram route's time, which is worth only so much.
_MOST_HELD = 2**29
# So few rows make a single tile, for which each layer is centred once anyway.
ONE_TILE = 1024


def gram_cost(layers: Sequence[Layer]) -> float:
    """Operations for the upper triangles of all kernels, and their inner products."""
    return layers[0].n ** 2 * sum(layer.dim + len(layers) + _TILE_OVERHEAD for layer in layers)


def covariance_cost(layers: Sequence[Layer], pairs: Sequence[Pair]) -> float:
    """Operations for each pair's cross-product and each layer's own, or infinity if one is huge."""
    if 8 * max(layer.dim for layer in layers) ** 2 > budget(layers[0].device):
        return float("inf")
    crossed = sum(2 * layers[i].dim * layers[j].dim for i, j in pairs if i != j)
    own = sum(layer.dim * (1.2 * layer.dim + _CHUNK_OVERHEAD) for layer in layers)
    return layers[0].n * (crossed + own)


def linear_route(layers: Sequence[Layer], pairs: Sequence[Pair], repeats: int = 1) -> str:
    """The cheaper route, if the covariances would have to be computed ``repeats`` times."""
    return "gram" if gram_cost(layers) <= repeats * covariance_cost(layers, pairs) else "covariance"


def spectrum_route(route: str, layer: Layer) -> str:
    """The side on which the matrix to decompose is smaller."""
    if route != "auto":
        return route
    return "gram" if layer.dim > layer.n else "covariance"


def may_hold(layers: Sequence[Layer], arithmetic: Arithmetic) -> bool:
    """Whether to keep a centred copy of every layer while tiles are made."""
    if layers[0].n <= ONE_TILE:
        return False
    device = layers[0].device
    needed = sum(layer.n * layer.dim for layer in layers) * arithmetic.operand.itemsize
    return needed <= (budget(device) if device.type == "cuda" else min(budget(device), _MOST_HELD))
