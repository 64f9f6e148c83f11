"""Which outputs to keep: the modules' names, the default blocks, and the user's patterns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import nn

from repscope.core.errors import InputError, unknown
from repscope.core.globs import matching
from repscope.models.loading import wrapped_name

HIDDEN = "hidden_states"
ROOT = "output"


@dataclass(frozen=True)
class HookPoint:
    """Where a layer's values come from.

    Attributes:
        module: The module's name, or None for an entry of a transformers model's hidden states.
        call: Which call of that module, from 0, or which entry.
        path: The keys and indices that lead into its output.
        required: Whether the user asked for it by its exact name.
    """

    name: str
    module: str | None
    call: int
    path: tuple[str, ...] = ()
    required: bool = False


def named_modules(root: nn.Module) -> dict[str, nn.Module]:
    """Modules by the names their author gave them, seen through any wrappers. The root is last."""
    found: dict[str, nn.Module] = {}
    seen = set()

    def visit(module: nn.Module, prefix: str) -> None:
        for name, child in _children(module):
            if id(child) not in seen:
                seen.add(id(child))
                found[prefix + name] = child
                visit(child, f"{prefix}{name}.")

    visit(root, "")
    return found | {ROOT if ROOT not in found else f"model_{ROOT}": root}


def choose_hook_points(
    modules: dict[str, nn.Module], calls: Sequence[str], hidden: int, patterns: Sequence[str] | None
) -> list[HookPoint]:
    """Turn patterns into taps. ``calls`` names the modules in the order in which they returned."""
    totals, so_far = Counter(calls), Counter[str]()
    hook_points = [HookPoint(f"{HIDDEN}.{index}", None, index) for index in range(hidden)]
    for name in calls:
        so_far[name] += 1
        hook_points.append(
            HookPoint(
                f"{name}#{so_far[name]}" if totals[name] > 1 else name, name, so_far[name] - 1
            )
        )
    *_, root = modules
    blocks = set(_blocks(modules[root], "", {id(modules[name]) for name in totals}))
    usual = (
        hook_points[:hidden]
        or [hook_point for hook_point in hook_points if hook_point.module in blocks]
        or hook_points[-1:]
    )
    if patterns is None:
        return usual
    from_end = {str(place): hook_point.name for place, hook_point in enumerate(usual, -len(usual))}

    chosen: dict[str, HookPoint] = {}
    for pattern in patterns:
        where, colon, path = pattern.partition(":")
        where = re.sub(r"(^|\.)_orig_mod\.", r"\1", where)
        if hidden and re.fullmatch(r"[0-9]+", where):
            where = f"{HIDDEN}.{int(where)}"
        where = from_end.get(where, where)
        exact = [
            hook_point
            for hook_point in hook_points
            if where in (hook_point.name, hook_point.module)
        ]
        fitting = set(matching(where, (point.module or point.name for point in hook_points)))
        matches = exact or [p for p in hook_points if (p.module or p.name) in fitting]
        if not matches and where in modules:
            raise InputError(
                f"The module {where!r} never runs on this data, or returns no tensor. If it only "
                f"holds others, ask for '{where}.*'. Of a model with a decoder or two towers, only "
                "the encoder or one tower runs; wrap the model in a module to run more."
            )
        if not matches:
            raise unknown("layer", where, [hook_point.name for hook_point in hook_points])
        for hook_point in matches:
            name = hook_point.name + colon + path
            steps = tuple(path.split(".")) if colon else ()
            chosen[name] = HookPoint(
                name, hook_point.module, hook_point.call, steps, required=bool(exact)
            )
    return list(chosen.values())


def running_order(hook_points: Sequence[HookPoint], calls: Sequence[str]) -> list[str] | None:
    """The layers in the order in which they run, if that is known and is not the order given."""
    if len({hook_point.module is None for hook_point in hook_points}) > 1:
        return None

    def moment(hook_point: HookPoint) -> int:
        if hook_point.module is None:
            return hook_point.call
        return [place for place, name in enumerate(calls) if name == hook_point.module][
            hook_point.call
        ]

    ordered = sorted(hook_points, key=moment)
    return None if ordered == list(hook_points) else [hook_point.name for hook_point in ordered]


def _children(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        while inner := wrapped_name(child):
            child = getattr(child, inner)
        yield name, child


def _blocks(module: nn.Module, prefix: str, ran: set[int]) -> Iterator[str]:
    """The children that ran, with those that merely hold a stack of blocks opened up."""
    children = list(_children(module))
    for name, child in children:
        inside = [part for _, part in _children(child)]
        if isinstance(child, nn.Sequential):
            holds_blocks = len(children) == 1 or all(list(part.children()) for part in inside)
        else:
            has_stack = any(isinstance(part, nn.ModuleList) for part in inside)
            holds_blocks = not name.isdigit() and (len(children) == 1 or has_stack)
        opened = (
            _blocks(child, f"{prefix}{name}.", ran) if holds_blocks or id(child) not in ran else ()
        )
        yield from list(opened) or ([prefix + name] if id(child) in ran else [])
