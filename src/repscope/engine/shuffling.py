"""Inner products of kernels under many permutations of one side."""

from collections.abc import Sequence

import torch

from repscope.core.devices import sent, workers
from repscope.core.progress import track
from repscope.engine.alignment import single_rows_excess
from repscope.engine.layer import Layer
from repscope.engine.precision import NARROW, Precision
from repscope.engine.source import ALL

# Entries of the left matrices that stay in cache while every permutation visits them.
_STRIP = {"cpu": 2**18, "cuda": 2**23}
_TOGETHER = 4


def permuted_products(
    left: torch.Tensor, right: torch.Tensor, orders: Sequence[torch.Tensor]
) -> torch.Tensor:
    """Σᵢⱼ left[a, i, j]·right[π(i), π(j), b], as permutations by a by b.

    Both sides are symmetric. The right has its layers last, so one gather serves them all.
    """
    count, n, _ = left.shape
    flat = right.view(n * n, -1)
    stacked = torch.stack(list(orders)).to(left.device, torch.int32 if n < 46_000 else torch.int64)
    strips, start, entries = [], 0, _STRIP[left.device.type]
    while start < n:
        stop = min(n, start + max(1, min(entries // (count * (n - start)), n // 8)))
        strips.append((start, stop))
        start = stop

    # Several permutations share each product, since one alone is too thin to run at full rate.
    batches = [batch.T.contiguous() for batch in stacked.split(_TOGETHER)]

    def visit(strip: tuple[int, int]) -> torch.Tensor:
        start, stop = strip
        weights = left[:, start:stop, start:].clone()
        weights[:, :, stop - start :] *= 2
        weights = weights.flatten(1)
        scratch = flat.new_empty(weights.shape[1] * _TOGETHER, flat.shape[1])
        parts = []
        for batch in batches:
            index = torch.add(batch[start:], batch[start:stop, None], alpha=n).view(-1)
            gathered = torch.index_select(flat, 0, index, out=scratch[: len(index)])
            parts.append(weights @ gathered.view(weights.shape[1], -1))
        return torch.cat(parts, 1).view(count, len(stacked), -1).transpose(0, 1)

    total = torch.zeros(len(stacked), count, flat.shape[1], dtype=torch.float64, device=left.device)
    with workers(left.device, len(strips), total.numel() * n * n) as run:
        for part in track(run(visit, strips), "Permuting", len(strips)):
            total += part
    return total


def permuted_covariances(
    left: Sequence[Layer],
    right: Sequence[Layer],
    orders: Sequence[torch.Tensor],
    precision: Precision,
) -> torch.Tensor:
    """The same for linear kernels of independent rows, from the centred rows side by side.

    The result is permutations by (biased, debiased) by left by right.
    """
    n, device = left[0].n, left[0].device
    widths = [[layer.dim for layer in side] for side in (left, right)]
    dtype = torch.float64 if min(map(min, widths)) < NARROW else precision.operand
    x, y = (
        torch.cat([each.centred(ALL, dtype=dtype) for each in side], 1) for side in (left, right)
    )
    # Multiplying by these sums each layer's columns.
    own_x, own_y = (torch.block_diag(*(x.new_ones(dim, 1) for dim in side)) for side in widths)
    a, b = (x.square() @ own_x).double(), (y.square() @ own_y).double()
    traces = torch.outer(a.sum(0), b.sum(0))
    by_layer = own_x.double().T

    def visit(order: torch.Tensor) -> torch.Tensor:
        order = sent(order, device)
        biased = by_layer @ ((x.T @ y[order]).square_() @ own_y).double()
        return torch.stack([biased, biased - single_rows_excess(n, a.T @ b[order], traces)])

    with workers(device, len(orders), 2 * len(orders) * n * x.shape[1] * y.shape[1]) as run:
        return torch.stack(list(track(run(visit, orders), "Permuting", len(orders))))
