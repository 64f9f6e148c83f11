"""The covariance route: products of layers, streamed over rows in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

import torch

from repscope.core.devices import Mapper, workers
from repscope.core.progress import task
from repscope.distributed.group import current_group, memory_budget
from repscope.engine.covariance.panels import Panel, Products, Slots
from repscope.engine.covariance.schedule import Pair, Schedule, flops_per_row, schedule, used_by
from repscope.engine.precision import Precision
from repscope.engine.scanning import Chunk, scan, side_by_side
from repscope.engine.source import Source, spans

# Sees each chunk too: its rows, the operands with one more row of zeros, and the workers.
Observer = Callable[[slice, torch.Tensor, Mapper], None]


class Rows(Protocol):
    """Anything that the engine can multiply: a function of a source's rows."""

    @property
    def source(self) -> Source: ...
    @property
    def dim(self) -> int: ...
    def fill(self, raw: torch.Tensor, rows: slice, out: torch.Tensor) -> None: ...


def cross_products(
    layers: Sequence[Rows], pairs: Sequence[Pair], precision: Precision
) -> Iterator[Products]:
    """XᵢᵀXⱼ for each pair, in as few passes as memory allows. Each lasts until the next."""
    if not pairs:
        return
    first, dims = layers[0].source, [layer.dim for layer in layers]
    budget = memory_budget(first.device)
    plan = schedule(dims, pairs, precision.footprint, first.device.type, budget)
    for part in plan.passes:
        slots, chunks = Slots(dims, used_by(part)), list(spans(first.n, plan.step))
        products = multiply(layers, slots, part, plan, chunks, precision)
        yield products
        products.totals.clear()


def multiply(
    layers: Sequence[Rows],
    slots: Slots,
    pairs: Sequence[Pair],
    plan: Schedule,
    chunks: Sequence[slice],
    precision: Precision,
    observer: Observer | None = None,
) -> Products:
    """One pass, in which each rank reads its share of the chunks."""
    ranks = current_group()
    sources = [layers[index].source for index in slots.used]
    device, own = sources[0].device, ranks.share(chunks)
    products, count = Products(slots, pairs, plan.side), sum(r.stop - r.start for r in own)
    depth = max(1, min(plan.depth, count))
    # Rows that lie a power of two apart would compete for the same lines of the cache.
    shape = precision.copies * depth + 1, slots.edges[-1] + 64 * (slots.edges[-1] % 256 == 0)
    buffer = torch.zeros(shape, dtype=precision.operand, device=device)[:, : slots.edges[-1]]
    first = (precision.copies - 1) * depth

    def fill(chunk: Chunk, operands: torch.Tensor, place: int) -> None:
        layers[slots.used[place]].fill(chunk.raw(place), chunk.rows, operands[:, slots.own(place)])

    def add(operands: torch.Tensor, panel: Panel) -> None:
        last = count <= depth and ranks.size == 1
        products.add(panel, panel.multiply(slots, operands, precision), last=last)

    def add_all(height: int) -> None:
        filled = buffer[first + height - precision.copies * height : first + height]
        with precision.operands(filled, run) as operands:
            list(run(partial(add, operands), products.panels))

    flops = count * (flops_per_row([layer.dim for layer in layers], pairs) + 50 * slots.edges[-1])
    tasks, waiting = side_by_side(sources, max(len(sources), len(products.panels))), 0
    with workers(device, tasks, flops) as run, task("Multiplying layers", count) as advance:
        for chunk in scan(sources, own):
            height = chunk.rows.stop - chunk.rows.start
            if waiting + height > depth:
                add_all(waiting)
                waiting = 0
            padded = buffer[first + waiting : first + waiting + height + 1]
            list(run(partial(fill, chunk, padded[:-1]), range(len(sources))))
            if observer:
                padded[-1].zero_()
                observer(chunk.rows, padded, run)
            waiting += height
            ranks.check()
            advance(height)
        add_all(max(1, waiting))  # a rank with no rows still has its zeros to add
    products.totals = {panel: products.totals[panel] for panel in products.panels}
    ranks.sum(*products.totals.values())
    return products
