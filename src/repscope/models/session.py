"""Using a user's model, and handing it back as it was."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import nn
from torch.nn.utils import parametrize

from repscope.core.devices import pick_device
from repscope.distributed.group import (
    ProcessGroup,
)


@contextmanager
def borrowed(
    module: nn.Module, device: str | torch.device, seed: int = 0
) -> Iterator[torch.device]:
    """Put a module in eval mode on a device, with nothing between it and its hooks.

    Its modes, its place and the global generators are restored afterwards, after an error too.
    """
    homes = [tensor.device for tensor in chain(module.parameters(), module.buffers())]
    # A model that its owner has placed, perhaps across several devices, stays where it is.
    placed = next((home for home in homes if home.type != "cpu"), None)
    target = placed if placed and device == "auto" else pick_device(device)
    with ExitStack() as stack:
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
            if isinstance(part, nn.DataParallel):
                stack.callback(setattr, part, "device_ids", part.device_ids)
                part.device_ids = []
        module.eval()
        if homes and target != (placed or homes[0]):
            stack.callback(module.to, homes[0])
            module.to(target)
        # The fused attention path skips inner modules and passes nested tensors.
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if target.type == "cuda":
            # cuDNN convolves in TF32 by default, which would move vectors by 1e-3.
            convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
            stack.callback(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
            convolutions.fp32_precision = "ieee"
        stack.enter_context(
            torch.random.fork_rng(devices=[target] if target.type == "cuda" else [])
        )
        torch.default_generator.manual_seed(seed)
        stack.enter_context(torch.no_grad())
        stack.enter_context(parametrize.cached())  # weight norm would be redone for each batch
        yield target


@contextmanager
def synchronised(model: object, group: ProcessGroup) -> Iterator[None]:
    """Lend a ``DistributedDataParallel`` model rank 0's buffers, as its own forward pass would.

    After a training step, each rank's batch norm has statistics of its own.
    """
    parts = model.modules() if isinstance(model, nn.Module) and group.size > 1 else ()
    wrappers = (p for p in parts if isinstance(p, nn.parallel.DistributedDataParallel))
    buffers = [b for part in wrappers if part.broadcast_buffers for b in part.buffers()]
    own = [buffer.detach().to("cpu", copy=True) for buffer in buffers]
    first = group.gather(own if group.rank == 0 else [])[0]

    def load(values: list[torch.Tensor]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            buffer.data.copy_(value)

    if [value.shape for value in first] == [value.shape for value in own]:
        load(first)
    try:
        yield
    finally:
        load(own)
