"""When the next look is due."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The default pace: at multiples of this many steps, and for at most this share of the time.
STRIDE = 50
SHARE = 0.01


class Pace:
    """Every so many steps; or, given None, as often as the time that looks take allows."""

    def __init__(self, every: int | None, clock: Callable[[], float] = time.perf_counter) -> None:
        self._every, self._clock = every, clock
        self._rested_at = clock()

    def __str__(self) -> str:
        default = f"at multiples of {STRIDE} steps, for at most {SHARE:.0%} of the time"
        return f"every {self._every:,} steps" if self._every else default

    def is_due(self, before: int, now: int) -> bool:
        """Whether going from one step to another has passed a look."""
        stride = self._every or STRIDE
        passed = now // stride != before // stride
        return passed and (self._every is not None or self._clock() >= self._rested_at)

    @contextmanager
    def looking(self) -> Iterator[None]:
        began = self._clock()
        yield
        self._rested_at = began + (self._clock() - began) / SHARE
