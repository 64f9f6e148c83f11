"""Fitting the covariance route to memory: which pairs go in which pass, and rows in a chunk.

This needs only sizes, so a job can be worked out, or refused, before it starts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from repscope.core import memory
from repscope.core.errors import InputError

Pair = tuple[int, int]

# Rows multiplied at a time. Sums over more than this are taken in float64.
CHUNK_ROWS = {"cpu": 4096, "cuda": 16384}
_CHUNK_BYTES = {"cpu": 2**28, "cuda": 2**32}
# With fewer rows, adding a chunk's products to the totals costs much beside making them.
_ENOUGH_ROWS, _FEWEST_ROWS = 1024, 16
# Narrow layers are multiplied together, up to this many columns a side.
_PANEL_SIDE = {"cpu": 512, "cuda": 16384}


@dataclass(frozen=True)
class Schedule:
    """How a set of cross-products is made.

    Attributes:
        passes: The pairs of each reading of the rows.
        step: The most rows in a chunk, which is read at once.
        depth: The most rows in a product, which may take several chunks.
        side: The most columns a side of one matrix product, unless a single layer has more.
        peak: The bytes held in the largest pass.
    """

    passes: list[list[Pair]]
    step: int
    depth: int
    side: int
    peak: int


def schedule(
    dims: Sequence[int],
    pairs: Sequence[Pair],
    itemsize: int,
    device_type: str,
    budget: int,
    whole: int = 1,
) -> Schedule:
    """Plan for operands of this size, with chunks that hold ``whole`` rows if they fit.

    The totals are nearly all that the job holds, so they may take twice a step's budget.
    """
    usable, on_gpu = 2 * budget, device_type == "cuda"
    # Beside the operands: their copy in order of group, and on a GPU three chunks in transit.
    per_number = 2.25 * itemsize + 12 * on_gpu
    width, most = sum(dims[i] for i in used_by(pairs)), CHUNK_ROWS[device_type]
    liked = max(_CHUNK_BYTES[device_type] / (width * per_number), _ENOUGH_ROWS)
    fitting = usable / (width * per_number)
    step = depth = int(
        min(most, max(min(liked, fitting / 8), min(whole, fitting / 2), _FEWEST_ROWS))
    )
    if on_gpu:  # tensor cores finish a shallow product sooner than it is added to the totals
        depth = max(step, int(min(most, usable / 6 / width / itemsize)))
    side = min(_PANEL_SIDE[device_type], int((usable / 128) ** 0.5))
    scratch = 8 * max(side**2, *(dims[i] * dims[j] for i, j in pairs))
    per_column = math.ceil(step * per_number + (depth - step) * itemsize)

    passes: list[list[Pair]] = []
    used: set[int] = set()
    held = peak = 0
    for i, j in pairs:
        needed = 8 * dims[i] * dims[j] + per_column * sum(dims[k] for k in {i, j} - used)
        if not passes or held + needed > usable:
            passes.append([])
            used, held = set(), scratch
            needed = 8 * dims[i] * dims[j] + per_column * sum(dims[k] for k in {i, j})
        if held + needed > usable:
            raise InputError(
                f"The product of two layers of widths {dims[i]:,} and {dims[j]:,} needs about "
                f"{memory.size(held + needed)} of memory, and {memory.size(usable)} of the "
                f"{memory.size(3 * budget)} that is free can be used. Pool the layers to fewer "
                "features, or use a device with more memory."
            )
        passes[-1].append((i, j))
        used |= {i, j}
        held += needed
        peak = max(peak, held)
    return Schedule(passes, step, depth, side, peak)


def used_by(pairs: Sequence[Pair]) -> list[int]:
    return sorted({index for pair in pairs for index in pair})


def flops_per_row(dims: Sequence[int], pairs: Sequence[Pair]) -> int:
    """The operations that cannot be avoided. A layer's product with itself is symmetric."""
    return sum(dims[i] * dims[j] * (1 if i == j else 2) for i, j in pairs)
