"""One forward pass, with hooks that live only as long as it does."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from repscope.core.errors import InputError
from repscope.models.dataflow import Dataflow
from repscope.models.group_norm import norm_over_real_frames
from repscope.models.hook_points import HookPoint, named_modules
from repscope.models.loading import Model, is_transformers
from repscope.models.outputs import main_tensor, pick
from repscope.models.signature import MASK, Inputs, Signature

T = TypeVar("T")


class ModelError(InputError, RuntimeError):
    """The model itself failed on its input."""


@dataclass
class Trace:
    """What one pass shows.

    Attributes:
        calls: The modules that returned a tensor, in order.
        hidden: How many hidden states a transformers model gave.
        axes: The axis of features, where known, by module (None for hidden states) and call.
        packs: Whether the model packs sequences.
    """

    calls: list[str]
    hidden: int
    axes: dict[tuple[str | None, int], int | None]
    packs: bool


class Runner:
    """Calls ``body``, which is the model or the part of it that holds the wanted layers."""

    def __init__(self, model: Model, body: nn.Module, device: torch.device) -> None:
        self.model, self.body, self.device = model, body, device
        self.modules = named_modules(model.module)
        self.signature = Signature(body)
        self.sequence_first = False
        self.dtype = next((p.dtype for p in body.parameters() if p.is_floating_point()), None)

    @property
    def inner_config(self) -> Any:
        """The configuration of the transformers model that the body is, or is built around."""
        return next((part.config for part in self.body.modules() if is_transformers(part)), None)

    def call(self, inputs: Inputs, hidden: bool = False) -> Any:
        moved = {name: self._prepare(value) for name, value in inputs.items()}
        arguments, keywords = self.signature.bind(moved)
        if is_transformers(self.body):
            keywords |= {"output_hidden_states": hidden, "return_dict": True}
            keywords |= {"use_cache": False} if self.signature.accepts("use_cache") else {}
        try:
            with norm_over_real_frames(self.body, keywords.get(MASK)):
                return self.body(*arguments, **keywords)
        except Exception as error:
            # An error of a class of the user's own is theirs to catch.
            if type(error).__module__ not in ("builtins", "torch"):
                raise
            shapes = ", ".join(f"{name} {tuple(v.shape)} {v.dtype}" for name, v in moved.items())
            raise ModelError(
                f"The model failed on its input ({shapes}) with {type(error).__name__}: {error}\n"
                "Check that the data suits it; processor= can prepare each sample, and a lower "
                "batch_size saves memory."
            ) from error

    def trace(self, inputs: Inputs) -> Trace:
        calls: list[str] = []
        counts = Counter[str]()
        # What a tensor is fed to can be what shows its axes, so they are looked up at the end.
        tensors: dict[tuple[str | None, int], torch.Tensor] = {}

        def note(name: str, module: nn.Module, _: Any, output: Any) -> None:
            if (tensor := main_tensor(output)) is not None:
                calls.append(name)
                tensors[name, counts[name]] = tensor
                counts[name] += 1

        with ExitStack() as hooks, Dataflow() as flow:
            for name, module in self.modules.items():
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
            output = self.call(inputs, hidden=True)
        states = getattr(output, "hidden_states", None) if is_transformers(self.body) else None
        tensors |= {(None, index): state for index, state in enumerate(states or ())}
        axes = {key: flow.axis(tensor) for key, tensor in tensors.items()}
        return Trace(calls, len(states or ()), axes, flow.packs)

    def record(
        self,
        inputs: Inputs,
        hook_points: Sequence[HookPoint],
        keep: Callable[[HookPoint, torch.Tensor], T],
    ) -> dict[str, T]:
        """What ``keep`` makes of each tap's tensor.

        It is called inside the hook, before a later in-place operation can change the tensor.
        """
        kept: dict[str, T] = {}
        counts = Counter[str]()
        wanted: dict[str, list[HookPoint]] = {}
        for hook_point in hook_points:
            if hook_point.module is not None:
                wanted.setdefault(hook_point.module, []).append(hook_point)

        def take(name: str, module: nn.Module, _: Any, output: Any) -> None:
            for hook_point in wanted[name]:
                if (
                    hook_point.call == counts[name]
                    and (tensor := pick(output, hook_point.path, name)) is not None
                ):
                    kept[hook_point.name] = keep(hook_point, tensor)
            counts[name] += 1

        entries = [hook_point for hook_point in hook_points if hook_point.module is None]
        with ExitStack() as hooks:
            for name in wanted:
                hooks.enter_context(self.modules[name].register_forward_hook(partial(take, name)))
            output = self.call(inputs, hidden=bool(entries))
        kept |= {
            hook_point.name: keep(hook_point, output.hidden_states[hook_point.call])
            for hook_point in entries
        }
        for hook_point in hook_points:
            if hook_point.name not in kept:
                raise InputError(
                    f"Layer {hook_point.name!r} gives no tensor for some samples. Choose layers "
                    "that run on every sample."
                )
        return {hook_point.name: kept[hook_point.name] for hook_point in hook_points}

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
    if model.config.is_encoder_decoder and hasattr(module.base_model, "decoder"):
        return module.get_encoder()
    tower = {"text": "text_model", "image": "vision_model", "audio": "audio_model"}.get(kind, "")
    if hasattr(module, "text_model") and hasattr(module, tower):
        return getattr(module, tower)
    if model.config.is_encoder_decoder and patterns is None:  # its encoder, under a head
        return module.get_encoder()
    inside = ("hidden_states", f"{module.base_model_prefix}.")
    if all(
        pattern.startswith(inside) or pattern.lstrip("-").isdigit() for pattern in patterns or ()
    ):
        return module.base_model
    return module
