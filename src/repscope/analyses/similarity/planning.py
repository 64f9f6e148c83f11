"""``rs.plan``."""

from dataclasses import dataclass
from typing import Literal

import torch

from repscope.analyses.similarity.tabulating import grid_pairs
from repscope.core import devices
from repscope.core import memory as ram
from repscope.core.errors import InputError, check_choice, check_count
from repscope.engine.covariance.linear import with_own_products
from repscope.engine.covariance.schedule import flops_per_row, schedule, used_by
from repscope.engine.gram.tiles import tile_side
from repscope.engine.planner import Shape
from repscope.engine.precision import choose

_MOST_LAYERS = 1000


@dataclass(frozen=True)
class Plan:
    """What linear CKA between two models would take. Sizes are in bytes.

    Attributes:
        route: ``"gram"`` or ``"covariance"``.
        precision: That of the products.
        passes: How many readings of the rows make products. One more finds the means.
        flops: The operations in the products, over all ranks.
        stores: The size of both models' activations, in float32.
        traffic: What is read from those stores, or moved to the GPUs, over all ranks.
        memory: The most that the engine holds on each device.
        free: The memory that it was planned for.
        merged: What each rank contributes to the sums across ranks, if there are several.
    """

    route: str
    precision: str
    passes: int
    flops: float
    stores: int
    traffic: int
    memory: int
    free: int
    merged: int

    def __str__(self) -> str:
        lines = {
            "route": f"{self.route}, with {self.precision.replace('half', 'float16')} products",
            "passes over rows": f"1 for the means, and {self.passes:,} for the products",
            "operations": f"{self.flops:.2e}",
            "memory": f"{ram.size(self.memory)} of {ram.size(self.free)} on each device",
            "size of the stores": f"{ram.size(self.stores)}, or none on the fly",
            "read from the stores": f"{ram.size(self.traffic)} over all passes",
            "sent between ranks": f"{ram.size(self.merged)} from each, if there are several",
        }
        return "\n".join(f"{name:<22}{said}" for name, said in lines.items())


def plan(
    layers: int,
    width: int,
    rows: float,
    *,
    longest: int = 1,
    memory: float | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> Plan:
    """Work out linear CKA between two models as ``rs.compare`` would, without running anything.

    Args:
        layers: The number of layers in each model.
        width: Their width.
        rows: The number of samples, or of tokens.
        longest: The most rows that one sample has. A chunk holds a whole sample if it can.
        memory: The bytes that are free on each device. By default, what is free here.
        device: ``"cpu"`` or ``"cuda"``. With ``memory``, it need not be present.

    Returns:
        A ``Plan``: the route, the passes over the rows, and the operations, memory and traffic.

    Raises:
        InputError: With the figures, if no plan fits.
    """
    whole = int(rows) if isinstance(rows, float) and rows.is_integer() else rows
    for name, count in (
        ("layers", layers),
        ("width", width),
        ("rows", whole),
        ("longest", longest),
    ):
        check_count(name, count)
    rows = int(rows)
    if layers > _MOST_LAYERS:
        raise InputError(f"A plan is made for at most {_MOST_LAYERS:,} layers, not {layers:,}.")
    if memory is not None and not 1e6 <= memory < float("inf"):
        raise InputError(f"memory must be a number of bytes, such as 80e9, not {memory!r}.")
    kind = devices.pick_device(device).type if device == "auto" or memory is None else device
    check_choice("device", kind, ("cpu", "cuda"))
    budget = devices.budget(devices.pick_device(device)) if memory is None else int(memory) // 3

    dims, pairs = [width] * (2 * layers), grid_pairs([layers, layers])
    precision = choose([torch.float32], rows, width, kind)
    route, layer_bytes = Shape(rows, dims, pairs, kind).route(precision, budget), 4 * rows * width
    if route == "gram":
        side = min(rows, tile_side(rows, len(dims), precision.result, kind, budget))
        passes, flops, merged = 1, rows**2 * sum(dims), 16 * rows * len(dims)
        peak, readings = 8 * len(dims) * side**2 + merged, len(dims) * -(-rows // side)
    else:
        pairs = with_own_products(pairs)
        found = schedule(dims, pairs, precision.footprint, kind, budget, longest)
        passes, flops, peak = len(found.passes), rows * flops_per_row(dims, pairs), found.peak
        merged, readings = 8 * width**2 * len(pairs), sum(len(used_by(p)) for p in found.passes)
    return Plan(
        route=route,
        precision=precision.name,
        passes=passes,
        flops=float(flops),
        stores=len(dims) * layer_bytes,
        traffic=(len(dims) + readings) * layer_bytes,
        memory=peak,
        free=3 * budget,
        merged=merged,
    )
