"""How a monitor learns of batches and steps, with no change to the training loop."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook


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
            if not any(id(p) in held for p in self._model.parameters()):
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
