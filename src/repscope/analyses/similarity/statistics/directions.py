"""Raw rows as unit vectors, for the measures that compare rows by angle."""

import torch

from repscope.analyses.geometry.rowwise import unit_rows
from repscope.core.devices import require
from repscope.core.errors import UndefinedError
from repscope.engine.layer import Layer


def directions(layer: Layer, about_own_mean: bool) -> torch.Tensor:
    """In float64 always: rounding that swaps two near-equal cosines would change a ranking.

    With ``about_own_mean``, the cosine between two rows is their Pearson correlation.
    """
    require(layer.device, 8 * layer.n * layer.dim, f"Layer {layer.name!r}", "Use fewer rows.")
    out = torch.empty(layer.n, layer.dim, dtype=torch.float64, device=layer.device)
    empty = torch.empty(layer.n, dtype=torch.bool, device=layer.device)
    for rows in layer.row_blocks():
        block = layer.raw(rows).double()
        empty[rows] = (block == (block[:, :1] if about_own_mean else 0)).all(1)
        out[rows] = unit_rows(block - block.mean(1, keepdim=True) if about_own_mean else block)[0]
    if empty.any():
        row = int(layer.taking(empty.nonzero()[0].cpu()))
        what = "the same in every feature" if about_own_mean else "all zeros"
        raise UndefinedError(
            f"Row {row} of layer {layer.name!r} is {what}, so it has no direction. Leave it out, "
            "or use cka_debiased."
        )
    return out
