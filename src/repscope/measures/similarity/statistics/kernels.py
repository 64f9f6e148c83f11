"""Inner products of centred kernels: what HSIC, CKA and distance correlation are made of."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch

from repscope.engine import bfloat16, kernels, planner
from repscope.engine.alignment import Alignment, align, row_effects
from repscope.engine.devices import workers
from repscope.engine.layer import Layer
from repscope.engine.linear import align_by_covariance
from repscope.engine.precision import DOUBLE, SINGLE, Arithmetic, without_half
from repscope.engine.schedule import Pair
from repscope.engine.shuffling import permuted_products
from repscope.engine.source import Source
from repscope.engine.team import Team
from repscope.engine.tiles import Sweep
from repscope.measures.similarity.statistics.base import (
    Grid,
    Score,
    Statistic,
    attempt,
    first_failure,
)
from repscope.measures.similarity.study import Settings, Study

# float32 sums carry an error near 2e-7. Past this much cancellation it could exceed 1e-5.
_MOST_CANCELLATION = 30
# Below this share of what was summed, a float64 remainder is rounding and nothing else.
_NOTHING_LEFT = 1e-11


class Side(NamedTuple):
    """One layer's kernel with itself. ``unit`` undoes the engine's scaling."""

    name: str
    biased: float
    debiased: float
    unit: float


class KernelPair(NamedTuple):
    """Two layers' kernels with each other. ``Alignment`` says what the numbers are."""

    n: int
    units: int
    x: Side
    y: Side
    biased: float
    debiased: float
    chance: float


class KernelStatistic(Statistic):
    """Any kernel, by Gram tiles. Where float32 cancels too much, the work is redone in float64."""

    most_rows: ClassVar[int | None] = 100_000

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.arithmetic = self.first_arithmetic()
        self.sweep: Sweep | None = None
        self.failures: list[Any] = [None] * len(study.layers)
        self.alignment = self.compute()
        if self.arithmetic is not DOUBLE and self.alignment.cancellation.max() > _MOST_CANCELLATION:
            self.arithmetic = DOUBLE
            self.__dict__.pop("kernels", None)
            study.known.clear()
            self.alignment = self.compute()
        self.record["arithmetic"] = self.arithmetic.name

    @abstractmethod
    def kernel(self, layer: Layer, hold: bool) -> kernels.Kernel: ...

    def first_arithmetic(self) -> Arithmetic:
        return without_half(self.study.arithmetic)

    def unit(self, layer: Layer) -> float:
        return 1.0

    @cached_property
    def kernels(self) -> list[kernels.Kernel]:
        layers = self.study.layers
        made = self.each(self.kernel, layers)
        self.failures = [first_failure(kernel) for kernel in made]
        # Any kernel can hold the place of one that does not exist; its cells are never scored.
        return [
            kernels.Linear(layer, self.arithmetic.plain) if failure else kernel
            for layer, kernel, failure in zip(layers, made, self.failures, strict=True)
        ]

    def each(self, prepare: Callable[[Layer, bool], Any], layers: Sequence[Layer]) -> list[Any]:
        """``prepare(layer, hold)`` for these layers side by side, or the reason why it fails."""
        study = self.study
        hold = planner.may_hold(study.layers, self.arithmetic, study.room)
        with workers(study.device, len(layers), planner.Shape.of(layers, []).gram_cost) as run:
            return list(run(lambda layer: attempt(prepare, layer, hold), layers))

    def compute(self) -> Alignment:
        study, dtype = self.study, self.arithmetic.result
        self.sweep = Sweep(self.kernels, study.codes, dtype, study.edges, study.team).run()
        return align(*self.sweep.sums())

    def evaluate(self, score: Score) -> Grid:
        return self._grid(self.alignment, self.study.units, score)

    def leaving_out(self, blocks: Sequence[int], score: Score) -> Iterator[Grid]:
        if self.sweep is None:
            yield from super().leaving_out(blocks, score)
            return
        for block in blocks:
            sums, groups = self.sweep.sums(without=block)
            yield self._grid(align(sums, groups), int(groups[-1]) + 1, score)

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        study, dtype = self.study, self.arithmetic.result
        xs, ys = study.sides()
        if not self.worth_holding((2 * len(xs) + len(ys) + 2) * study.n**2 * dtype.itemsize):
            yield from super().shuffled(orders, score)
            return
        # Centring commutes with these permutations, so only the side that stays needs it.
        left = torch.empty(2, len(xs), study.n, study.n, dtype=dtype, device=study.device)
        for place, index in enumerate(xs):
            matrix = kernels.whole(self.kernels[index], dtype)
            _centre(matrix, study.codes.to(study.device), left[0, place], left[1, place])
        right = left.new_empty(study.n, study.n, len(ys))
        for place, index in enumerate(ys):
            right[:, :, place] = kernels.whole(self.kernels[index], dtype)

        products = permuted_products(left.flatten(0, 1), right, orders)
        observed = self._grid(self.alignment, study.units, lambda pair: pair)
        cells = [(key, xs.index(key[0]), ys.index(key[1]), p) for key, p in observed.items()]
        for biased, debiased in products.unflatten(1, (2, -1)).tolist():
            yield {
                key: score(
                    first_failure(p)
                    or KernelPair(p.n, p.units, p.x, p.y, biased[i][j], debiased[i][j], p.chance)
                )
                for key, i, j, p in cells
            }

    def worth_holding(self, nbytes: int) -> bool:
        return nbytes <= self.study.room

    def _grid(self, alignment: Alignment, units: int, score: Score) -> Grid:
        biased, debiased = alignment.biased.tolist(), alignment.debiased.tolist()
        chance, floor = alignment.chance.tolist(), (_NOTHING_LEFT * alignment.gross).tolist()
        sides = [
            Side(
                layer.name,
                biased[i][i] * (biased[i][i] > floor[i]),
                debiased[i][i] * (debiased[i][i] > max(floor[i], _NOTHING_LEFT**2 * biased[i][i])),
                self.unit(layer),
            )
            for i, layer in enumerate(self.study.layers)
        ]
        return {
            (i, j): score(
                first_failure(self.failures[i], self.failures[j])
                or KernelPair(
                    alignment.n,
                    units,
                    sides[i],
                    sides[j],
                    biased[i][j],
                    debiased[i][j],
                    chance[i][j],
                )
            )
            for i, j in self.study.pairs
        }


