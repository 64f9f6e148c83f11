"""Exact permutation tests of independence, which never train a critic more than once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from repscope.core.progress import track
from repscope.engine.layer import profile
from repscope.engine.source import ALL, Source
from repscope.measures.information import neighbours
from repscope.measures.information.counting import plug_in
from repscope.measures.information.sample import Sample
from repscope.measures.information.settings import FORMULAS, Settings
from repscope.measures.information.variables import Points, Variable, joint_codes
from repscope.measures.information.variational import commonest, linear_fits
from repscope.measures.similarity import resampling, study

# With fewer rows or groups than these, giving half to a critic costs more power than it brings.
_FEWEST_ROWS_TO_SPLIT, _FEWEST_UNITS_TO_SPLIT = 1000, 40

# From rows of x, and the rows of y to pair with them, to a number that grows with dependence.
Statistic = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Test:
    p_value: float
    notes: list[str]


def permutation_test(sample: Sample, settings: Settings) -> Test:
    rng = settings.generator("test")
    rows = np.arange(sample.n)
    if not sample.points:
        statistics = [_counts(sample)]
    elif settings.method in FORMULAS:
        statistics = [
            _correlations(sample, "standard" if settings.method == "gaussian" else "normal")
        ]
    elif settings.method == "ksg":
        statistics = [_neighbours(sample, settings.k, rng, reduced=False)]
    elif sample.n < _FEWEST_ROWS_TO_SPLIT or sample.unit_count < _FEWEST_UNITS_TO_SPLIT:
        statistics = [
            _correlations(sample, "normal"),
            _neighbours(sample, settings.k, rng, reduced=True),
        ]
    else:
        spare = (rng.permutation(sample.unit_count) % 2 == 0)[sample.units]
        rows, statistics = rows[spare], [_critic(sample, rows[~spare], rng)]

    kept, shuffles = _shuffles(rows, sample.units[rows], settings)
    draws = [
        [statistic(kept, kept[order.numpy()]) for statistic in statistics]
        for order in track(shuffles.orders, "Permuting")
    ]
    return Test(float(resampling.corrected_p_values(np.array(draws)).min()), shuffles.notes)


def _shuffles(
    rows: np.ndarray, units: np.ndarray, settings: Settings
) -> tuple[np.ndarray, resampling.Shuffles]:
    """The shuffles that ``compare`` uses, on a layer that holds only the rows' numbers."""
    units = joint_codes(units)
    by_unit = units.argsort(kind="stable")
    numbers = profile(
        Source("rows", torch.from_numpy(rows[by_unit, None]), torch.device("cpu"), None)
    )
    lined_up = study.Study(
        [numbers], [], torch.from_numpy(np.bincount(units)), study.Settings(seed=settings.seed)
    )
    shuffles = resampling.shuffles(lined_up, settings.permutations)
    return shuffles.study.layers[0].raw(ALL)[:, 0].numpy(), shuffles


def _counts(sample: Sample) -> Statistic:
    x, y = sample.x.codes, sample.y.codes
    return lambda left, right: -plug_in(joint_codes(x[left], y[right]))


def _correlations(sample: Sample, frame: str) -> Statistic:
    """The sum of squared canonical correlations, on no more components than the rows can bear."""

    def features(side: Variable) -> np.ndarray:
        if isinstance(side, Points):
            return getattr(side, frame).white[:, : max(1, sample.unit_count // 4)]
        codes = commonest(side)
        return np.diag(np.bincount(codes) ** -0.5)[codes]

    x, y = features(sample.x), features(sample.y)
    return lambda left, right: float(np.square(x[left].T @ y[right]).sum())


def _neighbours(sample: Sample, k: int, rng: np.random.Generator, reduced: bool) -> Statistic:
    def coordinates(side: Variable) -> neighbours.Coordinates:
        if reduced and isinstance(side, Points) and sample.dim > neighbours.MOST_DIMENSIONS:
            return side.normal.white[:, : neighbours.MOST_DIMENSIONS // 2]
        return neighbours.coordinates(side, rng)

    x, y = coordinates(sample.x), coordinates(sample.y)

    def statistic(left: np.ndarray, right: np.ndarray) -> float:
        ks = (min(k, len(left) - 1),)
        return neighbours.pointwise(neighbours.take(x, left), neighbours.take(y, right), ks).mean()

    return statistic


def _critic(sample: Sample, training: np.ndarray, rng: np.random.Generator) -> Statistic:
    """The mean score of a critic that never saw the tested rows, so that it can stay fixed."""
    fit = linear_fits(sample, rng, training)[0]
    embedded = fit.train(fit.best_bound, rng).embed(
        torch.arange(sample.n).expand(len(fit.folds), -1)
    )
    u, v = (side.transpose(0, 1).flatten(1) for side in embedded)
    # What depends on one side alone is the same in every shuffle, and would only drown the rest.
    x, y = ((side - side.mean(0)).cpu().numpy() for side in (u, v))
    return lambda left, right: float(np.einsum("ij,ij->", x[left], y[right], dtype=np.float64))
