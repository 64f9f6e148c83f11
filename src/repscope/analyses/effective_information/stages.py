"""A model's layers as maps from flat rows to flat rows."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repscope.core.errors import InputError
from repscope.models.hook_points import HookPoint, choose_hook_points, named_modules
from repscope.models.outputs import main_tensor, pick

TRACE_ROWS = 7


@dataclass(eq=False)
class Call:
    """One call of a module in a forward pass.

    Attributes:
        fed_by: The calls whose output it took unchanged.
        version: Of the output, when it was returned.
    """

    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    fed_by: "list[Call]"
    output: Tensor | None = None
    version: int = 0

    @property
    def tensors(self) -> list[Tensor]:
        """Its distinct inputs. Self-attention takes one three times."""
        given = (*self.args, *self.kwargs.values())
        parts = (main_tensor(value) for value in given)
        return list({id(part): part for part in parts if part is not None}.values())

    @property
    def has_weights(self) -> bool:
        """As opposed to an activation, a norm, a pooling or a reshaping."""
        return any(weight.ndim > 1 for weight in self.module.parameters())

    def on(self, x: Tensor) -> Any:
        args = (x if isinstance(value, Tensor) else value for value in self.args)
        kwargs = {k: x if isinstance(value, Tensor) else value for k, value in self.kwargs.items()}
        return self.module(*args, **kwargs)


@dataclass(frozen=True)
class Stage:
    """The calls that make one layer. ``tap`` is where the last one's output is found."""

    hook_point: HookPoint
    calls: tuple[Call, ...]

    @property
    def description(self) -> str:
        modules = [call.module for call in self.calls]
        parts = (module if type(module) is nn.Sequential else [module] for module in modules)
        return " + ".join(type(module).__name__ for part in parts for module in part)


def find_stages(model: nn.Module, x: Tensor, patterns: Sequence[str] | None) -> list[Stage]:
    """The modules asked for. By default, each block with the weightless ones that follow it."""
    modules = named_modules(model)
    order, calls = _trace(model, modules, x)
    hook_points = choose_hook_points(modules, order, 0, patterns)
    alone = [
        Stage(hook_point, (calls[hook_point.module, hook_point.call],))
        for hook_point in hook_points
    ]
    if patterns is not None:
        return alone
    joined: list[Stage] = []
    for stage in alone:
        (call,) = stage.calls
        if call.has_weights:
            joined.append(stage)
        elif joined and len(call.tensors) == 1 and joined[-1].calls[-1] in call.fed_by:
            joined[-1] = Stage(stage.hook_point, (*joined[-1].calls, call))
    return joined or alone


def _trace(
    model: nn.Module, modules: dict[str, nn.Module], x: Tensor
) -> tuple[list[str], dict[tuple[str | None, int], Call]]:
    order: list[str] = []
    counts, running = Counter[str](), []
    calls: dict[tuple[str | None, int], Call] = {}

    def before(module: nn.Module, args: Any, kwargs: Any) -> None:
        # The version counter shows a change made in place, such as += of a residual.
        feeders = [
            call
            for call in calls.values()
            if call.output is not None
            and any(call.output is given for given in args)
            and call.version == call.output._version
        ]
        running.append(Call(module, args, dict(kwargs), feeders))

    def after(name: str, module: nn.Module, _: Any, output: Any) -> None:
        call = running.pop()
        if (tensor := main_tensor(output)) is not None:
            call.output, call.version = tensor, tensor._version
            calls[name, counts[name]] = call
            counts[name] += 1
            order.append(name)

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(after, name)))
        try:
            model(x)
        except Exception as error:
            raise InputError(
                f"The model failed on an input of shape (batch, {', '.join(map(str, x.shape[1:]))}"
                f") with {type(error).__name__}: {error}\nGive dim as the shape of one input, such "
                "as (1, 8, 8). For a model that takes tokens, pass the part after its embedding."
            ) from error
    if not order:
        raise InputError("The model returns no tensor, and nor does any of its layers.")
    return order, calls


class Alone(nn.Module):
    """A stage, from its own input."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage, self.parts = stage, nn.ModuleList(call.module for call in stage.calls)
        first = stage.calls[0]
        bare = any(isinstance(value, Tensor) for value in (*first.args, *first.kwargs.values()))
        if len(first.tensors) != 1 or not bare or not first.tensors[0].is_floating_point():
            raise InputError(
                "Its input is not one tensor of real numbers, so there is no one cube to draw it "
                "from. Name the modules inside it, or use intervene='model'."
            )
        self.shape = _row_shape(first.tensors[0], TRACE_ROWS, "input")

    def forward(self, x: Tensor) -> Tensor:
        out: Any = x.reshape(len(x), *self.shape)
        for call in self.stage.calls:
            out = call.on(main_tensor(out))  # type: ignore[arg-type]
        return _flat(out, self.stage.hook_point, len(x))


class _Reached(BaseException):
    """Ends a forward pass at the wanted layer, past any ``except Exception`` in the model."""


class UpTo(nn.Module):
    """A model, from its input to a stage's output."""

    def __init__(self, stage: Stage, model: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.stage, self.model, self.shape = stage, model, shape

    def forward(self, x: Tensor) -> Tensor:
        hook_point, outputs = self.stage.hook_point, []

        def take(module: nn.Module, _: Any, output: Any) -> None:
            outputs.append(output)
            if len(outputs) > hook_point.call:
                raise _Reached

        with self.stage.calls[-1].module.register_forward_hook(take), suppress(_Reached):
            self.model(x.reshape(len(x), *self.shape))
        if len(outputs) <= hook_point.call:
            raise InputError("It does not run on every input.")
        return _flat(outputs[-1], hook_point, len(x))


def _flat(output: Any, hook_point: HookPoint, rows: int) -> Tensor:
    tensor = pick(output, hook_point.path, hook_point.name)
    if tensor is None:
        raise InputError("It gives no tensor.")
    return torch.reshape(tensor, (rows, math.prod(_row_shape(tensor, rows, "output"))))


def _row_shape(tensor: Tensor, rows: int, what: str) -> tuple[int, ...]:
    if tensor.shape[:1] != (rows,):
        raise InputError(
            f"The first axis of its {what}, of shape {tuple(tensor.shape)}, is not the batch of "
            f"{rows}. Name a module around it that keeps the batch first."
        )
    return tuple(tensor.shape[1:])
