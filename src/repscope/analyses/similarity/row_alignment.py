"""Putting the sides' rows in one order, each group's together, before any is read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from repscope.analyses.similarity.comparison import ComparisonJob, ComparisonSettings
from repscope.core.registry import Measure
from repscope.data.activations import Activations
from repscope.data.joining import join
from repscope.distributed.roll_call import shared
from repscope.engine.covariance.schedule import Pair
from repscope.engine.layer import checked_layers, sources_of
from repscope.engine.precision import exact_products
from repscope.engine.scanning import resident
from repscope.engine.source import Source
from repscope.stats.groups import group_codes

# The jackknife leaves out this many blocks in turn: enough for t to be near its limit.
BLOCKS = 20


@dataclass(frozen=True, eq=False)
class RowAlignment:
    """``sizes`` and ``edges`` are those of a ``ComparisonJob``."""

    sides: Sequence[Activations]
    sources: list[Source]
    sizes: torch.Tensor | None
    edges: list[int] | None
    settings: ComparisonSettings
    notes: tuple[str, ...]

    @property
    def units(self) -> int:
        return self.sources[0].n if self.sizes is None else len(self.sizes)

    @contextmanager
    def shared(
        self, pairs: list[Pair], measures: Sequence[Measure], *more: Any
    ) -> Iterator[ComparisonJob]:
        """The study, for all ranks that ask for the same one. ``more`` is the rest of the job."""

        def job() -> Any:
            settings = replace(self.settings, device="auto")
            rows = [source.order for source in self.sources], self.sizes, self.edges
            numbers = [side.checksums() for side in self.sides]
            return numbers, rows, pairs, [m.formula.__name__ for m in measures], settings, more

        numbers = sum(source.n * source.dim for source in self.sources)
        # Two ranks' own functions cannot be shown to be the same.
        own = self.settings.kernel or not all(measure.built_in for measure in measures)
        describe, device = None if own else job, self.sources[0].device
        with shared("compare", describe, device, numbers) as ranks, exact_products():
            yield replace(self.comparison(pairs, measures), ranks=ranks)

    def comparison(self, pairs: list[Pair], measures: Sequence[Measure]) -> ComparisonJob:
        """Refuse what does not fit, then check the layers."""
        for statistic in dict.fromkeys(measure.needs for measure in measures):
            statistic.check_memory(self.sources, pairs, self.settings)
        layers = checked_layers(resident(self.sources), rough=self.settings.precision != "float64")
        return ComparisonJob(layers, pairs, self.sizes, self.settings, self.edges)


def align_rows(
    sides: Sequence[Activations], groups: Any, settings: ComparisonSettings, blocks: bool = False
) -> RowAlignment:
    joins = [join(sides[0], other) for other in sides[1:]]
    orders = [None, *(found.order for found in joins)]
    runs = [side.sample_sizes for side in sides if side.sample_sizes is not None]
    edges = None
    if groups is None and not blocks and len(runs) == len(sides):
        sizes = runs[0] if sides[0].has_ids else min(runs, key=len)
    else:
        codes = group_codes(sides, orders, groups)
        codes = np.arange(len(sides[0])) if codes is None else codes
        if blocks:
            codes = np.random.default_rng(settings.seed).permutation(codes.max() + 1)[codes]
        if (np.diff(codes) < 0).any():
            arranged = torch.from_numpy(np.argsort(codes, kind="stable"))
            orders = [arranged if order is None else order[arranged] for order in orders]
        sizes = np.bincount(codes)
        if blocks:
            firsts = np.linspace(0, len(sizes), min(BLOCKS, len(sizes)) + 1).round().astype(int)
            edges = np.concatenate([[0], sizes.cumsum()])[firsts].tolist()
    sources = [
        source
        for side, order in zip(sides, orders, strict=True)
        for source in sources_of(side, settings.device, order)
    ]
    notes = [note for side in sides for note in side.notes]
    notes += [note for found in joins for note in found.notes]
    grouped = torch.from_numpy(sizes) if len(sizes) < len(sides[0]) else None
    return RowAlignment(sides, sources, grouped, edges, settings, tuple(dict.fromkeys(notes)))
