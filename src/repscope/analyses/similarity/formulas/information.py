"""Mutual information as a measure of similarity."""

import math

from repscope.analyses.information.settings import FEWEST_ROWS
from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.information import Estimates, InformationPair
from repscope.core.registry import ANY_MAP


@measure(
    needs=Estimates,
    range=(0, math.inf),
    invariances=ANY_MAP,
    citation="Shannon 1948",
    fewest_rows=FEWEST_ROWS,
    chance=lambda pair: 0.0,
)
def mutual_information(pair: InformationPair) -> float:
    """The nats that one layer tells about the other; for wide layers, only a lower bound."""
    return pair.value
