"""One forward pass, with hooks that live only as long as it does."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from repscope.capturing.axes import Hint, hint_of
from repscope.capturing.group_norm import norm_over_real_frames
from repscope.capturing.layers import Tap, named_modules
from repscope.capturing.models import Model, is_transformers
from repscope.capturing.outputs import main_tensor, pick
from repscope.core.errors import InputError

Inputs = dict[str, torch.Tensor]
T = TypeVar("T")


class ModelError(InputError, RuntimeError):
    """The model itself failed on its input."""


@dataclass
class Trace:
    """The modules that returned a tensor, in order, and the hint that stood at each return."""

    calls: list[str] = field(default_factory=list)
    hints: dict[tuple[str, int], Hint | None] = field(default_factory=dict)
    hidden: int = 0


class Runner:
    """Calls ``body``, which is the model or the part of it that holds the wanted layers."""

    def __init__(self, model: Model, body: nn.Module, device: torch.device) -> None:
        self.model, self.body, self.device = model, body, device
        self.modules = named_modules(model.module)
        self.sequence_first = False
        self._parameters = inspect.signature(body.forward).parameters
        self.dtype = next((p.dtype for p in body.parameters() if p.is_floating_point()), None)

    @property
    def required(self) -> list[str]:
        """The arguments that ``forward`` cannot do without; at least its first."""
        named = [
            p for p in self._parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        if is_transformers(self.body):
            return [
                name
                for name in [self.body.main_input_name]
                if isinstance(name, str) and name in self._parameters
            ] or [named[0].name]
        return (
            [p.name for p in named if p.default is p.empty]
            or [p.name for p in named[:1]]
            or ["input"]
        )

    def accepts(self, name: str) -> bool:
        return name in self._parameters

    def call(self, inputs: Inputs, hidden: bool = False) -> Any:
        """The model's output. The first input goes to the first argument, whatever it is called."""
        moved = {name: self._prepare(value) for name, value in inputs.items()}
        options: dict[str, Any] = {name: v for name, v in moved.items() if self.accepts(name)}
        if is_transformers(self.body):
            options |= {"output_hidden_states": hidden, "return_dict": True}
            options |= {"use_cache": False} if self.accepts("use_cache") else {}
        first = self.required[0]
        try:
            if is_transformers(self.body):
                with norm_over_real_frames(self.body, options.get("attention_mask")):
                    return self.body(**options)
            return self.body(
                options.pop(first) if first in options else next(iter(moved.values())), **options
            )
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            if type(error).__module__ not in ("builtins", "torch"):
                raise
            shapes = ", ".join(f"{name} {tuple(v.shape)} {v.dtype}" for name, v in moved.items())
            raise ModelError(
                f"The model failed on its input ({shapes}) with {type(error).__name__}: {error}\n"
                "Check that the data suits it; processor= can prepare each sample, and a lower "
                "batch_size saves memory."
            ) from error

    def trace(self, inputs: Inputs) -> Trace:
        trace, counts = Trace(), Counter[str]()
        hint = None

        def note(name: str, module: nn.Module, _: Any, output: Any) -> None:
            nonlocal hint
            if (tensor := main_tensor(output)) is not None:
                hint = hint_of(module, tensor) or hint
                trace.calls.append(name)
                trace.hints[name, counts[name]] = hint
                counts[name] += 1

        with ExitStack() as hooks:
            for name, module in self.modules.items():
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
            output = self.call(inputs, hidden=True)
        if is_transformers(self.body):
            trace.hidden = len(getattr(output, "hidden_states", None) or ())
        return trace

    def record(
        self, inputs: Inputs, taps: Sequence[Tap], keep: Callable[[Tap, torch.Tensor], T]
    ) -> dict[str, T]:
        """What ``keep`` makes of each tap's tensor.

        It is called inside the hook, before a later in-place operation can change the tensor.
        """
        kept: dict[str, T] = {}
        counts = Counter[str]()
        wanted: dict[str, list[Tap]] = {}
        for tap in taps:
            if tap.module is not None:
                wanted.setdefault(tap.module, []).append(tap)

        def take(name: str, module: nn.Module, _: Any, output: Any) -> None:
            for tap in wanted[name]:
                if (
                    tap.call == counts[name]
                    and (tensor := pick(output, tap.path, name)) is not None
                ):
                    kept[tap.name] = keep(tap, tensor)
            counts[name] += 1

        entries = [tap for tap in taps if tap.module is None]
        with ExitStack() as hooks:
            for name in wanted:
                hooks.enter_context(self.modules[name].register_forward_hook(partial(take, name)))
            output = self.call(inputs, hidden=bool(entries))
        kept |= {tap.name: keep(tap, output.hidden_states[tap.call]) for tap in entries}
        for tap in taps:
            if tap.name not in kept:
                raise InputError(
                    f"Layer {tap.name!r} gives no tensor for some samples. Choose layers that "
                    "run on every sample."
                )
        return {tap.name: kept[tap.name] for tap in taps}

    def _prepare(self, value: torch.Tensor) -> torch.Tensor:
        if self.sequence_first and value.ndim >= 2 and value.dtype != torch.bool:
            value = value.transpose(0, 1)
        dtype = self.dtype if value.is_floating_point() else None
        return value.to(self.device, dtype)


def find_body(model: Model, kind: str, patterns: Sequence[str] | None) -> nn.Module:
    """The smallest part of a transformers model that holds the layers: no decoder, no head."""
    module: Any = model.module
    if not model.is_transformers:
        return module
    if model.config.is_encoder_decoder:
        return module.get_encoder()
    tower = {"text": "text_model", "image": "vision_model", "audio": "audio_model"}.get(kind, "")
    if hasattr(module, "text_model") and hasattr(module, tower):
        return getattr(module, tower)
    inside = ("hidden_states", f"{module.base_model_prefix}.")
    if all(pattern.startswith(inside) or pattern.isdigit() for pattern in patterns or ()):
        return module.base_model
    return module
