"""When the next look is due."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The default pace: at multiples of this many steps, and for at most this share of the time.
STRIDE = 50
SHARE = 0.01
# Collapse often comes early, before the time rule allows a look. So looks also fall after this
# many steps and after each doubling, which costs only their logarithm.
EARLY = 10


class Pace:
    """Every so many steps; or, given None, at each doubling and as often as time allows."""

    def __init__(self, every: int | None, clock: Callable[[], float] = time.perf_counter) -> None:
        self._every, self._clock = every, clock
        self._rested_at = clock()
        self._origin: int | None = None

    def __str__(self) -> str:
        default = (
            f"after {EARLY} steps and each doubling; and at multiples of {STRIDE} steps, while "
            f"looks have taken under {SHARE:.0%} of the time"
        )
        return f"every {self._every:,} steps" if self._every else default

    def is_due(self, before: int, now: int) -> bool:
        """Whether going from one step to another has passed a look."""
        stride = self._every or STRIDE
        passed = now // stride != before // stride
        if self._every:
            return passed
        self._origin = origin = before if self._origin is None else min(self._origin, before)
        doublings = {((step - origin) // EARLY).bit_length() for step in (before, now)}
        return len(doublings) > 1 or (passed and self._clock() >= self._rested_at)

    @contextmanager
    def looking(self) -> Iterator[None]:
        began = self._clock()
        yield
        # A look that came before its time is paid for by a longer rest.
        self._rested_at = max(began, self._rested_at) + (self._clock() - began) / SHARE
