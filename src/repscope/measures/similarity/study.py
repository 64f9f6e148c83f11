"""One comparison's layers, pairs, groups and settings, checked and lined up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.core.errors import InputError, check_choice, check_count, unknown
from repscope.core.text import column_key
from repscope.data.activations import Activations
from repscope.data.joining import join
from repscope.engine import precision
from repscope.engine.layer import Layer, open_layers
from repscope.engine.moments import Pair
from repscope.engine.planner import ROUTES

# The jackknife leaves out this many blocks in turn: enough for t to be near its limit.
BLOCKS = 20


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that ``similarity`` and ``compare`` share.

    Attributes:
        threshold: The RBF bandwidth, as a multiple of the median distance.
        variance_kept: The share of each side's variance that SVCCA keeps.
        k: The number of neighbours for ``mutual_knn``.
        ridge: The regularisation of ``gulp``.
        kernel: A function of two blocks of raw rows (float64 tensors) that gives the kernel
            between them. It replaces the linear kernel in ``hsic``, ``cka`` and ``cka_debiased``.
        route: ``"gram"`` or ``"covariance"``, to overrule the planner.
        precision: ``"float64"``, ``"float32"`` or ``"half"``, to overrule the choice by dtype and
            device. ``"half"`` is the tensor cores' arithmetic, on a CPU too.
        device: Where to compute. ``"auto"`` takes a GPU if there is one.
        seed: For permutations and the jackknife's blocks.
    """

    threshold: float = 1.0
    variance_kept: float = 0.99
    k: int = 10
    ridge: float = 0.01
    kernel: Callable[[Any, Any], Any] | None = None
    route: str = "auto"
    precision: str = "auto"
    device: str | torch.device = "auto"
    seed: int = 0

    @staticmethod
    def of(options: dict[str, Any]) -> "Settings":
        for name in options.keys() - (known := [option.name for option in fields(Settings)]):
            raise unknown("option", name, known)
        return Settings(**options)

    def __post_init__(self) -> None:
        check_choice("route", self.route, ROUTES)
        check_choice("precision", self.precision, precision.PRECISIONS)
        check_count("k", self.k)
        check_count("seed", self.seed, least=0)
        for name in ("threshold", "variance_kept", "ridge"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"{name} must be a number above 0, not {value!r}.")
        if self.variance_kept > 1:
            raise InputError(f"variance_kept is a share such as 0.99, not {self.variance_kept}.")
        if self.kernel is not None and not callable(self.kernel):
            raise InputError(
                "kernel must be a function of two blocks of rows. For the Gaussian kernel, ask "
                "for the measure cka_rbf_debiased."
            )


