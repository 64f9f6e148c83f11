"""The median of n² squared distances, found without holding them."""

from collections.abc import Callable, Iterator

import torch

from repscope.engine.source import spans

Tiler = Callable[[slice, slice, torch.Tensor], None]

_TILE = 1024
_BINS = 2**16
MOST_KEPT = 2**23


def median_squared_distance(tile: Tiler, norms: torch.Tensor, pilot: torch.Tensor) -> float:
    """The median over all ordered pairs, the diagonal's zeros included.

    ``pilot``, the matrix of a random subset of rows, suggests bounds. One pass counts the
    distances below it and keeps those inside, or a histogram of them if they are too many.
    """
    n = len(norms)
    if len(pilot) == n:
        return float(pilot.flatten().quantile(0.5))

    def distances() -> Iterator[torch.Tensor]:
        for rows in spans(n, _TILE):
            for columns in spans(n, _TILE, rows.start):
                out = norms.new_empty(rows.stop - rows.start, columns.stop - columns.start)
                tile(rows, columns, out)
                yield (
                    out[torch.ones_like(out, dtype=torch.bool).triu(1)] if rows == columns else out
                )

    # Below the n zeros, each distance stands twice.
    ranks = sorted({(place - n) // 2 for place in ((n * n - 1) // 2, n * n // 2)})
    low, high = pilot.flatten().quantile(pilot.new_tensor([0.42, 0.58])).tolist()
    ceiling = 4.1 * float(norms.max())
    resolution = 16 * torch.finfo(norms.dtype).eps
    found = _select(distances, ranks, (low, high), (0, ceiling), resolution)
    return sum(found) / len(found)


def _select(
    distances: Callable[[], Iterator[torch.Tensor]],
    ranks: list[int],
    guess: tuple[float, float],
    bounds: tuple[float, float],
    resolution: float,
) -> list[float]:
    """The values at these ranks, looked for within ``guess`` and known to lie within ``bounds``."""
    low, high = guess
    width = (high - low) / _BINS or 1.0
    below, inside = 0, 0
    kept: list[torch.Tensor] = []
    histogram = torch.zeros(_BINS + 1, dtype=torch.int64)
    for values in distances():
        under = values < low
        below += int(under.count_nonzero())
        candidates = values[~under & (values <= high)].double()
        inside += len(candidates)
        bins = ((candidates - low) / width).long().clamp_(0, _BINS)
        histogram += torch.bincount(bins, minlength=_BINS + 1).cpu()
        kept = [*kept, candidates] if inside <= MOST_KEPT else []

    if not below <= ranks[0] <= ranks[-1] < below + inside:
        return _select(distances, ranks, bounds, bounds, resolution)
    if kept:
        return [float(torch.cat(kept).kthvalue(rank - below + 1).values) for rank in ranks]
    found = []
    places = torch.searchsorted(histogram.cumsum(0), torch.tensor(ranks) - below, right=True)
    for place in places.unique().tolist():
        these = [rank for rank, at in zip(ranks, places, strict=True) if at == place]
        middle = min(low + (place + 0.5) * width, high)
        if low == high or width <= resolution * middle or middle < 1e-18 * bounds[1]:
            found += [middle] * len(these)
        else:
            found += _select(
                distances, these, (max(0, middle - width), middle + width), bounds, resolution
            )
    return found
