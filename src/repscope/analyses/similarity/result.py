"""The result of ``rs.compare``."""

from dataclasses import dataclass

import pandas as pd

from repscope.core.errors import check_choice
from repscope.core.registry import lookup
from repscope.core.results import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """A row for each measure and pair of layers.

    ``plot`` draws ``"heatmap"`` or ``"curves"``, for the first measure or for ``measure=``.
    """

    names: tuple[str, str]
    within_one_model: bool

    @property
    def measures(self) -> list[str]:
        return list(self.table.measure.unique())

    def matrix(self, measure: str | None = None, column: str = "value") -> pd.DataFrame:
        """Layers of a by layers of b: a measure's values, or another column such as ``chance``."""
        rows = self._rows(measure)
        check_choice("column", column, list(rows.columns[3:]))
        grid = rows.pivot(index="layer_a", columns="layer_b", values=column)
        return grid.loc[rows.layer_a.unique(), rows.layer_b.unique()]

    def best_matches(self, measure: str | None = None) -> pd.DataFrame:
        """For each layer of a, the table's row for the most similar layer of b.

        Within one model, that is the most similar other layer.
        """
        rows = self._rows(measure)
        layers = pd.Index(rows.layer_a.unique(), name="layer_a")
        if self.within_one_model:
            rows = rows[rows.layer_a != rows.layer_b]
        lowest_first = lookup(measure or self.measures[0]).distance
        ranked = rows.sort_values("value", ascending=lowest_first, kind="stable")
        best = ranked.drop_duplicates("layer_a").set_index("layer_a").reindex(layers)
        return best.assign(layer_b=best.layer_b.where(best.value.notna()))

    def _rows(self, measure: str | None) -> pd.DataFrame:
        measure = measure or self.measures[0]
        check_choice("computed measure", measure, self.measures)
        return self.table[self.table.measure == measure]
