"""One decomposition for each layer and one whitened cross-product for each pair.

With X = QₓΣₓVₓᵀ, everything in the CCA, regression and shape families follows from the singular
values Σ and the overlap M = QₓᵀQᵧ. Layers are whitened in float64 before they are multiplied, so
the product is well conditioned even when a layer is not.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import torch

from repscope.core.progress import track
from repscope.engine.devices import budget, workers
from repscope.engine.layer import Layer, spans
from repscope.engine.moments import Pair, cross_products
from repscope.engine.precision import DOUBLE, Arithmetic, without_half
from repscope.engine.singular import singular
from repscope.engine.spectrum import decompose
from repscope.measures.similarity.statistics.base import Grid, Score, Statistic
from repscope.measures.similarity.study import Study

_CHUNK = 4096


class Basis:
    """A layer's whitened rows, cut to its rank, and its singular values at unit Frobenius norm."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.name, self.n, self.device = layer, layer.name, layer.n, layer.device
        self.spectrum = decompose(layer)
        # Half-precision numbers are taken at face value, as the float64 answer takes them.
        self.dim = self.rank = self.spectrum.rank(min(layer.eps, torch.finfo(torch.float32).eps))
        self.norm = float(self.spectrum.squares.sum().sqrt())
        self.values = self.spectrum.values[: self.rank] / self.norm
        self.held: torch.Tensor | None = None

    def centred(self, rows: slice, *, dtype: torch.dtype) -> torch.Tensor:
        if self.held is not None and self.held.dtype == dtype:
            return self.held[rows]
        return self.spectrum.basis(rows, self.rank).to(dtype)

    def hold(self, dtype: torch.dtype) -> None:
        self.held = torch.cat([self.centred(rows, dtype=dtype) for rows in spans(self.n, _CHUNK)])

    def components(self, share: float) -> int:
        """The fewest components that hold this share of the variance."""
        return min(self.rank, int((self.values.square().cumsum(0) < share - 1e-12).sum()) + 1)

    @cached_property
    def loadings(self) -> torch.Tensor:
        """ΣVᵀ: the layer's columns in its own basis."""
        return self.values[:, None] * self.spectrum.directions(self.rank).T

    @cached_property
    def fits_any_rows(self) -> bool:
        """Whether the layer has a direction of its own for each distinct row.

        Repeats lower the rank below n − 1 without making it any less so. Such a layer gives a row
        that stands m times the leverage 1/m.
        """
        if self.rank == self.n - 1:
            return True
        if self.rank >= self.layer.dim - 1:
            return False
        blocks = (self.centred(rows, dtype=torch.float64) for rows in spans(self.n, _CHUNK))
        copies = 1 / (torch.cat([block.square().sum(1) for block in blocks]) + 1 / self.n)
        return bool(((copies - copies.round()).abs() < 1e-3).all())


