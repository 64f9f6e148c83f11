"""Columns that need pairs of rows: distances, centred cosines and intrinsic dimension."""

import math

import numpy as np
import torch

from repscope.core.errors import counted
from repscope.engine.gram.kernels import Linear, whole
from repscope.engine.layer import Layer
from repscope.engine.precision import DOUBLE
from repscope.engine.source import spans
from repscope.stats.copies import rounding_tolerance

NEIGHBOURS = 20
_STRIP = 128


def pairwise_columns(layer: Layer, notes: list[str]) -> dict[str, float]:
    """``layer`` is the subsample, still centred on the mean of all rows."""
    n = layer.n
    gram = whole(Linear(layer, DOUBLE), torch.float64)
    norms = gram.diagonal().clone()
    has_direction = norms > 1e-24 * norms.mean()
    inverse = torch.where(has_direction, norms.rsqrt(), 0)
    tolerance = rounding_tolerance(layer, norms)

    distance_sum = cosine_sum = cosine_squares = 0.0
    repeat = torch.zeros(n, dtype=torch.bool, device=layer.device)
    for rows in spans(n, _STRIP):
        strip = gram[rows]
        cosines = (strip[:, : rows.stop] * inverse[rows, None]).mul_(inverse[: rows.stop])
        cosines.tril_(rows.start - 1)
        cosine_sum += float(cosines.sum())
        cosine_squares += float(cosines.square_().sum())
        strip.mul_(-2).add_(norms[rows, None] + norms)
        same = strip[:, : rows.stop] <= tolerance[rows, None] + tolerance[: rows.stop]
        repeat[rows] = same.tril(rows.start - 1).any(1)
        distance_sum += float(strip.clamp_(min=0).sqrt_().sum())

    directed = int(has_direction.sum())
    if directed < n:
        notes.append(f"cosine_centred_std leaves out {counted(n - directed, 'row')} at the mean")
    pairs = directed * (directed - 1) / 2 or math.nan
    spread = cosine_squares / pairs - (cosine_sum / pairs) ** 2
    return {
        "distance_mean": distance_sum / (n * (n - 1)) / layer.scale,
        "cosine_centred_std": float(np.sqrt(np.maximum(spread, 0))),
        **_intrinsic_dimension(gram, repeat, notes),
    }


def _intrinsic_dimension(
    distances: torch.Tensor, repeat: torch.Tensor, notes: list[str]
) -> dict[str, float]:
    distinct = int((~repeat).sum())
    if repeat.any():
        notes.append(f"twonn and mle leave out {counted(int(repeat.sum()), 'repeated row')}")
        distances[:, repeat] = math.inf
    distances.fill_diagonal_(math.inf)
    nearest = distances.topk(min(NEIGHBOURS, distinct - 1), largest=False).values[~repeat]

    columns = {}
    for name, estimate, fewest in (("twonn", twonn, 3), ("mle", mle, NEIGHBOURS + 1)):
        columns[name] = estimate(nearest.cpu().numpy()) if distinct >= fewest else math.nan
        if distinct < fewest:
            notes.append(f"{name} is undefined: it needs {fewest} distinct rows")
        elif math.isnan(columns[name]):
            notes.append(f"{name} is undefined: most neighbours are equally far, as on a grid")
    return columns


def twonn(nearest: np.ndarray) -> float:
    """Facco et al. 2017: the ratio of the two nearest distances is Pareto in the dimension."""
    n = len(nearest)
    kept = 9 * n // 10
    log_ratios = np.sort(np.log(nearest[:, 1] / nearest[:, 0]))[:kept]
    if np.median(log_ratios) < 1e-6:
        return math.nan
    tail = -np.log1p(-np.arange(1, kept + 1) / n)
    return float(log_ratios @ tail / (log_ratios @ log_ratios))


def mle(nearest: np.ndarray) -> float:
    """Levina and Bickel 2004, with the rows' estimates combined by their harmonic mean."""
    inverses = np.log(nearest[:, -1:] / nearest[:, :-1]).mean(1)
    return float(1 / inverses.mean()) if np.median(inverses) >= 1e-6 else math.nan
