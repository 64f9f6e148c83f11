"""What lies behind two of the scores: canonical directions, and the pairing of units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.analyses.similarity.compare import one_layer_each
from repscope.analyses.similarity.comparison import ComparisonSettings
from repscope.analyses.similarity.formulas.cca import check_rank
from repscope.analyses.similarity.formulas.matching import best_pairing
from repscope.analyses.similarity.row_alignment import align_rows
from repscope.analyses.similarity.statistics.base import Statistic
from repscope.analyses.similarity.statistics.correlations import Correlations, NeuronPair
from repscope.analyses.similarity.statistics.subspaces import SubspacePair, Subspaces
from repscope.core.errors import UndefinedError
from repscope.engine.layer import CONSTANT
from repscope.engine.precision import exact_products


@dataclass(frozen=True)
class Canonical:
    """Canonical correlations, descending, with a column of directions for each.

    ``(x - x.mean(0)) @ x_directions`` gives x's canonical variates, each of variance 1.
    """

    correlations: np.ndarray
    x_directions: np.ndarray
    y_directions: np.ndarray


def canonical_correlations(x: Any, y: Any, *, device: str | torch.device = "auto") -> Canonical:
    """CCA of two layers, each cut to its rank. These correlations are in-sample, so inflated."""

    def solve(pair: SubspacePair) -> Canonical:
        check_rank(pair, pair.x, pair.y)
        left, correlations, right = torch.linalg.svd(pair.overlap, full_matrices=False)
        directions = [
            (side.spectrum.directions(side.rank) / side.spectrum.values[: side.rank] @ variates)
            * (side.layer.scale * (side.n - 1) ** 0.5)
            for side, variates in ((pair.x, left), (pair.y, right.T))
        ]
        return Canonical(*(t.cpu().numpy() for t in (correlations.clamp(max=1), *directions)))

    return _on_one_pair(x, y, Subspaces, solve, device)


def match_neurons(x: Any, y: Any, *, device: str | torch.device = "auto") -> pd.DataFrame:
    """The pairing behind ``neuron_matching``: ``unit_x``, ``unit_y`` and their ``correlation``."""

    def solve(pair: NeuronPair) -> pd.DataFrame:
        rows, columns, correlations = best_pairing(pair)
        unit_x, unit_y = pair.x.units.cpu().numpy()[rows], pair.y.units.cpu().numpy()[columns]
        return pd.DataFrame({"unit_x": unit_x, "unit_y": unit_y, "correlation": correlations})

    return _on_one_pair(x, y, Correlations, solve, device)


def _on_one_pair(
    x: Any,
    y: Any,
    statistic: type[Statistic],
    solve: Callable[[Any], Any],
    device: str | torch.device,
) -> Any:
    with exact_products():
        aligned = align_rows(
            one_layer_each(x, y), None, ComparisonSettings(precision="float64", device=device)
        )
        comparison = aligned.comparison([(0, 1)], [])
        for layer in comparison.layers:
            statistic.check_size("This", layer.n, layer.dim)
            if layer.constant:
                raise UndefinedError(f"Layer {layer.name!r} {CONSTANT}.")
        return statistic(comparison).evaluate(solve)[0, 1]