class LinearKernels(KernelStatistic):
    """The linear kernel by either route, or the user's own kernel by tiles."""

    most_rows = None
    streams = True

    @classmethod
    def check_memory(
        cls, layers: Sequence[Source], pairs: Sequence[Pair], settings: Settings, team: Team
    ) -> None:
        shape, room = planner.Shape.of(layers, pairs), team.budget(layers[0].device)
        if settings.route == "covariance":
            shape.check(settings.arithmetic(layers), room)
        elif settings.route == "auto":
            shape.route(settings.arithmetic(layers), room)

    def first_arithmetic(self) -> Arithmetic:
        if self.study.settings.kernel is None:
            return self.study.arithmetic
        KernelStatistic.check_size("A kernel of your own", self.study.n, 0)
        return DOUBLE

    def kernel(self, layer: Layer, hold: bool) -> kernels.Kernel:
        if function := self.study.settings.kernel:
            return kernels.Custom(layer, function)
        return kernels.Linear(layer, self.arithmetic.plain, hold)

    def unit(self, layer: Layer) -> float:
        return 1.0 if self.study.settings.kernel else 1 / layer.scale / layer.scale

    def compute(self) -> Alignment:
        study = self.study
        route = self.record["route"] = "gram" if study.settings.kernel else self._route()
        if route == "gram":
            self.arithmetic = self.arithmetic.plain
            return super().compute()
        may_split = self.arithmetic is SINGLE and study.settings.precision == "auto"
        may_split &= study.device.type == "cpu" and not study.known
        if may_split and all(study.team.gather(bfloat16.pays(self._shape.covariance_cost))):
            self.arithmetic = bfloat16.BFLOAT16
        alignment, self.record["passes"] = align_by_covariance(
            study.layers,
            study.unordered_pairs,
            study.sizes,
            self.arithmetic,
            study.known,
            study.team,
        )
        return alignment

    def worth_holding(self, nbytes: int) -> bool:
        study = self.study
        gathering = study.n**2 * (2 * len(study.pairs) + 40 * len(study.sides()[1]))
        # Starting afresh also costs a few milliseconds of fixed work.
        afresh = self._shape.covariance_cost + 2e7 * len(study.layers)
        cheaper = study.settings.kernel is not None or gathering < afresh
        return cheaper and super().worth_holding(nbytes)

    @property
    def _shape(self) -> planner.Shape:
        return planner.Shape.of(self.study.layers, self.study.unordered_pairs)

    def _route(self) -> str:
        study = self.study
        if study.settings.route != "auto":
            return study.settings.route
        if study.known and not study.edges:
            return "covariance"
        # One sweep of tiles gives every leave-one-out value; covariances start afresh.
        return self._shape.route(self.arithmetic, study.room, len(study.edges or [0]))


class GaussianKernels(KernelStatistic):
    def compute(self) -> Alignment:
        study = self.study

        def width(layer: Layer, hold: bool) -> kernels.Bandwidth:
            return kernels.Bandwidth.of(layer, self.arithmetic, hold, study.settings.threshold)

        found = study.team.divide(lambda own: self.each(width, own), study.layers)
        self._widths = dict(zip(study.layers, found, strict=True))
        return super().compute()

    def kernel(self, layer: Layer, hold: bool) -> kernels.Kernel:
        if failure := first_failure(width := self._widths[layer]):
            raise failure
        return kernels.Gaussian(layer, self.arithmetic, hold, self.study.settings.threshold, width)


class DistanceKernels(KernelStatistic):
    def kernel(self, layer: Layer, hold: bool) -> kernels.Kernel:
        return kernels.Distance(layer, self.arithmetic, hold)


def _centre(
    matrix: torch.Tensor, groups: torch.Tensor, doubly: torch.Tensor, u_centred: torch.Tensor
) -> None:
    means = matrix.mean(1)
    torch.sub(matrix, means[:, None], out=doubly).sub_(means - means.mean())
    same = groups[:, None] == groups
    row_sums = matrix.masked_fill_(same, 0).sum(1, keepdim=True).double()
    effects = row_effects(row_sums, groups).to(matrix.dtype)
    torch.sub(matrix, effects, out=u_centred).sub_(effects.T).masked_fill_(same, 0)
