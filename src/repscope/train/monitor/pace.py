"""When the next measurement is due."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The default pace: at multiples of this many steps, and for at most this share of the time.
STRIDE = 50
SHARE = 0.01


class Pace:
    """Every so many steps; or, given None, once early and then as often as time allows."""

    def __init__(self, every: int | None, clock: Callable[[], float] = time.perf_counter) -> None:
        self._every, self._clock = every, clock
        self._rested_at = clock()
        self._early = True

    def __str__(self) -> str:
        default = f"at multiples of {STRIDE} steps, for about {SHARE:.0%} of the time"
        return f"every {self._every:,} steps" if self._every else default

    def is_due(self, before: int, now: int) -> bool:
        """Whether going from one step to another has passed a measurement."""
        stride = self._every or STRIDE
        if now // stride == before // stride:
            return False
        # Collapse often comes before the time rule would allow a measurement.
        early, self._early = self._early, False
        return bool(self._every) or early or self._clock() >= self._rested_at

    @contextmanager
    def measuring(self) -> Iterator[None]:
        began = self._clock()
        yield
        # A measurement that came before its time is paid for by a longer rest.
        self._rested_at = max(began, self._rested_at) + (self._clock() - began) / SHARE
