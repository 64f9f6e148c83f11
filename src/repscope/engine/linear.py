"""Linear kernels by the covariance route."""

from collections.abc import Mapping, Sequence

import torch

from repscope.engine.alignment import Alignment, Sums, align, align_streamed
from repscope.engine.kernels import Linear
from repscope.engine.layer import BLOCK, Layer, spans
from repscope.engine.moments import Pair, cross_products
from repscope.engine.planner import covariance_cost
from repscope.engine.precision import Arithmetic
from repscope.engine.tiles import Sweep, Tile

# Tiles that only have to cover small groups along the diagonal waste less when they are small.
_GROUP_TILE = 128


def align_by_covariance(
    layers: Sequence[Layer],
    pairs: Sequence[Pair],
    groups: torch.Tensor | None,
    arithmetic: Arithmetic,
    known: Mapping[Pair, float],
) -> Alignment:
    """The alignment of these pairs. ``known`` holds the ‖XᵀY‖² that other work has found."""
    total = _squared_norms(layers, pairs, arithmetic, known)
    if groups is None:
        diagonal, trace = torch.zeros_like(total), total.new_zeros(len(layers))
        for rows in spans(layers[0].n, max(16, BLOCK // max(layer.dim for layer in layers))):
            blocks = (layer.centred(rows, dtype=arithmetic.operand) for layer in layers)
            norms = torch.stack([b.to(arithmetic.result).square_().sum(1) for b in blocks]).double()
            diagonal += norms @ norms.T
            trace += norms.sum(1)
        return align_streamed(layers[0].n, total, diagonal, trace)

    within, row_sums, trace = _within_groups(layers, pairs, groups, arithmetic)
    found = align(Sums(total - within, within, -row_sums, row_sums, trace), groups.to(total.device))
    return Alignment(found.n, found.biased, found.debiased, found.chance, total.diagonal())


def _squared_norms(
    layers: Sequence[Layer],
    pairs: Sequence[Pair],
    arithmetic: Arithmetic,
    known: Mapping[Pair, float],
) -> torch.Tensor:
    total = torch.zeros(len(layers), len(layers), dtype=torch.float64, device=layers[0].device)
    for (i, j), value in known.items():
        total[i, j] = total[j, i] = value
    needed = sorted({*pairs, *((i, i) for i in range(len(layers)))} - known.keys())
    for products in cross_products(layers, needed, arithmetic):
        while products:
            (i, j), product = products.popitem()
            total[i, j] = total[j, i] = product.square_().sum()
    return total


def _within_groups(
    layers: Sequence[Layer], pairs: Sequence[Pair], groups: torch.Tensor, arithmetic: Arithmetic
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Σ KᵢⱼLᵢⱼ, row sums and traces within groups: small groups by tiles, large by covariance."""
    break_even = covariance_cost(layers, pairs) / layers[0].n / sum(layer.dim for layer in layers)
    tiles: list[Tile] = []
    large: list[slice] = []
    start = stop = 0
    for size in [*groups.bincount().tolist(), _GROUP_TILE]:
        if stop + size - start > _GROUP_TILE and stop > start:
            if stop - start > max(break_even, 4 * _GROUP_TILE):
                large.append(slice(start, stop))
            else:
                strips = list(spans(stop, 2 * _GROUP_TILE, start))
                tiles += [
                    (rows, columns) for i, rows in enumerate(strips) for columns in strips[i:]
                ]
            start = stop
        stop += size

    kernels = [Linear(layer, arithmetic) for layer in layers]
    sums, _ = Sweep(kernels, groups, arithmetic.result).run(tiles).sums()
    within, row_sums, trace = sums.within, sums.rows_within, sums.trace
    for span in large:
        parts = [layer.shuffled(torch.arange(span.start, span.stop)) for layer in layers]
        within += _squared_norms(parts, pairs, arithmetic, {})
        for index, part in enumerate(parts):
            summed = sum(part.centred(rows).sum(0) for rows in part.row_blocks())
            for rows in part.row_blocks():
                block = part.centred(rows)
                row_sums[span][rows, index] = block @ summed
                trace[index] += block.square().sum()
    return within, row_sums, trace
