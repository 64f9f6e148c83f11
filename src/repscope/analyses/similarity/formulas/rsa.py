"""Representational similarity analysis."""

from repscope.analyses.similarity.declaring import measure
from repscope.analyses.similarity.statistics.rankings import Rankings


@measure(
    needs=Rankings,
    range=(-1, 1),
    invariances=["scale"],
    citation="Kriegeskorte et al. 2008",
    fewest_rows=3,
)
def rsa(spearman: float) -> float:
    """Spearman's correlation between the layers' rankings of all pairs of rows."""
    return min(1.0, max(-1.0, spearman))
