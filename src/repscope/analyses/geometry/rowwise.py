"""Columns that one pass over the rows gives exactly."""

import math

import torch

from repscope.core.errors import counted
from repscope.engine.layer import Layer
from repscope.engine.precision import is_narrow


def unit_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows at length 1 (zero rows stay zero) and their lengths, at any scale float64 holds."""
    rows = rows.double()
    peak = rows.abs().amax(1, keepdim=True).clamp_(min=1e-300)
    scaled = rows / peak
    length = scaled.norm(dim=1, keepdim=True)
    return scaled.div_(length.clamp(min=1e-300)), (length * peak)[:, 0]


def row_sums(raw: torch.Tensor) -> torch.Tensor:
    """The sum of the rows at length 1, then of their lengths, then how many are not zero."""
    if is_narrow(raw.dtype):  # these cannot overflow float64
        rows = raw.double()
        norms = torch.linalg.vector_norm(rows, dim=1)
        direction = torch.where(norms > 0, 1 / norms, 0) @ rows
    else:
        normalised, norms = unit_rows(raw)
        direction = normalised.sum(0)
    return torch.cat([direction, norms.sum()[None], norms.count_nonzero()[None]])


def rowwise_columns(layer: Layer, sums: torch.Tensor, notes: list[str]) -> dict[str, float]:
    """The mean cosine over all pairs comes from the sum of the unit rows, in linear time."""
    direction, norm_sum, nonzero = sums[:-2], float(sums[-2]), int(sums[-1])
    if nonzero < layer.n:
        notes.append(f"cosine_mean leaves out {counted(layer.n - nonzero, 'zero row')}")
    cosine = math.nan
    if nonzero > 1:
        cosine = (float(direction.square().sum()) - nonzero) / (nonzero * (nonzero - 1))
        cosine = min(1.0, max(-1.0, cosine))
    return {"norm_mean": norm_sum / layer.n, "cosine_mean": cosine}
