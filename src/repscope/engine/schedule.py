"""Fitting the covariance route to memory: which pairs go in which pass, and rows in a chunk.

This is arithmetic on sizes alone, so a job can be worked out, or refused, before it starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from repscope.core import memory
from repscope.core.errors import InputError

Pair = tuple[int, int]

# Rows multiplied at a time. Sums over more than this are taken in float64.
CHUNK_ROWS = {"cpu": 4096, "cuda": 16384}
_CHUNK_BYTES = {"cpu": 2**28, "cuda": 2**34}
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
    """Plan for operands of this size, with chunks that hold ``whole`` rows if there is room.

    The totals are nearly all that the job holds, so they may take twice a step's budget.
    """
    room = 2 * budget
    # Beside the operands: their copy in order of group, and on a card three chunks in transit.
    width, on_card = sum(dims[i] for i in used_by(pairs)), device_type == "cuda"
    row_bytes = width * (2.25 * itemsize + 12 * on_card)
    liked = max(_CHUNK_BYTES[device_type] / row_bytes, _ENOUGH_ROWS)
    step = max(min(liked, room / 8 / row_bytes), min(whole, room / 2 / row_bytes), _FEWEST_ROWS)
    step = depth = int(min(step, CHUNK_ROWS[device_type]))
    if on_card:  # tensor cores finish a shallow product sooner than it is added to the totals
        depth = step * max(1, int(min(CHUNK_ROWS["cuda"], room / 6 / width / itemsize)) // step)

    side = min(_PANEL_SIDE[device_type], int((room / 128) ** 0.5))
    largest = max(pairs, key=lambda pair: dims[pair[0]] * dims[pair[1]])
    entries = dims[largest[0]] * dims[largest[1]]
    working = int(step * row_bytes) + (depth - step) * width * itemsize + 8 * max(entries, side**2)
    if working + 8 * entries > room:
        raise InputError(
            f"The product of two layers of widths {dims[largest[0]]:,} and {dims[largest[1]]:,} "
            f"needs about {memory.size(working + 8 * entries)} of memory, and "
            f"{memory.size(room)} of the {memory.size(3 * budget)} that is free can be used. Pool "
            "the layers to fewer features, or use a device with more memory."
        )
    passes: list[list[Pair]] = []
    held: list[int] = []
    for i, j in pairs:
        needed = 8 * dims[i] * dims[j]
        if not passes or working + held[-1] + needed > room:
            passes.append([])
            held.append(0)
        passes[-1].append((i, j))
        held[-1] += needed
    return Schedule(passes, step, depth, side, working + max(held))


def used_by(pairs: Sequence[Pair]) -> list[int]:
    return sorted({index for pair in pairs for index in pair})


def flops_per_row(dims: Sequence[int], pairs: Sequence[Pair]) -> int:
    """The operations that cannot be avoided. A layer's product with itself is symmetric."""
    return sum(dims[i] * dims[j] * (1 if i == j else 2) for i, j in pairs)
