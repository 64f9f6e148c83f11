"""Distances between models: a dendrogram, a map and the matrix."""

from collections.abc import Iterator
from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from repscope.analyses.similarity.models import ModelDistances
from repscope.core.errors import listing
from repscope.report import drawing
from repscope.report.phrases import figure, measure_title
from repscope.report.view import View, shows


def _names(result: ModelDistances) -> list[str]:
    return [drawing.label(name.rsplit("/", 1)[-1], 36) for name in result.models]


def _axis_title(result: ModelDistances) -> str:
    return f"distance, by {measure_title(result.measure)}"


def dendrogram(result: ModelDistances) -> Figure:
    tree = hierarchy.linkage(squareform(result.defined_matrix()), "average")
    drawn = hierarchy.dendrogram(tree, no_plot=True)
    page, (axes,) = drawing.panels(1, size=(6, 1.2 + 0.32 * len(result.models)))
    leaves = [result.models[leaf] for leaf in drawn["leaves"]]
    # Each cluster, by the place of its stem. The joins come in an order that puts parts first.
    clusters = {5.0 + 10 * place: [name] for place, name in enumerate(leaves)}
    for places, distances in zip(drawn["icoord"], drawn["dcoord"], strict=True):
        (link,) = axes.plot(distances, places, color=drawing.COLOURS[0])
        drawing.describe(link, {})
        one, other, middle = clusters[places[0]], clusters[places[3]], (places[0] + places[3]) / 2
        clusters[middle] = one + other
        (join,) = axes.plot(distances[1], middle, "o", color=drawing.COLOURS[0])
        told = {"joins": listing(one), "with": listing(other), "average distance": distances[1]}
        drawing.describe(join, told)
    names = _names(result)
    axes.set_yticks(5 + 10 * np.arange(len(names)), [names[leaf] for leaf in drawn["leaves"]])
    axes.set(xlabel=_axis_title(result), xlim=(0, None), ylim=(10 * len(names), 0))
    return page


def model_map(result: ModelDistances) -> Figure:
    """Classical multidimensional scaling."""
    squares = result.defined_matrix() ** 2
    inner = (squares.mean(0) + squares.mean(1)[:, None] - squares.mean() - squares) / 2
    values, vectors = np.linalg.eigh(inner)
    points = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0))
    page, (axes,) = drawing.panels(1, size=(5.6, 4))
    for index, (point, name) in enumerate(zip(points, _names(result), strict=True)):
        (dot,) = axes.plot(*point, "os^Dv"[index // 8 % 5], markersize=7, alpha=0.85, label=name)
        drawing.describe(dot, {"model": result.models[index], "x": point[0], "y": point[1]})
    page.legend(axes.lines, _names(result), loc="outside right center")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xlabel(_axis_title(result))
    if total := np.abs(values).sum():
        axes.set_title(f"The plane holds {values[-2:].sum() / total:.0%} of the spread")
    return page


def heatmap(result: ModelDistances) -> Figure:
    page, (axes,) = drawing.panels(1, size=(6.2, 5))
    top = float(np.nan_to_num(result.table.distance.max())) or 1
    drawing.draw_grid(axes, result.matrix(), (0, top), _axis_title(result), reverse=True)
    for side in "xy":
        drawing.layer_ticks(axes, _names(result), side, most=40)
    notes = {frozenset((row.model_a, row.model_b)): row.note for row in result.table.itertuples()}
    pairs = list(product(result.models, repeat=2))
    told = pd.DataFrame(pairs, columns=["model", "against"]).assign(
        distance=result.matrix().to_numpy().ravel(),
        note=[notes.get(frozenset(pair), "") for pair in pairs],
    )
    drawing.describe(axes.collections[0], told)
    return page


@shows(ModelDistances)
class ModelsView(View[ModelDistances]):
    title = "Distances between models"
    plots: ClassVar = {"dendrogram": dendrogram, "map": model_map, "heatmap": heatmap}

    @property
    def heading(self) -> str:
        return f"Distances between {len(self.result.models)} models"

    def findings(self) -> list[str]:
        ranked = self.result.table.dropna(subset="distance").sort_values("distance")
        if ranked.empty:
            return [f"No distance is defined. {self.result.table.note.iloc[0]}"]
        ends = {"farthest": ranked.iloc[-1], "closest": ranked.iloc[0]}
        return [
            f"The {word} models are {row.model_a} and {row.model_b}, {figure(row.distance)} apart."
            for word, row in list(reversed(ends.items()))[: len(ranked)]
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {self.heading: self.result.matrix(), "Each pair": self.result.table}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        if self.result.table.distance.notna().all():
            yield "Models joined by average distance.", self.plot("dendrogram")
            yield "The models laid out in a plane.", self.plot("map")
        yield "The distance between each two models.", self.plot("heatmap")

    def caveats(self) -> dict[str, str]:
        return {
            "distance": "How far each layer is from its best match in the other model, on average. "
            "It ignores the order of layers, a deeper model offers more matches, and the triangle "
            "inequality can fail. It holds for this data, and says nothing of accuracy.",
        }
