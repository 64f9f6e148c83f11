"""Many pairs of layers as a few large matrix products, and their running totals."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from repscope.engine.covariance.schedule import Pair, used_by
from repscope.engine.precision import DOUBLE, NARROW, Precision

# Tensor cores need each layer to start at a multiple of this many columns.
_ALIGNMENT = 8


class Slots:
    """Where each layer stands in a chunk that has them side by side. The gaps hold zeros."""

    def __init__(self, dims: Sequence[int], used: Sequence[int]) -> None:
        self.used = list(used)
        self.dims = [dims[index] for index in used]
        self.edges = list(accumulate((d + -d % _ALIGNMENT for d in self.dims), initial=0))

    def own(self, place: int, origin: int = 0) -> slice:
        """A layer's columns, counted from the start of the layer at ``origin``."""
        start = self.edges[place] - self.edges[origin]
        return slice(start, start + self.dims[place])

    def width(self, places: range) -> int:
        return self.edges[places.stop] - self.edges[places.start]

    def cut(self, chunk: torch.Tensor, places: range) -> torch.Tensor:
        return chunk[:, self.edges[places.start] : self.edges[places.stop]]


class Panel(NamedTuple):
    """Each of ``xs`` with each of ``ys`` or, if the two are the same, each with itself."""

    xs: range
    ys: range

    @property
    def own(self) -> bool:
        return self.xs == self.ys

    def multiply(self, slots: Slots, chunk: torch.Tensor, precision: Precision) -> torch.Tensor:
        x, y = slots.cut(chunk, self.xs), slots.cut(chunk, self.ys)
        narrowest = slots.dims[self.xs.start] if self.own else min(x.shape[1], y.shape[1])
        if narrowest < NARROW and not chunk.is_cuda:
            # A thin product is summed row after row, and on values that repeat its errors add up.
            x, y, precision = precision.widened(x), precision.widened(y), DOUBLE
        if not self.own:
            return precision.product(x.T, y.T)
        if len(self.xs) == 1:
            return precision.gram(x.T)[None]
        stack = x.unflatten(1, (len(self.xs), -1)).permute(1, 2, 0)
        return precision.product(stack, stack)


class Products(Mapping[Pair, torch.Tensor]):
    """XᵢᵀXⱼ in float64, for the pairs of one pass."""

    def __init__(self, slots: Slots, pairs: Sequence[Pair], side: int) -> None:
        self._slots = slots
        self._places = {index: place for place, index in enumerate(slots.used)}
        self.panels = _panels(slots, [(self._places[i], self._places[j]) for i, j in pairs], side)
        self.totals: dict[Panel, torch.Tensor] = {}
        self._homes = {
            (slots.used[x], slots.used[y]): panel
            for panel in self.panels
            for x in panel.xs
            for y in ([x] if panel.own else panel.ys)
        }

    def add(self, panel: Panel, product: torch.Tensor, last: bool) -> None:
        if panel in self.totals:
            self.totals[panel] += product
        else:  # a lone chunk's product loses nothing by staying narrow
            self.totals[panel] = product if last else product.double()

    def squared_norms(self, count: int, device: torch.device) -> torch.Tensor:
        """‖XᵢᵀXⱼ‖² at [i, j] of a square of ``count`` layers, and 0 for other pairs."""
        slots = self._slots
        found = torch.zeros(len(slots.used), len(slots.used), dtype=torch.float64, device=device)
        for panel, total in self.totals.items():
            xs, ys = (slice(places.start, places.stop) for places in (panel.xs, panel.ys))
            # Short runs are summed in the totals' own precision, and the rest in float64.
            runs = total.unflatten(-2, (-1, _ALIGNMENT))
            squares = torch.linalg.vector_norm(runs, dim=-2).double().square_()
            if panel.own:
                found.diagonal()[xs] = squares.sum((1, 2))
            else:
                by_x = _sums(
                    squares, [slots.width(range(x, x + 1)) // _ALIGNMENT for x in panel.xs]
                )
                found[xs, ys] = _sums(by_x.T, [slots.width(range(y, y + 1)) for y in panel.ys]).T
        norms, used = found.new_zeros(count, count), torch.tensor(slots.used)
        norms[used[:, None], used] = found
        return norms

    def __getitem__(self, pair: Pair) -> torch.Tensor:
        panel, slots = self._homes[pair], self._slots
        x, y = (self._places[index] for index in pair)
        if panel.own:
            return self.totals[panel][x - panel.xs.start, slots.own(x, x), slots.own(x, x)].double()
        rows, columns = slots.own(x, panel.xs.start), slots.own(y, panel.ys.start)
        return self.totals[panel][rows, columns].double()

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


def _sums(matrix: torch.Tensor, heights: list[int]) -> torch.Tensor:
    """The sums of consecutive runs of rows."""
    if len(set(heights)) == 1:
        return matrix.unflatten(0, (len(heights), -1)).sum(1)
    return torch.stack([run.sum(0) for run in matrix.split(heights)])


def _panels(slots: Slots, pairs: Sequence[Pair], side: int) -> list[Panel]:
    """Cover the pairs exactly, with rectangles of neighbouring layers. The largest come first."""

    def grown(places: range, place: int) -> range | None:
        longer = range(places.start, place + 1)
        return longer if places.stop == place and slots.width(longer) <= side else None

    strips: list[Panel] = []
    for x, y in sorted(pair for pair in pairs if pair[0] != pair[1]):
        if strips and strips[-1].xs.start == x and (ys := grown(strips[-1].ys, y)):
            strips[-1] = Panel(strips[-1].xs, ys)
        else:
            strips.append(Panel(range(x, x + 1), range(y, y + 1)))
    panels: list[Panel] = []
    for strip in sorted(strips, key=lambda strip: (strip.ys.start, strip.ys.stop)):
        if panels and panels[-1].ys == strip.ys and (xs := grown(panels[-1].xs, strip.xs.start)):
            panels[-1] = Panel(xs, strip.ys)
        else:
            panels.append(strip)
    for x in used_by([pair for pair in pairs if pair[0] == pair[1]]):
        # A batch computes both triangles, which pays only on a GPU or for narrow layers.
        alike = panels and panels[-1].own and slots.dims[x - 1] == slots.dims[x] <= side // 4
        if alike and (xs := grown(panels[-1].xs, x)):
            panels[-1] = Panel(xs, xs)
        else:
            panels.append(Panel(range(x, x + 1), range(x, x + 1)))
    return sorted(panels, key=lambda p: -slots.width(p.xs) * slots.width(p.ys) / (1 + p.own))
