"""``auto``: run every estimator that cannot overstate here, and keep the one that sees most.

Nothing can prove that dependence has not been missed. So a value counts as an estimate only when
the network, which is free to find anything, finds no more than a method with a fixed form does.
Otherwise it is a lower bound.
"""

import math
from dataclasses import replace

import numpy as np

from repscope.measures.information import gaussian, neighbours
from repscope.measures.information.reading import Reading
from repscope.measures.information.sample import Sample
from repscope.measures.information.settings import FEWEST_ROWS, FORMULAS
from repscope.measures.information.variables import NARROW, Classes, Points
from repscope.measures.information.variational import fit_linear

# With fewer independent rows for each dimension, a network finds only the plainest dependence.
ROWS_PER_DIMENSION = 20
_FEWEST_UNITS = 100
# Two readings agree if they are within this many nats, plus this share.
_AGREEMENT = 0.02, 0.03
# The share that a method may miss although others agree with it. An exact formula misses none.
_ALLOWANCE = 0.08


def auto(sample: Sample, k: int, rng: np.random.Generator) -> Reading:
    fit = fit_linear(sample, rng)
    fixed = [*_formulas(sample, fit.linear, rng), *_neighbours(sample, k, rng), fit.linear]
    # Between two numbers, neighbours see all that a network could.
    plain = all(side.dim == 1 for side in sample.points) and not sample.grouped
    readings = fixed if plain or fit.linear.is_bound else [*fixed, fit.neural(fit.best_bound, rng)]

    best = max(readings, key=lambda reading: reading.low)
    if note := too_few_rows(sample):
        return best.as_bound(few_rows=note)
    agreeing = [r for r in fixed if not r.is_bound and r.value >= _least_to_agree(best)]
    if best.is_bound and not agreeing:
        return best
    if not agreeing:
        return best.as_bound(
            unconfirmed="Only the network found this much, and there may be more that it missed."
        )
    top = max(reading.value + reading.reach for reading in readings)
    if exact := next((reading for reading in agreeing if reading.method in FORMULAS), None):
        return _reaching(exact, top)
    if any("saturated" in reading.notes for reading in readings):
        return best.saturated(math.log(sample.unit_count))
    best = max(agreeing, key=lambda reading: reading.low) if best.is_bound else best
    estimation = sum(side.linear.rank for side in sample.points) / sample.unit_count
    return _reaching(best, top + _ALLOWANCE * max(best.value, 0) + estimation)


def too_few_rows(sample: Sample) -> str | None:
    """Why the sample is too small for its width, if it is."""
    ranks = [side.linear.rank for side in sample.points]
    width = sum(ranks) + (len(sample.y.counts) - 1 if isinstance(sample.y, Classes) else 0)
    if sample.unit_count >= max(_FEWEST_UNITS, ROWS_PER_DIMENSION * width) and max(ranks) <= NARROW:
        return None
    what = f"{sample.unit_count:,} {'groups' if sample.grouped else 'rows'}"
    return (
        f"There are too few rows for the width: {what} cannot show all that so many dimensions "
        "may share, so this is only a lower bound."
    )


def _formulas(sample: Sample, held_out: Reading, rng: np.random.Generator) -> list[Reading]:
    x, y = sample.x, sample.y
    if not (isinstance(x, Points) and isinstance(y, Points)) or sample.grouped:
        return []
    # A wide formula is noisy, so it needs held-out rows to show that there is anything to find.
    if x.dim * y.dim > sample.n and held_out.low <= 0:
        return []
    readings = [
        gaussian.gaussian_information(method, a, b, sample.units, rng)
        for method, a, b in (("gaussian", x.linear, y.linear), ("copula", x.normal, y.normal))
        if sample.n >= gaussian.ROWS_PER_COLUMN * (a.rank + b.rank)
    ]
    return [reading for reading in readings if math.isfinite(reading.reach)]


def _neighbours(sample: Sample, k: int, rng: np.random.Generator) -> list[Reading]:
    if sample.unit_count < max(FEWEST_ROWS, 2 * k + 2):
        return []
    readings = [neighbours.ksg(sample, k, rng)] if sample.dim <= neighbours.MOST_DIMENSIONS else []
    if any(side.dim > 1 for side in sample.points):
        readings += neighbours.ksg_between_radii(sample, k, rng)
    return readings


def _least_to_agree(best: Reading) -> float:
    nats, share = _AGREEMENT
    return best.value - max(nats + share * best.value, best.reach / 2)


def _reaching(reading: Reading, high: float) -> Reading:
    """The reading with its interval stretched up to ``high``."""
    return replace(reading, shortfall=reading.shortfall + max(0.0, high - reading.high))