@dataclass(frozen=True, eq=False)
class Study:
    """Layers whose rows are paired, and the pairs of them to score.

    Attributes:
        pairs: Indices into ``layers``: x, then y.
        groups: Each row's group, ascending from 0, or None for independent rows.
        edges: The boundaries of the jackknife's blocks, if there are to be intervals.
        measures: The names of all measures asked for.
        known: Each ‖XᵀY‖² that one statistic has found and another may reuse.
    """

    layers: list[Layer]
    pairs: list[Pair]
    groups: torch.Tensor | None
    settings: Settings
    edges: list[int] | None = None
    measures: tuple[str, ...] = ()
    known: dict[Pair, float] = field(default_factory=dict)

    @property
    def n(self) -> int:
        return self.layers[0].n

    @property
    def device(self) -> torch.device:
        return self.layers[0].device

    @property
    def codes(self) -> torch.Tensor:
        """Each row's group, where a row with none is its own."""
        return torch.arange(self.n) if self.groups is None else self.groups

    @property
    def units(self) -> int:
        """How many independent things there are: groups, or rows."""
        return self.n if self.groups is None else int(self.groups[-1]) + 1

    @property
    def arithmetic(self) -> precision.Arithmetic:
        dtypes = [layer.dtype for layer in self.layers]
        return precision.choose(self.settings.precision, dtypes, self.n, self.device)

    @property
    def unordered_pairs(self) -> list[Pair]:
        return sorted({(min(pair), max(pair)) for pair in self.pairs})

    def narrowed(self, pairs: Sequence[Pair]) -> tuple["Study", dict[Pair, Pair]]:
        """A study of these pairs alone, and what each of its pairs was called here."""
        used = sorted({index for pair in pairs for index in pair})
        place = {old: new for new, old in enumerate(used)}
        names = {(place[i], place[j]): (i, j) for i, j in pairs}
        layers = [self.layers[index] for index in used]
        return replace(self, layers=layers, pairs=list(names), known={}), names

    def live(self) -> tuple["Study", dict[Pair, Pair]]:
        """``narrowed`` to the pairs in which neither layer is constant."""
        return self.narrowed([p for p in self.pairs if not any(self.layers[i].constant for i in p)])

    def subset(self, rows: torch.Tensor) -> "Study":
        groups = self.groups
        if groups is not None:
            groups = groups[rows].unique_consecutive(return_inverse=True)[1]
        layers = [layer.subset(rows) for layer in self.layers]
        return replace(self, layers=layers, groups=groups, edges=None, known={})

    def sides(self) -> tuple[list[int], list[int]]:
        """The layers that stand as x, and those that stand as y."""
        return sorted({i for i, _ in self.pairs}), sorted({j for _, j in self.pairs})


def line_up(
    sides: Sequence[Activations], groups: Any, settings: Settings, blocks: bool = False
) -> tuple[Study, tuple[str, ...]]:
    """Open all sides' layers on the same rows, each group's together. The pairs are left empty."""
    joins = [join(sides[0], other) for other in sides[1:]]
    orders = [None, *(found.order for found in joins)]
    codes = group_codes(sides, orders, groups)
    edges = None
    if blocks:
        codes = np.arange(len(sides[0])) if codes is None else codes
        codes = np.random.default_rng(settings.seed).permutation(codes.max() + 1)[codes]
    grouped = None
    if codes is not None:
        if (np.diff(codes) < 0).any():
            arranged = torch.from_numpy(np.argsort(codes, kind="stable"))
            orders = [arranged if order is None else order[arranged] for order in orders]
        codes = np.sort(codes)
        units = int(codes[-1]) + 1
        if blocks:
            firsts = np.linspace(0, units, min(BLOCKS, units) + 1).round()
            edges = np.searchsorted(codes, firsts).tolist()
        grouped = torch.from_numpy(codes) if units < len(codes) else None
    layers = [
        layer
        for side, order in zip(sides, orders, strict=True)
        for layer in open_layers(side, settings.device, order)
    ]
    notes = [note for side in sides for note in side.notes]
    notes += [note for found in joins for note in found.notes]
    return Study(layers, [], grouped, settings, edges), tuple(dict.fromkeys(notes))


def group_codes(
    sides: Sequence[Activations], orders: Sequence[torch.Tensor | None], groups: Any
) -> np.ndarray | None:
    """Each row's group, in the first side's order. A sample's rows always share one."""

    def in_order(values: Any, order: torch.Tensor | None) -> np.ndarray:
        return pd.factorize(
            np.asarray(values) if order is None else np.asarray(values)[order.numpy()]
        )[0]

    paired = list(zip(sides, orders, strict=True))
    samples = next((in_order(s.samples, o) for s, o in paired if s.samples is not None), None)
    if groups is None:
        return samples
    owner, order = paired[0]
    if isinstance(groups, str):
        named = (p for p in paired if column_key(groups) in map(column_key, p[0].labels))
        owner, order = next(named, paired[0])
    codes = in_order(owner.column(groups, "groups"), order)
    if samples is not None and pd.Series(codes).groupby(samples).nunique().max() > 1:
        raise InputError(
            "groups splits the rows of one sample, which depend on each other. Give all rows "
            "with the same id the same group."
        )
    return codes
