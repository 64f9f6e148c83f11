"""The Jaccard index of each row's nearest neighbours."""

import numpy as np

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.neighbours import NeighbourPair
from repscope.core.registry import RIGID


def _index(shared: np.ndarray, k: int) -> np.ndarray:
    return shared / (2 * k - shared)


@measure(
    needs="neighbours",
    range=(0, 1),
    invariances=RIGID,
    citation="Klabunde et al. 2023",
    fewest_rows=3,
    parameters=["k"],
    chance=lambda pair: pair.unrelated().mean(_index),
)
def jaccard(pair: NeighbourPair) -> float:
    """The neighbours that both layers name, over those that either does, averaged over rows."""
    return pair.mean(_index)
