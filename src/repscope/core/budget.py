"""Fitting work to the memory of the device that does it, and sending it there without a wait."""

import numpy as np
import torch

from repscope.core import memory
from repscope.core.devices import budget
from repscope.core.errors import InputError

CPU = torch.device("cpu")

# A larger strip runs no faster, and takes memory that the user's model may want back.
_LARGEST_STRIP = 2**30


def fits_gpu(device: torch.device, needed: float) -> bool:
    """Whether the device is a card with room for a job's peak, which may be two steps' worth."""
    return device.type == "cuda" and needed <= 2 * budget(device)


def require(device: torch.device, needed: float, what: str, way_out: str) -> None:
    """``memory.require``, for what will be held on a device."""
    if device.type != "cuda":
        memory.require(needed, what, way_out)
    elif not fits_gpu(device, needed):
        raise InputError(
            f"{what} needs about {memory.size(needed)} of the GPU's memory, which has room for "
            f"{memory.size(2 * budget(device))}. {way_out} Or pass device='cpu' (--device)."
        )


def strip_rows(gpu: torch.device, row_bytes: int) -> int:
    """How many rows to take at a time, if the work on each holds this much."""
    return max(1, min(budget(gpu), _LARGEST_STRIP) // row_bytes)


def sent(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Host values on a device. A plain ``to`` would first wait for all the work queued there."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")
