"""What one estimator found, before it is judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

_ONE_SIDED = 1.645 / 1.96


@dataclass(frozen=True)
class RawEstimate:
    """An estimate in nats.

    Attributes:
        margin: Half the width of the 95% interval that sampling alone gives.
        shortfall: How far the estimator's bias may leave it below the truth. It is infinite for
            what is only a lower bound.
        notes: Sentences for the user, each under its flag.
    """

    method: str
    value: float
    margin: float
    shortfall: float = 0.0
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def low(self) -> float:
        return self.value - self.margin

    @property
    def at_least(self) -> float:
        """What the truth exceeds with 95% confidence: the end of a one-sided interval."""
        return self.value - _ONE_SIDED * self.margin

    @property
    def high(self) -> float:
        return self.value + self.margin + self.shortfall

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
