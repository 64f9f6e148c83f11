"""A single estimated quantity."""

from dataclasses import dataclass

from repscope.core.results import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Result):
    """A value with the range that it is believed to lie in, in nats unless it says otherwise."""

    value: float
    low: float
    high: float
    method: str

    def __float__(self) -> float:
        return self.value
