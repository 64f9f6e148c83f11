"""Teach repscope a similarity measure, a kind of model, or a way to show a result."""

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.neighbours import NeighbourPair

__all__ = ["NeighbourPair", "measure"]
