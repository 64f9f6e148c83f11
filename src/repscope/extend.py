"""Teach repscope a similarity measure, a kind of model, or a way to show a result."""

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.neighbours import NeighbourPair
from repscope.models.adapters.registry import adapter
from repscope.report.interactive.tips import describe
from repscope.report.view import Track, view

__all__ = ["NeighbourPair", "Track", "adapter", "describe", "measure", "view"]
