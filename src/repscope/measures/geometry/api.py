"""``rs.geometry``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.core import memory
from repscope.core.errors import InputError, check_choice, check_count
from repscope.core.progress import track
from repscope.data.loading import as_activations
from repscope.engine.layer import Layer, open_layers
from repscope.engine.planner import ROUTES
from repscope.engine.precision import exact_products
from repscope.engine.spectrum import decompose
from repscope.measures.geometry.pairwise import pairwise_columns
from repscope.measures.geometry.result import Geometry
from repscope.measures.geometry.rowwise import rowwise_columns
from repscope.measures.geometry.spectral import (
    DIMENSIONAL_RULE,
    is_dimensionally_collapsed,
    spectral_columns,
)

COLUMNS = (
    "n",
    "dim",
    "norm_mean",
    "distance_mean",
    "cosine_mean",
    "cosine_centred_std",
    "variance",
    "rank",
    "max_rank",
    "effective_rank",
    "effective_rank_eigen",
    "participation_ratio",
    "stable_rank",
    "isoscore",
    "twonn",
    "mle",
    "collapse",
    "note",
)


def geometry(
    acts: Any,
    *,
    layers: Sequence[str] | None = None,
    color: Any = None,
    subsample: int = 4096,
    seed: int = 0,
    route: str = "auto",
    device: str | torch.device = "auto",
) -> Geometry:
    """Measure each layer's size, rank, isotropy, intrinsic dimension and collapse.

    Args:
        acts: Activations, a path, a dict or list of arrays, or one array.
        layers: The layers to measure, by name. All of them by default.
        color: A label's name or an array, to colour the PCA scatter by.
        subsample: The most rows that ``distance_mean``, ``cosine_centred_std``, ``twonn`` and
            ``mle`` use. Every other column uses every row.
        seed: Picks that subsample.
        route: ``"gram"`` or ``"covariance"``, to overrule the planner.
        device: Where to compute. ``"auto"`` takes a GPU if there is one.
    """
    check_choice("route", route, ROUTES)
    check_count("subsample", subsample, least=2)
    check_count("seed", seed, least=0)
    acts = as_activations(acts)
    n = len(acts)
    if n < 2:
        raise InputError("Geometry needs at least 2 rows, and there is 1. Rows are samples.")
    if color is not None:
        acts.column(color, "color")
    memory.require(10 * min(n, subsample) ** 2, f"subsample={subsample}", "Lower it.")

    notes = acts.notes
    sample = None
    if n > subsample:
        sample = torch.from_numpy(np.sort(np.random.default_rng(seed).choice(n, subsample, False)))
        notes += (
            f"distance_mean, cosine_centred_std, twonn and mle use a subsample of {subsample:,} "
            f"of the {n:,} rows (seed {seed}). The other columns use every row.",
        )
    with exact_products():
        opened = open_layers(acts, device, names=layers)
        measured = {
            layer.name: _measure(layer, sample, route) for layer in track(opened, "Geometry")
        }
    table = pd.DataFrame([row for row, _ in measured.values()], columns=list(COLUMNS))
    return Geometry(
        table=table.set_index(pd.Index(measured, name="layer")),
        meta={
            **acts.describe(),
            "layers": list(measured),
            "centring": "column means removed, except for norm_mean and cosine_mean",
            "spectrum": "singular values for effective_rank; their squares for the other ranks",
            "rank_tolerance": "the largest singular value that rounding to the dtype could make",
            "dtype": sorted({str(layer.dtype).removeprefix("torch.") for layer in opened}),
            "dimensional_collapse": DIMENSIONAL_RULE,
            "subsample": None if sample is None else subsample,
            "seed": seed,
        },
        notes=notes,
        sources=acts.sources,
        activations=acts,
        color=color,
        opened={layer.name: layer for layer in opened},
        singular_values={name: values for name, (_, values) in measured.items()},
    )


def _measure(
    layer: Layer, sample: torch.Tensor | None, route: str
) -> tuple[dict[str, Any], np.ndarray]:
    notes: list[str] = []
    max_rank = min(layer.dim, layer.n - 1)
    row: dict[str, Any] = {"n": layer.n, "dim": layer.dim, "max_rank": max_rank}
    row |= rowwise_columns(layer, notes)
    if layer.constant:
        values = np.zeros(max_rank)
        row |= {"variance": 0.0, "distance_mean": 0.0, "rank": 0, "collapse": "total"}
        notes.append("all rows are alike, so the columns that describe their spread are undefined")
    else:
        spectrum = decompose(layer, route, vectors=False)
        scaled, rank = spectrum.values.cpu().numpy(), spectrum.rank(layer.eps)
        values = scaled / layer.scale
        row |= spectral_columns(scaled, layer.dim)
        row |= {
            "variance": float(spectrum.squares.sum()) / (layer.n - 1) / layer.scale / layer.scale,
            "rank": rank,
            "collapse": "dimensional" if is_dimensionally_collapsed(scaled, rank) else "none",
        }
        if not 0 < row["variance"] < math.inf:
            row["variance"] = math.nan
            notes.append("variance is beyond the range of float64")
        if layer.dim == 1:
            notes.append("isoscore is undefined for a single feature")
        if sample is not None:
            notes.append(f"pairs and neighbours from a subsample of {len(sample):,} rows")
        row |= pairwise_columns(layer if sample is None else layer.shuffled(sample), notes)
    return row | {"note": "; ".join(notes)}, values
