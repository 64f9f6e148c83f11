"""Lower bounds from a critic, scored on rows that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repscope.analyses.information.bounds import Bound, ClassifierBound, InfoNCE
from repscope.analyses.information.critics import ClassCritic, Critic, PairCritic
from repscope.analyses.information.folds import Folds, draw_folds
from repscope.analyses.information.raw_estimate import RawEstimate
from repscope.analyses.information.sample import PairedSample
from repscope.analyses.information.training import MOST_STEPS, TrainedCritic, held_out_terms, train
from repscope.analyses.information.variables import Points
from repscope.stats.counts import Classes, joint_codes
from repscope.stats.intervals import margin_of_mean

_MOST_CLASSES = 1024
# Within this many nats of ln K, InfoNCE already reads more than a tenth of a nat low.
_HEADROOM = 1.5


@dataclass(frozen=True, eq=False)
class Fit:
    """A critic at its linear solution, with the folds that it was fitted on."""

    sample: PairedSample
    folds: Folds
    start: TrainedCritic

    @property
    def best_bound(self) -> Bound:
        """The tightest bound that has a low variance for this kind of sample."""
        return ClassifierBound() if isinstance(self.sample.y, Classes) else InfoNCE()

    @cached_property
    def linear(self) -> RawEstimate:
        return self.read([self.start], self.best_bound)

    def train(self, bound: Bound, rng: np.random.Generator) -> TrainedCritic:
        return train(self.start, bound, self.folds, rng)

    def read(self, models: Sequence[TrainedCritic], bound: Bound) -> RawEstimate:
        """The bound on held-out rows. The models must have been fitted on these folds."""
        terms = np.concatenate(held_out_terms(models, bound, self.folds))
        groups = joint_codes(self.sample.groups[np.concatenate(self.folds)])
        reading = RawEstimate(bound.name, float(terms.mean()), margin_of_mean(terms, groups))
        limit = bound.limit(max(map(len, self.folds)))
        if isinstance(self.sample.y, Points) and reading.value > max(limit - _HEADROOM, limit / 2):
            return reading.saturated(limit)
        if all(model.converged for model in models):
            return reading
        return reading.as_bound(
            unconverged=f"The critic was still improving when it stopped, at {MOST_STEPS:,} steps."
        )


def linear_fits(
    sample: PairedSample,
    rng: np.random.Generator,
    rows: np.ndarray | None = None,
    frames: tuple[str, ...] = ("normal", "linear"),
) -> list[Fit]:
    """A linear critic in each frame, the better first, from ``rows`` alone if they are given."""
    x, y = sample.x, sample.y
    folds = draw_folds(sample.groups, np.arange(sample.n) if rows is None else rows, rng)
    fits = []
    for frame in frames:
        if isinstance(y, Classes):
            critic: Critic = ClassCritic(getattr(x, frame), commonest(y), folds)
        else:
            critic = PairCritic(getattr(x, frame), getattr(y, frame), folds)
        fits.append(Fit(sample, folds, TrainedCritic(critic, critic.initial(rng))))
    # Normal scores are safer to train on, so a later frame must win by more than luck.
    lead = fits[-1].linear.value - fits[0].linear.value
    return fits[::-1] if lead > fits[0].linear.margin / 8 else fits


def commonest(side: Classes) -> np.ndarray:
    """Codes with the rarest classes merged. That can only lower the information."""
    if len(side.counts) <= _MOST_CLASSES:
        return side.codes
    places = np.argsort(-side.counts, kind="stable").argsort()
    return np.minimum(places, _MOST_CLASSES - 1)[side.codes]
