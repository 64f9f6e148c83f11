"""Running a comparison: each statistic once, each measure on each pair, then the resampling."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import torch

from repscope.analyses.similarity.comparison import ComparisonJob
from repscope.analyses.similarity.statistics.base import Grid, Statistic
from repscope.core.errors import UndefinedError
from repscope.core.registry import Measure
from repscope.distributed.group import (
    divide,
)
from repscope.engine.covariance.schedule import Pair
from repscope.engine.layer import CONSTANT
from repscope.stats.intervals import jackknife_interval
from repscope.stats.shuffles import Shuffles, corrected_p_values, draw_shuffles, mismatches

T = TypeVar("T")


@dataclass
class Scores:
    """``cells[measure, pair]`` holds one row of the table."""

    cells: dict[tuple[str, Pair], dict[str, Any]]
    record: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def score_comparison(
    comparison: ComparisonJob, measures: Sequence[Measure], permutations: int = 0
) -> Scores:
    scores = Scores({})
    for pair in comparison.pairs:
        constant = [
            comparison.layers[index].name for index in pair if comparison.layers[index].constant
        ]
        for measure in measures:
            note = f"Layer {constant[0]!r} {CONSTANT}." if constant else ""
            if comparison.n < measure.fewest_rows:
                note = (
                    f"{measure.name} needs at least {measure.fewest_rows} rows, not {comparison.n}."
                )
            scores.cells[measure.name, pair] = {"value": math.nan, "chance": math.nan, "note": note}
    measures = [measure for measure in measures if comparison.n >= measure.fewest_rows]
    narrow, names = replace(comparison, formulas=tuple(m.formula for m in measures)).live()
    if not names or not measures:
        return scores

    shuffles, tested = None, narrow
    if permutations:
        shuffles = draw_shuffles(narrow.group_sizes, permutations, narrow.settings.seed)
        tested = narrow.subset(torch.from_numpy(shuffles.rows)) if shuffles.notes else narrow
        scores.notes += shuffles.notes
    for kind in sorted(dict.fromkeys(m.needs for m in measures), key=lambda kind: kind.priority):
        family = _MeasureGroup(
            [measure for measure in measures if measure.needs is kind], narrow.pairs
        )
        statistic = kind(narrow)
        rows = family.observe(statistic)
        if shuffles and narrow.grouped:
            family.mismatch(statistic, rows)
        if shuffles:
            family.permute(statistic, tested, shuffles, rows)
        if narrow.edges and not kind.estimates:
            family.jackknife(statistic, rows)
        for pair, cells in rows.items():
            for measure, cell in zip(family.measures, cells, strict=True):
                scores.cells[measure.name, names[pair]] = cell
        for key, value in statistic.record.items():
            scores.record.setdefault(key, {}).update({m.name: value for m in family.measures})
    return scores


@dataclass(frozen=True)
class _MeasureGroup:
    """The measures that share one statistic."""

    measures: list[Measure]
    pairs: list[Pair]

    def observe(self, statistic: Statistic) -> Grid:
        return statistic.evaluate(lambda pair: [_cell(measure, pair) for measure in self.measures])

    def mismatch(self, statistic: Statistic, rows: Grid) -> None:
        """Fill in the chance levels that groups leave without a closed form."""
        cells = [cell for pair in self.pairs for cell in rows[pair]]
        if any(math.isnan(cell["chance"]) and not math.isnan(cell["value"]) for cell in cells):
            orders = mismatches(
                statistic.comparison.group_sizes, statistic.comparison.settings.seed
            )
            draws = self._collect(lambda own: statistic.shuffled(own, self._values), orders)
            for cell, chance in zip(cells, draws.mean(0).flat, strict=True):
                if math.isnan(cell["chance"]) and not math.isnan(cell["value"]):
                    cell["chance"] = chance

    def permute(
        self, statistic: Statistic, tested: ComparisonJob, shuffles: Shuffles, rows: Grid
    ) -> None:
        # Cutting groups to one size can leave a layer constant.
        comparison, names = tested.live()
        if names and tested is not statistic.comparison:
            statistic = type(statistic)(comparison)

        def grids(orders: Sequence[torch.Tensor]) -> Iterator[Grid]:
            found = statistic.shuffled(orders, self._values) if names else ({} for _ in orders)
            return ({names[pair]: v for pair, v in grid.items()} for grid in found)

        draws = self._collect(grids, shuffles.orders)
        for place, measure in enumerate(self.measures):
            values = draws[:, :, place]
            p_values = corrected_p_values(-values if measure.distance else values)
            for pair, p_value, chance in zip(self.pairs, p_values, values[1:].mean(0), strict=True):
                cell = rows[pair][place]
                if not math.isnan(cell["value"]):
                    cell["p_value"] = p_value
                    cell["chance"] = chance if math.isnan(cell["chance"]) else cell["chance"]
                    if math.isnan(p_value):
                        _add_note(cell, "No p-value: the measure is undefined on shuffled rows.")

    def jackknife(self, statistic: Statistic, rows: Grid) -> None:
        blocks = range(len(statistic.comparison.edges or ()) - 1)
        draws = self._collect(lambda own: statistic.leaving_out(own, self._values), blocks)
        for place, measure in enumerate(self.measures):
            cells = [rows[pair][place] for pair in self.pairs]
            values = np.array([cell["value"] for cell in cells])
            bounds = jackknife_interval(values, draws[:, :, place], measure.range)
            for cell, low, high in zip(cells, *bounds, strict=True):
                cell |= {"low": low, "high": high}
                if math.isnan(low) and not math.isnan(cell["value"]):
                    _add_note(cell, "No interval: the measure is undefined with a block left out.")

    def _values(self, pair: Any) -> list[float]:
        if isinstance(pair, UndefinedError):
            return [math.nan] * len(self.measures)
        values = []
        for measure in self.measures:
            try:
                values.append(measure.formula(pair))
            except UndefinedError:
                values.append(math.nan)
        return values

    def _collect(
        self, grids: Callable[[Sequence[T]], Iterable[Grid]], draws: Sequence[T]
    ) -> np.ndarray:
        """Draws by pairs by measures. Each rank makes its share of the draws alone."""
        missing = [math.nan] * len(self.measures)

        def tables(own: Sequence[T]) -> Iterator[list[list[float]]]:
            return ([grid.get(pair, missing) for pair in self.pairs] for grid in grids(own))

        return np.array(divide(tables, draws))


def _cell(measure: Measure, pair: Any) -> dict[str, Any]:
    try:
        if isinstance(pair, UndefinedError):
            raise UndefinedError(*pair.args)
        value = measure.formula(pair)
    except UndefinedError as reason:
        return {"value": math.nan, "chance": math.nan, "note": str(reason)}
    chance = measure.chance(pair) if measure.chance else math.nan
    interval = dict(zip(("low", "high"), getattr(pair, "interval", ()), strict=False))
    return {"value": value, "chance": chance, "note": getattr(pair, "note", ""), **interval}


def _add_note(cell: dict[str, Any], note: str) -> None:
    cell["note"] = f"{cell['note']} {note}".strip()
