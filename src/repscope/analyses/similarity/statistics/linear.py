"""The linear kernel, which has two routes to its inner products, and three to their shuffles."""

from collections.abc import Iterator, Sequence

import torch

from repscope.analyses.similarity.comparison import Settings
from repscope.analyses.similarity.statistics.base import Grid, Score, Statistic
from repscope.analyses.similarity.statistics.kernels import KernelStatistic
from repscope.distributed.group import Team
from repscope.engine import bfloat16, planner
from repscope.engine.alignment import Alignment
from repscope.engine.covariance.linear import align_by_covariance
from repscope.engine.covariance.schedule import Pair
from repscope.engine.gram import kernels
from repscope.engine.layer import Layer
from repscope.engine.precision import DOUBLE, SINGLE, Arithmetic, without_half
from repscope.engine.shuffling import permuted_covariances
from repscope.engine.source import Source

# In operations: gathering one entry of a held kernel, and starting afresh on one layer.
_GATHER, _FIXED_WORK = 120, 1e8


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
        pairs = study.unordered_pairs
        alignment, self.record["passes"] = align_by_covariance(
            study.layers, pairs, study.sizes, self.arithmetic, study.known, study.team
        )
        return alignment

    def shuffled(self, orders: Sequence[torch.Tensor], score: Score) -> Iterator[Grid]:
        """By gathering from held kernels, from held rows, or else afresh: whichever is cheapest."""
        study, (xs, ys) = self.study, self.study.sides()
        left, right = ([study.layers[index] for index in side] for side in (xs, ys))
        dx, dy = (sum(layer.dim for layer in side) for side in (left, right))
        gathering = study.n**2 * (2 * len(study.pairs) + _GATHER * len(ys))
        afresh = self._shape.covariance_cost + _FIXED_WORK * len(study.layers)
        held = 8 * (study.n * (dx + dy) + dx * dy) * torch.get_num_threads() <= study.room
        plain_rows = not (study.grouped or study.settings.kernel)
        if plain_rows and held and 2 * study.n * dx * dy < gathering:
            products = permuted_covariances(left, right, orders, without_half(self.arithmetic))
            yield from self.rescored(products, score)
        elif study.settings.kernel or gathering < afresh:
            yield from super().shuffled(orders, score)
        else:
            yield from Statistic.shuffled(self, orders, score)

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
