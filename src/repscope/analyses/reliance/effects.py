"""What an intervention did to the model's outputs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import fdtri

from repscope.analyses.reliance.concept import Concept
from repscope.analyses.reliance.decisions import Decider
from repscope.analyses.reliance.design import ExperimentDesign
from repscope.analyses.reliance.interventions import swap_noise
from repscope.analyses.reliance.verdict import Effect
from repscope.stats.intervals import change_interval, resampled_interval, share_interval
from repscope.stats.roc import Ranking

# How often estimation error alone may pass for an effect, at one layer.
FALSE_ALARMS = 0.01


@dataclass(frozen=True, eq=False)
class Effects:
    """Compares logits under an intervention with ``untouched``, those of the model as it is."""

    design: ExperimentDesign
    decider: Decider
    untouched: np.ndarray
    seed: int

    @property
    def two_classes(self) -> bool:
        return len(self.design.target.classes) == 2

    @cached_property
    def spread(self) -> float:
        """The logits' standard deviation over samples: the scale of every shift."""
        return _size(self.untouched - self.untouched.mean(0))

    def baseline(self) -> dict[str, float]:
        row = {"accuracy": float(self._right(self.untouched).mean())}
        return row | ({"eer": self._ranking(self.untouched).eer()} if self.two_classes else {})

    def flips(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1) != self.untouched.argmax(1)

    def shift(self, logits: np.ndarray) -> float:
        return _size(logits - self.untouched) / self.spread

    def measure(self, logits: np.ndarray) -> dict[str, float]:
        """The share of decisions flipped, and the changes in accuracy and EER, with intervals."""
        groups, flips = self.design.groups, self.flips(logits)
        gains = self._right(logits).astype(float) - self._right(self.untouched)
        found = {
            "flipped": (flips.mean(), *share_interval(flips, groups)),
            "accuracy_change": (gains.mean(), *change_interval(gains, groups)),
        }
        if self.two_classes:
            before, after = self._ranking(self.untouched), self._ranking(logits)
            interval = resampled_interval(
                lambda copies: after.eer(copies) - before.eer(copies),
                groups,
                np.random.default_rng(self.seed),
            )
            found["eer_change"] = (after.eer() - before.eer(), *interval)
        return {
            name + suffix: float(value)
            for name, values in found.items()
            for suffix, value in zip(("", "_low", "_high"), values, strict=True)
        }

    def noise_bound(self, noise: np.ndarray) -> float:
        """The largest shift that error in the fitted offsets explains, from a run on that error.

        If the model ignores the cue, a swap acts through that error alone. Each half then adds a
        squared normal, so the ratio of mean squares is at worst F with two degrees of freedom.
        """
        freedom = sum(self.design.labels[fit].freedom for fit, _ in self.design.turns())
        return self.shift(noise) * math.sqrt(fdtri(2, freedom, 1 - FALSE_ALARMS))

    def beyond(self, logits: np.ndarray, control: np.ndarray) -> Effect:
        extra = self.flips(logits).astype(float) - self.flips(control)
        return Effect(self.shift(logits), change_interval(extra, self.design.groups)[0])

    @cached_property
    def association(self) -> Effect:
        """How the untouched logits differ by cue within a class. Nothing, if chance explains it."""
        labels, other = self.design.labels, torch.from_numpy(self.design.other)
        concept = Concept(torch.from_numpy(self.untouched), labels)
        noise = swap_noise(concept, labels.cue, other, torch.Generator().manual_seed(self.seed))
        gaps = (concept.offsets[other] - concept.offsets[labels.cue]).numpy()
        bound = _size(noise.numpy()) * math.sqrt(fdtri(1, labels.freedom, 1 - FALSE_ALARMS))
        if _size(gaps) <= bound:
            return Effect()
        return self.beyond(self.untouched + gaps, self.untouched + noise.numpy())

    def _right(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1) == self.decider.columns[self.design.target.values]

    def _ranking(self, logits: np.ndarray) -> Ranking:
        return Ranking(self.decider.margin(logits), self.design.target.values == 1)


def _size(rows: np.ndarray) -> float:
    """The root mean square of the rows' lengths."""
    return math.sqrt((rows**2).sum(1).mean())
