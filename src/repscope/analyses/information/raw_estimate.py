"""What one estimator found, before it is judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

# A sample misses events rarer than about one in its size, so its own spread can be zero by luck.
_UNSEEN = 2.0
_ONE_SIDED = 1.645 / 1.96


@dataclass(frozen=True)
class RawEstimate:
    """An estimate in nats.

    Attributes:
        reach: Half the width of the 95% interval that sampling alone gives.
        shortfall: How far the estimator's bias may leave it below the truth. It is infinite for
            what is only a lower bound.
        notes: Sentences for the user, each under its flag.
    """

    method: str
    value: float
    reach: float
    shortfall: float = 0.0
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def low(self) -> float:
        return self.value - self.reach

    @property
    def at_least(self) -> float:
        """What the truth exceeds with 95% confidence: the end of a one-sided interval."""
        return self.value - _ONE_SIDED * self.reach

    @property
    def high(self) -> float:
        return self.value + self.reach + self.shortfall

    @property
    def is_bound(self) -> bool:
        return math.isinf(self.shortfall)

    def noting(self, **notes: str) -> "RawEstimate":
        return replace(self, notes={**self.notes, **notes})

    def as_bound(self, **notes: str) -> "RawEstimate":
        return replace(self.noting(**notes), shortfall=math.inf)

    def saturated(self, limit: float) -> "RawEstimate":
        """The reading of a method that cannot see past ``limit`` nats, and is near that."""
        return replace(self, value=min(self.value, limit)).as_bound(
            saturated=f"The estimate is saturated, and only a lower bound: these rows cannot show "
            f"more than {limit:.2f} nats. The truth is at least this value, and infinite if one "
            "side is a function of the other."
        )


def reach_of_mean(terms: np.ndarray, units: np.ndarray) -> float:
    """Half the 95% interval of a mean over rows, of which those in one unit may be dependent."""
    totals = np.bincount(units, terms - terms.mean())
    count = len(totals)
    error = math.sqrt(count / (count - 1) * (totals**2).sum()) / len(terms)
    return math.hypot(stdtrit(count - 1, 0.975) * error, _UNSEEN / len(terms))
