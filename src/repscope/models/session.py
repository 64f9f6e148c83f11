"""The model session: a user's model is loaded, set up, hooked, run and restored here alone."""

import copy
import sys
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, Self, TypeVar

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parametrize

from repscope.core.devices import CPU, pick_device
from repscope.core.errors import InputError
from repscope.core.randomness import private_generators, torch_generators
from repscope.core.types import Device, ModelLike
from repscope.distributed.group import ALONE, ProcessGroup
from repscope.engine.precision import exact_products
from repscope.models.axes import Dataflow
from repscope.models.hook_points import HookPoint, choose_hook_points, named_modules
from repscope.models.hooks import Hook, ModuleCall, hooked
from repscope.models.loading import is_transformers, load_model, load_processor, unwrapped
from repscope.models.outputs import main_tensor, pick
from repscope.models.padding import norm_over_real_frames
from repscope.models.signature import MASK, Inputs, Signature

T = TypeVar("T")
Keep = Callable[[str, torch.Tensor], T]


class ModelError(InputError, RuntimeError):
    """The model itself failed on its input."""


class ModelSession:
    """A loaded model. ``open`` sets it up for a block, inside which it can be hooked and run.

    To run it on a user's data, hand the open session to ``Pipeline``.

    Args:
        head: Load a transformers model with its task's head, not as a bare body.
        hooks: False if it is only to be set up, and never hooked. It may then be TorchScript.

    Attributes:
        name: What results call the model.
        module: The model, without any compiled or parallel wrapper around it.
        config: Its configuration, if it is a transformers model.
        users_module: The same, without the layer that ``with_input_layer`` adds.
        device: Where it runs, as of the latest ``open``.
        modules: Its modules by name, the last of which, ``root``, is itself.
        body, signature, dtype: The part that ``call`` runs, how that takes its input, and its type.
        sequence_first: Whether ``call`` swaps the axes of samples and positions.
        input_origin: For messages, words on the user's adapter that made the input, if one did.
    """

    def __init__(
        self,
        model: ModelLike,
        processor: Any = None,
        *,
        trust_remote_code: bool = False,
        head: bool = False,
        hooks: bool = True,
    ) -> None:
        self._given, self.name, own_processor = load_model(model, trust_remote_code, head)
        self.processor = own_processor if processor is None else processor
        self.module = self.users_module = unwrapped(self._given)
        self.is_transformers = is_transformers(self.module)
        self.config: Any = self.module.config if self.is_transformers else None
        self.device, self._trust_remote_code = CPU, trust_remote_code
        if hooks:
            if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
                raise InputError(
                    "TorchScript modules take no hooks. Pass the module before it is scripted."
                )
            self.choose_body(self.module)

    @property
    def is_sharded(self) -> bool:
        """Whether the weights are split over ranks, all of which must then run every batch."""
        return any(hasattr(parameter, "device_mesh") for parameter in self.module.parameters())

    @property
    def inner_config(self) -> Any:
        """The configuration of the transformers model that the body is, or is built around."""
        return next((part.config for part in self.body.modules() if is_transformers(part)), None)

    def processor_for(self, kind: str) -> Any:
        """The given processor, or the one saved with a transformers model. None if neither."""
        saved = getattr(self.config, "name_or_path", None) or None
        given = saved if self.processor is None else self.processor
        return load_processor(given, kind, self._trust_remote_code)

    def choose_body(self, body: nn.Module) -> None:
        """Let ``call`` run this part of the model, and forget what trial runs found before."""
        self.body, self.signature = body, Signature(body)
        self.modules = named_modules(self.module)
        *_, self.root = self.modules
        self.dtype = next((p.dtype for p in body.parameters() if p.is_floating_point()), None)
        self.sequence_first, self.input_origin = False, ""

    def with_input_layer(self, name: str) -> Self:
        """The same model behind a layer that does nothing, whose output is therefore its input."""
        wider = copy.copy(self)
        wider.module = nn.Sequential(OrderedDict({name: nn.Identity(), "model": self.module}))
        wider.is_transformers, wider.config = False, None
        wider.choose_body(wider.module)
        return wider

    @contextmanager
    def open(
        self,
        device: Device | None,
        seed: int = 0,
        *,
        group: ProcessGroup = ALONE,
        training: bool = False,
    ) -> Iterator[Self]:
        """Put the model in eval mode on a device, with nothing between it and its hooks.

        Its modes, its place, the backends' settings and torch's generators are restored
        afterwards, after an error too. The caller's autocast and TF32 settings have no effect.

        Args:
            device: None leaves it where it is. So does ``"auto"``, unless that is the CPU.
            group: The ranks that will share the work, and so must run the same model.
            training: Whether it is in the middle of training. Then all that a forward pass keeps,
                such as a queue, is put back too, and so are Python's and NumPy's generators.
        """
        model = self._given
        homes = [tensor.device for tensor in chain(model.parameters(), model.buffers())]
        # A model that its owner has placed, perhaps across several devices, stays where it is.
        placed = next((home for home in homes if home.type != "cpu"), None)
        if device is None or (placed and device == "auto"):
            self.device = placed or CPU
        else:
            self.device = pick_device(device)
        with ExitStack() as self._undo:
            self._set_up_modules(group, training)
            if homes and self.device != (placed or homes[0]):
                self._undo.callback(model.to, homes[0])
                model.to(self.device)
            self._set_up_backends()
            generators = private_generators if training else torch_generators
            # Uncached, weight norm would be redone for each batch.
            with generators(self.device, seed), exact_products(), parametrize.cached():
                yield self

    def including_modules_that_run(self) -> AbstractContextManager[Any]:
        """Keep any module that this thread runs in the block in eval mode, till the session ends.

        Nothing but a hook on every module reveals the ones that a plain function runs.
        """
        thread = threading.get_ident()

        def to_eval(module: nn.Module, _: Any) -> None:
            for part in module.modules() if threading.get_ident() == thread else ():
                if part.training:
                    self._set(part, "training", False)

        return nn.modules.module.register_module_forward_pre_hook(to_eval)

    def hook(
        self, hook: Hook, names: Iterable[str] | None = None, **when: bool
    ) -> AbstractContextManager[None]:
        """``hooked``, for the model's modules of these names, or for all of them."""
        chosen = self.modules if names is None else {name: self.modules[name] for name in names}
        return hooked(chosen, hook, **when)

    def call(self, inputs: Inputs, hidden: bool = False) -> Any:
        """One forward pass on a batch. ``hidden`` asks a transformers model for hidden states."""
        moved = {name: self._moved(value) for name, value in inputs.items()}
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
                f"The model failed on its input ({shapes}){self.input_origin} with "
                f"{type(error).__name__}: {error}\nCheck that the data suits it; processor= can "
                "prepare each sample, and a lower batch_size saves memory."
            ) from error

    def trace(self, inputs: Inputs, patterns: Sequence[str] | None) -> tuple[list[HookPoint], bool]:
        """The hook points that the patterns name, and whether the model packs sequences.

        It watches every module for one pass.
        """
        calls: list[str] = []
        # What a tensor is fed to can be what shows its axes, so they are looked up at the end.
        tensors = defaultdict[str | None, list[torch.Tensor]](list)

        def note(call: ModuleCall) -> None:
            if (tensor := main_tensor(call.output)) is not None:
                calls.append(call.name)
                tensors[call.name].append(tensor)

        with self.hook(note), Dataflow() as flow:
            output = self.call(inputs, hidden=True)
        if is_transformers(self.body):
            tensors[None] += getattr(output, "hidden_states", None) or ()
        points = choose_hook_points(self.modules, calls, len(tensors[None]), patterns)
        axes = (None if p.path else flow.axes.get(tensors[p.module][p.call]) for p in points)
        return [replace(p, feature_axis=a) for p, a in zip(points, axes, strict=True)], flow.packs

    def record(self, inputs: Inputs, points: Sequence[HookPoint], keep: Keep[T]) -> dict[str, T]:
        """By layer, what ``keep`` makes of its name and its tensor in one forward pass.

        It is called inside the hook, before a later in-place operation can change the tensor.
        """
        kept: dict[str, T] = {}
        wanted = defaultdict[Any, list[HookPoint]](list)
        for point in points:
            wanted[point.module].append(point)
        hidden = wanted.pop(None, [])

        def take(call: ModuleCall) -> None:
            for point in (point for point in wanted[call.name] if point.call == call.number):
                if (tensor := pick(call.output, point.path, call.name)) is not None:
                    kept[point.name] = keep(point.name, tensor)

        with self.hook(take, wanted):
            output = self.call(inputs, hidden=bool(hidden))
        kept |= {point.name: keep(point.name, output.hidden_states[point.call]) for point in hidden}
        if missing := [point.name for point in points if point.name not in kept]:
            raise InputError(
                f"Layer {missing[0]!r} gives no tensor for some samples. Choose layers that run on "
                "every sample."
            )
        return {point.name: kept[point.name] for point in points}

    def _moved(self, value: torch.Tensor) -> torch.Tensor:
        if self.sequence_first and value.ndim >= 2 and value.dtype != torch.bool:
            value = value.transpose(0, 1)
        return value.to(self.device, self.dtype if value.is_floating_point() else None)

    def _set(self, owner: object, name: str, value: object) -> None:
        """Set an attribute until the session ends."""
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _set_up_modules(self, group: ProcessGroup, training: bool) -> None:
        for part in self.module.modules() if training else ():
            self._undo.callback(vars(part).update, dict(vars(part)))
            self._undo.callback(vars(part).clear)
            part._buffers = {n: None if b is None else b.clone() for n, b in part._buffers.items()}
            # A hook that it adds to itself must go with the attribute that says it has done so.
            for hooks in (part._forward_hooks, part._forward_pre_hooks):
                self._undo.callback(_remove_new_hooks, hooks, set(hooks))
        self._undo.enter_context(_without_new_output_hooks(self.module))
        if group.size > 1:
            self._take_first_ranks_buffers(group)
        for part in self._given.modules():
            self._set(part, "training", False)
            if isinstance(part, nn.DataParallel):
                self._set(part, "device_ids", [])
        self._given.eval()  # a module may do more for this than set its flag

    def _set_up_backends(self) -> None:
        # The fused attention path skips inner modules and passes nested tensors.
        attention = torch.backends.mha
        self._undo.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            self._undo.enter_context(torch.compiler.set_stance("force_eager"))
        if self.device.type == "cuda":
            # cuDNN convolves in TF32 by default, which would move vectors by 1e-3.
            self._set(torch.backends.cudnn.conv, "fp32_precision", "ieee")  # type: ignore[attr-defined]

    def _take_first_ranks_buffers(self, group: ProcessGroup) -> None:
        """Give each buffer rank 0's value, which ``DistributedDataParallel`` itself would run with.

        After a training step, each rank's batch norm has statistics of its own.
        """
        wrappers = (p for p in self._given.modules() if isinstance(p, DistributedDataParallel))
        own = [buffer for part in wrappers if part.broadcast_buffers for buffer in part.buffers()]
        first = group.gather([b.detach().to("cpu", copy=True) for b in own if group.rank == 0])[0]
        if [value.shape for value in first] == [buffer.shape for buffer in own]:
            for buffer, value in zip(own, first, strict=True):
                self._set(buffer, "data", value.to(buffer))


def _remove_new_hooks(hooks: dict[int, Any], old: set[int]) -> None:
    for key in hooks.keys() - old:
        del hooks[key]


@contextmanager
def _without_new_output_hooks(model: nn.Module) -> Iterator[None]:
    """transformers hooks a model for good when it is first asked for hidden states. Undo that."""
    flag = "_output_capturing_hooks_installed"
    fresh = [part for part in model.modules() if is_transformers(part) and flag not in vars(part)]
    before = [(part, set(part._forward_hooks)) for part in model.modules()] if fresh else []
    try:
        yield
    finally:
        for part in fresh:
            vars(part).pop(flag, None)
        for part, old in before:
            for key in part._forward_hooks.keys() - old:
                if str(part._forward_hooks[key].__module__).startswith("transformers."):
                    del part._forward_hooks[key]
