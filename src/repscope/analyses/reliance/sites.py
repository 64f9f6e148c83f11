"""Where in a running model a layer can be changed, and the hook that changes it."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from repscope.core.errors import InputError
from repscope.models.hook_points import HookPoint
from repscope.models.outputs import pick
from repscope.models.runner import Runner
from repscope.models.signature import Inputs

Edit = Callable[[torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Site:
    """A tensor at the edge of a module.

    Attributes:
        call: Which call of the module, from 0.
        entering: Whether the tensor is among its arguments, and not in its output.
        find: From those arguments or that output to the tensor.
    """

    layer: str
    module: nn.Module
    call: int
    entering: bool
    find: Callable[[Any], torch.Tensor | None]

    @contextmanager
    def editing(self, edit: Edit) -> Iterator[None]:
        """For one forward pass, put ``edit``'s result in the tensor's place.

        The tensor itself is never written to: it may be a parameter, or feed a skip connection.
        """
        calls = 0

        def swap(held: Any) -> Any:
            nonlocal calls
            calls += 1
            if calls != self.call + 1:
                return held
            old = self.find(held)
            if old is None or not any(tensor is old for tensor in tensors_in(held)):
                raise InputError(
                    f"Layer {self.layer!r} cannot be changed: it is packed, or missing for some "
                    "samples. Choose the module after it with layers= (--layer)."
                )
            return _replaced(held, old, edit(old))

        # First in line, so that transformers' own hooks collect the edited hidden states.
        if self.entering:
            hook = self.module.register_forward_pre_hook(
                lambda _, args, kwargs: swap((args, kwargs)), prepend=True, with_kwargs=True
            )
        else:
            hook = self.module.register_forward_hook(lambda _, __, out: swap(out), prepend=True)
        with hook:
            yield


def find_sites(runner: Runner, hook_points: Sequence[HookPoint], inputs: Inputs) -> dict[str, Site]:
    """A hidden state that passes the edge of no module has no site."""
    sites = {
        hook_point.name: Site(
            hook_point.name,
            runner.modules[hook_point.module],
            hook_point.call,
            False,
            partial(pick, path=hook_point.path, layer=hook_point.name),
        )
        for hook_point in hook_points
        if hook_point.module is not None
    }
    if hidden := [hook_point for hook_point in hook_points if hook_point.module is None]:
        sites |= _hidden_sites(runner, hidden, inputs)
    return sites


def _hidden_sites(
    runner: Runner, hook_points: Sequence[HookPoint], inputs: Inputs
) -> dict[str, Site]:
    """Find each hidden state where it first appears, so that all who read it see an edit."""
    first_seen: dict[tuple[int, int], tuple[nn.Module, int, bool, int]] = {}
    calls = Counter[tuple[nn.Module, bool]]()
    alive = []  # a freed tensor's id could be given to another

    def note(module: nn.Module, held: Any, entering: bool) -> None:
        for place, tensor in enumerate(tensors_in(held)):
            alive.append(tensor)
            first_seen.setdefault(
                _state(tensor), (module, calls[module, entering], entering, place)
            )
        calls[module, entering] += 1

    with ExitStack() as hooks:
        for module in runner.modules.values():
            hooks.enter_context(
                module.register_forward_pre_hook(
                    lambda module, args, kwargs: note(module, (args, kwargs), True),
                    with_kwargs=True,
                )
            )
            hooks.enter_context(
                module.register_forward_hook(lambda module, _, out: note(module, out, False))
            )
        states = runner.call(inputs, hidden=True).hidden_states

    sites = {}
    for hook_point in hook_points:
        module, call, entering, place = first_seen[_state(states[hook_point.call])]
        # One that is first seen in a list of hidden states is a copy, which nothing reads.
        if entering or place == 0:
            sites[hook_point.name] = Site(
                hook_point.name, module, call, entering, partial(_nth, place)
            )
    return sites


def _state(tensor: torch.Tensor) -> tuple[int, int]:
    """The version tells a block's output from the same tensor before ``+= residual``."""
    return id(tensor), tensor._version


def _nth(place: int, held: Any) -> torch.Tensor | None:
    return next(iter(list(tensors_in(held))[place:]), None)


def tensors_in(held: Any) -> Iterator[torch.Tensor]:
    """The tensors of real numbers in a nest of containers. Masks and ids come and go by batch."""
    if isinstance(held, torch.Tensor):
        if held.is_floating_point():
            yield held
    else:
        for part in _fields(held).values():
            yield from tensors_in(part)


def _fields(held: Any) -> Mapping[Any, Any]:
    if isinstance(held, Mapping):
        return held
    if dataclasses.is_dataclass(held):
        return {field.name: getattr(held, field.name) for field in dataclasses.fields(held)}
    return dict(enumerate(held)) if isinstance(held, tuple | list) else {}


def _replaced(held: Any, old: torch.Tensor, new: torch.Tensor) -> Any:
    """A copy of a nest of containers, of the same types, with one tensor exchanged."""
    if held is old:
        return new
    if not any(tensor is old for tensor in tensors_in(held)):
        return held
    parts = {key: _replaced(part, old, new) for key, part in _fields(held).items()}
    if isinstance(held, tuple | list):
        return getattr(held, "_make", type(held))(list(parts.values()))
    clone = copy.copy(held)
    for key, part in parts.items():
        if isinstance(held, Mapping):
            clone[key] = part
        else:
            object.__setattr__(clone, key, part)  # a dataclass may be frozen
    return clone