class SubspacePair:
    """Two bases and their overlap, with the decompositions that measures share."""

    def __init__(
        self, x: Basis, y: Basis, overlap: torch.Tensor, statistic: "Subspaces", shuffled: bool
    ) -> None:
        self.x, self.y, self.overlap, self.shuffled = x, y, overlap, shuffled
        self.n, self.settings = x.n, statistic.study.settings
        self.grouped = statistic.study.groups is not None
        self.arithmetic = statistic.arithmetic
        self._statistic = statistic

    @cached_property
    def squares(self) -> torch.Tensor:
        return self.overlap.double().square()

    @cached_property
    def cross(self) -> torch.Tensor:
        """XᵀY at unit norms, in the layers' principal axes."""
        return self.x.values[:, None] * self.overlap * self.y.values

    @cached_property
    def canonical(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The canonical correlations and, if any measure wants them, x's variates in its basis."""
        values, vectors = singular(
            self.overlap,
            min(self.overlap.shape),
            self.arithmetic,
            "pwcca" in self._statistic.study.measures,
        )
        return values.clamp(max=1), vectors

    @cached_property
    def kept(self) -> tuple[int, int]:
        share = self.settings.variance_kept
        return self.x.components(share), self.y.components(share)

    @cached_property
    def kept_correlations(self) -> torch.Tensor:
        if self.kept == self.overlap.shape:
            return self.canonical[0]
        block = self.overlap[: self.kept[0], : self.kept[1]]
        return singular(block, min(self.kept), self.arithmetic)[0].clamp(max=1)

    @cached_property
    def nuclear(self) -> float:
        """The nuclear norm of XᵀY at unit norms."""
        if self.x is self.y and not self.shuffled:
            return 1.0
        # The distances are roots of 1 minus this, which magnifies its error near 1.
        value = float(singular(self.cross, 0.5, self.arithmetic)[0].sum())
        if value > 0.99 and self.arithmetic is not DOUBLE:
            overlap = self.overlap
            if value > 0.9995 and not self.shuffled:
                overlap = next(cross_products([self.x, self.y], [(0, 1)], DOUBLE))[0, 1]
            cross = self.x.values[:, None] * overlap * self.y.values
            value = float(torch.linalg.svdvals(cross).sum())
        return 1.0 if value > 1 - 1e-14 else value


class Subspaces(Statistic):
    priority = 0

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.arithmetic: Arithmetic = without_half(study.arithmetic)
        layers = study.layers
        whitened = sum(layer.n * min(layer.n, layer.dim) for layer in layers)
        # Held bases let each core take a whole pair. Tall layers stream instead.
        room = min(budget(study.device), 2**30 if study.device.type == "cpu" else 2**62)
        self._held = whitened * self.arithmetic.operand.itemsize <= room

        def prepare(layer: Layer) -> Basis:
            basis = Basis(layer)
            if self._held:
                basis.hold(self.arithmetic.operand)
            return basis

        with workers(study.device, len(layers), self._flops(len(layers))) as run:
            self.bases = list(track(run(prepare, layers), "Decomposing layers", len(layers)))
        self.record["arithmetic"] = self.arithmetic.name

    def evaluate(self, score: Score) -> Grid:
        study = self.study
        grid: Grid = {}
        wanted = set(study.pairs)

        def visit(item: tuple[Pair, torch.Tensor | None]) -> Grid:
            (i, j), overlap = item
            x, y = self.bases[i], self.bases[j]
            overlap = self._overlap(x, y) if overlap is None else overlap
            both = {(j, i): SubspacePair(y, x, overlap.T, self, False)}
            both[i, j] = pair = SubspacePair(x, y, overlap, self, False)
            study.known[i, j] = float(pair.cross.square().sum()) * (x.norm * y.norm) ** 2
            return {key: score(pair) for key, pair in both.items() if key in wanted}

        pairs = study.unordered_pairs
        crossed = [] if self._held else [(i, j) for i, j in pairs if i != j]
        direct: Grid = {pair: None for pair in pairs if self._held or pair[0] == pair[1]}
        for part in chain([direct], cross_products(self.bases, crossed, self.arithmetic)):
            with workers(study.device, len(part), self._flops(len(part))) as run:
                for cells in track(run(visit, part.items()), "Comparing layers", len(part)):
                    grid |= cells
        for index, basis in enumerate(self.bases):
            study.known[index, index] = float(basis.spectrum.values.pow(4).sum())
        return grid

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        if not self._held:
            yield from super().shuffled(orders, score)
            return

        def visit(order: torch.Tensor) -> Grid:
            grid = {}
            for i, j in self.study.pairs:
                x, y = self.bases[i], self.bases[j]
                grid[i, j] = score(SubspacePair(x, y, self._overlap(x, y, order), self, True))
            return grid

        flops = self._flops(len(orders) * len(self.study.pairs))
        with workers(self.study.device, len(orders), flops) as run:
            yield from track(run(visit, orders), "Permuting", len(orders))

    def _overlap(self, x: Basis, y: Basis, order: torch.Tensor | None = None) -> torch.Tensor:
        if x is y and order is None:
            return torch.eye(x.rank, dtype=torch.float64, device=x.device)
        assert x.held is not None
        assert y.held is not None
        total = torch.zeros(x.rank, y.rank, dtype=torch.float64, device=x.device)
        for rows in spans(x.n, _CHUNK):
            total += x.held[rows].T @ y.held[rows if order is None else order[rows]]
        return total

    def _flops(self, tasks: int) -> float:
        side = max(min(layer.n, layer.dim) for layer in self.study.layers)
        return tasks * side**2 * (2 * self.study.n + 30 * side)
