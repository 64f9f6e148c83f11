"""Where in a running model a layer can be changed, and the hook that changes it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch

from repscope.core.errors import InputError
from repscope.models.hook_points import HookPoint
from repscope.models.hooks import ModuleCall
from repscope.models.outputs import float_tensors, pick, replaced
from repscope.models.session import ModelSession
from repscope.models.signature import Inputs


@dataclass(frozen=True)
class Site:
    """A tensor at the edge of a module.

    Attributes:
        call: Which call of the module, from 0.
        entering: Whether the tensor is among its arguments, and not in its output.
        find: From those arguments or that output to the tensor.
    """

    layer: str
    module: str
    call: int
    entering: bool
    find: Callable[[Any], torch.Tensor | None]

    def editing(
        self, session: ModelSession, edit: Callable[[torch.Tensor], torch.Tensor]
    ) -> AbstractContextManager[None]:
        """For one forward pass, put ``edit``'s result in the tensor's place.

        The tensor itself is never written to: it may be a parameter, or feed a skip connection.
        """

        def swap(call: ModuleCall) -> Any:
            if call.number != self.call:
                return None
            old = self.find(held := _held(call, self.entering))
            if old is None or not any(tensor is old for tensor in float_tensors(held)):
                raise InputError(
                    f"Layer {self.layer!r} cannot be changed: it is packed, or missing for some "
                    "samples. Choose the module after it with layers= (--layer)."
                )
            return replaced(held, old, edit(old))

        # First in line, so that transformers' own hooks collect the edited hidden states.
        return session.hook(swap, [self.module], before=self.entering, first=True)


def find_sites(
    session: ModelSession, points: Sequence[HookPoint], inputs: Inputs
) -> dict[str, Site]:
    """A hidden state that passes the edge of no module has no site."""
    sites = {
        p.name: Site(p.name, p.module, p.call, False, partial(pick, path=p.path, layer=p.name))
        for p in points
        if p.module is not None
    }
    if not (hidden := [point for point in points if point.module is None]):
        return sites

    # Each hidden state is found where it first appears, so that all who read it see an edit.
    first_seen: dict[tuple[int, int], tuple[ModuleCall, bool, int]] = {}
    alive = []  # a freed tensor's id could be given to another

    def note(entering: bool, call: ModuleCall) -> None:
        for place, tensor in enumerate(float_tensors(_held(call, entering))):
            alive.append(tensor)
            first_seen.setdefault(_state(tensor), (call, entering, place))

    with session.hook(partial(note, True), before=True), session.hook(partial(note, False)):
        states = session.call(inputs, hidden=True).hidden_states
    for point in hidden:
        call, entering, place = first_seen[_state(states[point.call])]
        # One that is first seen in a list of hidden states is a copy, which nothing reads.
        if entering or place == 0:
            find = partial(_nth, place)
            sites[point.name] = Site(point.name, call.name, call.number, entering, find)
    return sites


def _held(call: ModuleCall, entering: bool) -> Any:
    return (call.args, call.kwargs) if entering else call.output


def _state(tensor: torch.Tensor) -> tuple[int, int]:
    """The version tells a block's output from the same tensor before ``+= residual``."""
    return id(tensor), tensor._version


def _nth(place: int, held: Any) -> torch.Tensor | None:
    return next(islice(float_tensors(held), place, None), None)
