"""How well one layer can be rotated onto the other, and the ridge-regression distance."""

import math
from functools import partial

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.subspaces import SubspacePair, Subspaces
from repscope.core.registry import RIGID

_shape = partial(measure, needs=Subspaces, invariances=RIGID)


@_shape(range=(0, 1), citation="Harvey et al. 2023")
def bures(pair: SubspacePair) -> float:
    """The cosine between the layers after the best rotation. Few rows inflate it."""
    return pair.nuclear


@_shape(range=(0, math.sqrt(2)), citation="Ding et al. 2021", distance=True)
def procrustes(pair: SubspacePair) -> float:
    """The distance left after the best rotation, with both layers at unit norm."""
    return math.sqrt(2 - 2 * pair.nuclear)


@_shape(range=(0, math.pi / 2), citation="Williams et al. 2021", distance=True)
def angular_shape(pair: SubspacePair) -> float:
    """The angle left after the best rotation. A true metric."""
    return math.acos(pair.nuclear)


@_shape(
    range=(0, math.inf), citation="Boix-Adsera et al. 2022", distance=True, parameters=["ridge"]
)
def gulp(pair: SubspacePair) -> float:
    """How differently ridge regression predicts from the two layers. A squared distance."""
    wx, wy = (
        s.values.square() / (s.values.square() + pair.settings.ridge) for s in (pair.x, pair.y)
    )
    return max(0.0, float(wx @ wx + wy @ wy - 2 * wx @ pair.squares @ wy))
