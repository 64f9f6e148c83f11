"""Representational similarity analysis."""

from repscope.core.registry import measure
from repscope.measures.similarity.statistics.ranks import Ranks


@measure(
    needs=Ranks,
    range=(-1, 1),
    invariances=["scale"],
    citation="Kriegeskorte et al. 2008",
    fewest_rows=3,
)
def rsa(spearman: float) -> float:
    """Spearman's correlation between the layers' rankings of all pairs of rows."""
    return min(1.0, max(-1.0, spearman))
