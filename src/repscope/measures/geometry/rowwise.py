"""Columns that one pass over the rows gives exactly."""

import math

import torch

from repscope.core.errors import counted
from repscope.engine.layer import Layer


def unit_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows at length 1 (zero rows stay zero) and their lengths, at any scale float64 holds."""
    rows = rows.double()
    peak = rows.abs().amax(1, keepdim=True).clamp_(min=1e-300)
    scaled = rows / peak
    length = scaled.norm(dim=1, keepdim=True)
    return scaled.div_(length.clamp(min=1e-300)), (length * peak)[:, 0]


def rowwise_columns(layer: Layer, notes: list[str]) -> dict[str, float]:
    """The mean cosine over all pairs comes from the sum of the unit rows, in linear time."""
    direction = torch.zeros_like(layer.mean)
    norm_sum, nonzero = 0.0, 0
    for rows in layer.row_blocks():
        units, norms = unit_rows(layer.raw(rows))
        direction += units.sum(0)
        norm_sum += float(norms.sum())
        nonzero += int(norms.count_nonzero())

    if nonzero < layer.n:
        notes.append(f"cosine_mean leaves out {counted(layer.n - nonzero, 'zero row')}")
    cosine = math.nan
    if nonzero > 1:
        cosine = (float(direction.square().sum()) - nonzero) / (nonzero * (nonzero - 1))
        cosine = min(1.0, max(-1.0, cosine))
    return {"norm_mean": norm_sum / layer.n, "cosine_mean": cosine}
