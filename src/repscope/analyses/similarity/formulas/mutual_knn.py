"""Agreement on each row's nearest neighbours."""

import math

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.neighbours import NeighbourPair
from repscope.core.registry import RIGID


@measure(
    needs="neighbours",
    range=(0, 1),
    invariances=RIGID,
    citation="Huh et al. 2024",
    fewest_rows=3,
    parameters=["k"],
    chance=lambda pair: math.nan if pair.grouped else pair.k / (pair.n - 1),
)
def mutual_knn(pair: NeighbourPair) -> float:
    """The share of each row's k nearest rows, by cosine, that both layers name."""
    return pair.mean(lambda shared, k: shared / k)
