"""The covariance route: products of layers, streamed over rows in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

import torch

from repscope.core.progress import task
from repscope.engine.devices import Mapper, workers
from repscope.engine.panels import Panel, Products, Slots
from repscope.engine.precision import Arithmetic
from repscope.engine.scanning import Chunk, scan, side_by_side
from repscope.engine.schedule import Pair, flops_per_row, schedule, used_by
from repscope.engine.source import Source, spans
from repscope.engine.team import ALONE, Team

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
    layers: Sequence[Rows], pairs: Sequence[Pair], arithmetic: Arithmetic, team: Team = ALONE
) -> Iterator[Products]:
    """XᵢᵀXⱼ for each pair, in as few passes as memory allows. Each lasts until the next."""
    if not pairs:
        return
    first, dims = layers[0].source, [layer.dim for layer in layers]
    room = team.budget(first.device)
    plan = schedule(dims, pairs, arithmetic.footprint, first.device.type, room)
    for part in plan.passes:
        slots, chunks = Slots(dims, used_by(part)), list(spans(first.n, plan.step))
        products = multiply(layers, slots, part, plan.side, chunks, arithmetic, team)
        yield products
        products.totals.clear()


def multiply(
    layers: Sequence[Rows],
    slots: Slots,
    pairs: Sequence[Pair],
    side: int,
    chunks: Sequence[slice],
    arithmetic: Arithmetic,
    team: Team = ALONE,
    observer: Observer | None = None,
) -> Products:
    """One pass, in which each rank reads its share of the chunks."""
    sources = [layers[index].source for index in slots.used]
    device, own = sources[0].device, team.share(chunks)
    products = Products(slots, pairs, side)
    height = max(rows.stop - rows.start for rows in chunks)
    shape = arithmetic.copies * height + 1, slots.edges[-1]
    buffer = torch.zeros(shape, dtype=arithmetic.operand, device=device)

    def fill(chunk: Chunk, operands: torch.Tensor, place: int) -> None:
        layers[slots.used[place]].fill(chunk.raw(place), chunk.rows, operands[:, slots.own(place)])

    def add(operands: torch.Tensor, panel: Panel) -> None:
        alone = len(chunks) == 1 and team.size == 1
        products.add(panel, panel.multiply(slots, operands, arithmetic), last=alone)

    count = sum(rows.stop - rows.start for rows in own)
    flops = count * (flops_per_row([layer.dim for layer in layers], pairs) + 50 * slots.edges[-1])
    tasks = side_by_side(sources, max(len(sources), len(products.panels)))
    with workers(device, tasks, flops) as run, task("Multiplying layers", count) as advance:
        for chunk in scan(sources, own):
            height = chunk.rows.stop - chunk.rows.start
            padded = buffer[-1 - height :]
            list(run(partial(fill, chunk, padded[:-1]), range(len(sources))))
            if observer:
                observer(chunk.rows, padded, run)
            with arithmetic.operands(buffer[-1 - arithmetic.copies * height : -1], run) as operands:
                list(run(partial(add, operands), products.panels))
            team.check()
            advance(height)
        if not own:  # a rank with no rows still has its zeros to add
            list(map(partial(add, buffer[: arithmetic.copies]), products.panels))
    products.totals = {panel: products.totals[panel] for panel in products.panels}
    team.sum(*products.totals.values())
    return products
