"""When a monitor measures: its pace, and the hooks by which it learns of batches and steps."""

import functools
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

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


class OnCall:
    """A forward pre-hook that does not come along when its model is copied or saved."""

    def __init__(self, notify: Callable[[Any, Any], None] | None = None) -> None:
        self._notify = notify and weakref.WeakMethod(notify)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if self._notify and (notify := self._notify()):
            notify(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnCall, ()


class OnStep:
    """Tells of each step of an optimiser that holds a model's parameters, while it is kept."""

    def __init__(self, model: nn.Module, notify: Callable[[], None]) -> None:
        self._model, self._notify = model, notify
        self._ours: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        _listeners().add(self)

    def remove(self) -> None:
        _listeners().discard(self)

    def hear(self, optimizer: Optimizer) -> None:
        if optimizer not in self._ours:
            held = {id(p) for group in optimizer.param_groups for p in group["params"]}
            if held.isdisjoint(map(id, self._model.parameters())):
                return
            self._ours.add(optimizer)
        self._notify()


@functools.cache
def _listeners() -> "weakref.WeakSet[OnStep]":
    """One hook serves all monitors, since torch cannot lose a hook while it is calling them."""
    listeners: weakref.WeakSet[OnStep] = weakref.WeakSet()

    def tell(optimizer: Optimizer, *_: Any) -> None:
        for listener in list(listeners):
            listener.hear(optimizer)

    register_optimizer_step_post_hook(tell)
    return listeners
