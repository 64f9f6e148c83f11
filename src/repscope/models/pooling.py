"""From a sample's positions (tokens, frames, pixels) to its row or rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from repscope.core.errors import InputError

Rows = Sequence[torch.Tensor]


class Pooling(NamedTuple):
    """One way to pool.

    Attributes:
        reduce: From values (samples, positions, features) and which positions are real, to each
            sample's rows.
        merge: From the rows of one sample's windows, and their numbers of positions, to its rows.
    """

    reduce: Callable[[torch.Tensor, torch.Tensor], torch.Tensor | Rows]
    merge: Callable[[Rows, torch.Tensor], torch.Tensor]


def _mean(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    # Padding may hold NaN, so it is replaced, not multiplied by zero.
    kept = values if real.all() else values.where(real[..., None], 0)
    return kept.sum(1, keepdim=True) / real.sum(1)[:, None, None]


def _max(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return values.where(real[..., None], -torch.inf).amax(1, keepdim=True)


def _first(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return values.take_along_dim(real.byte().argmax(1)[:, None, None], 1)


def _last(values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return values.take_along_dim(real.cumsum(1).argmax(1)[:, None, None], 1)


def _every(values: torch.Tensor, real: torch.Tensor) -> Rows:
    return values[real].split(real.sum(1).tolist())


def _flat(values: torch.Tensor, real: torch.Tensor) -> Rows:
    return [rows.view(1, -1) for rows in _every(values, real)]


def _weighted(windows: Rows, sizes: torch.Tensor) -> torch.Tensor:
    stacked = torch.cat(list(windows))
    return (sizes / sizes.sum(dtype=torch.float64)).to(stacked)[None] @ stacked


def _no_windows(windows: Rows, sizes: torch.Tensor) -> torch.Tensor:
    raise InputError("pool='flatten' cannot join a sample's windows. Use pool='mean' or 'none'.")


POOLINGS = {
    "mean": Pooling(_mean, _weighted),
    "max": Pooling(_max, lambda windows, _: torch.cat(list(windows)).amax(0, keepdim=True)),
    "first": Pooling(_first, lambda windows, _: windows[0]),
    "last": Pooling(_last, lambda windows, _: windows[-1]),
    "flatten": Pooling(_flat, _no_windows),
    "none": Pooling(_every, lambda windows, _: torch.cat(list(windows))),
}
