"""The covariance route: products of layers, streamed over rows in constant memory."""

from collections.abc import Iterator, Sequence

import torch

from repscope.core import memory
from repscope.core.progress import task
from repscope.engine.devices import budget, workers
from repscope.engine.layer import Rows, spans
from repscope.engine.precision import Arithmetic

Pair = tuple[int, int]

# Rows multiplied at a time. Sums over more than this are taken in float64.
_CHUNK = 4096
_CHUNK_BYTES = 2**28


def cross_products(
    layers: Sequence[Rows], pairs: Sequence[Pair], arithmetic: Arithmetic
) -> Iterator[dict[Pair, torch.Tensor]]:
    """XᵢᵀXⱼ in float64 for each pair, in as few passes as memory allows: a dict for each pass."""
    if not pairs:
        return
    flops = sum(2 * layers[i].n * layers[i].dim * layers[j].dim for i, j in pairs)
    with task("Multiplying layers", flops) as advance:
        for group in passes(layers, pairs):
            used = sorted({index for pair in group for index in pair})
            first = layers[used[0]]
            width = sum(layers[index].dim for index in used)
            step = min(_CHUNK, max(256, _CHUNK_BYTES // (width * arithmetic.operand.itemsize)))
            totals = {
                (i, j): torch.zeros(
                    layers[i].dim, layers[j].dim, dtype=torch.float64, device=first.device
                )
                for i, j in group
            }
            entries = sum(total.numel() for total in totals.values())
            with workers(first.device, len(group), 2 * first.n * entries) as run:
                for rows in spans(first.n, step):
                    chunk = _Chunk(layers, rows, arithmetic, totals)
                    list(run(chunk.read, used))
                    list(run(chunk.add, group))
                    advance(2 * (rows.stop - rows.start) * entries)
            yield totals


def passes(layers: Sequence[Rows], pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Split the pairs so that each pass's accumulators fit."""
    room = budget(layers[0].device)
    groups: list[list[Pair]] = []
    held = room
    for i, j in pairs:
        needed = 8 * layers[i].dim * layers[j].dim
        if needed > room:
            what = f"A {layers[i].dim:,} by {layers[j].dim:,} cross-product"
            memory.require(2 * needed, what, "Pool the layers to fewer features.")
        if not groups or held + needed > room:
            groups.append([])
            held = 0
        groups[-1].append((i, j))
        held += needed
    return groups


class _Chunk:
    """Some rows of several layers, read once and added to every pair's total."""

    def __init__(
        self,
        layers: Sequence[Rows],
        rows: slice,
        arithmetic: Arithmetic,
        totals: dict[Pair, torch.Tensor],
    ) -> None:
        self._layers, self._rows, self._arithmetic, self._totals = layers, rows, arithmetic, totals
        self._blocks: dict[int, torch.Tensor] = {}

    def read(self, index: int) -> None:
        self._blocks[index] = self._layers[index].centred(
            self._rows, dtype=self._arithmetic.operand
        )

    def add(self, pair: Pair) -> None:
        x, y = (self._blocks[index].T for index in pair)
        same = pair[0] == pair[1]
        self._totals[pair] += self._arithmetic.gram(x) if same else self._arithmetic.product(x, y)
