"""Telling a probability distribution from a sample, and reading it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from typing_extensions import TypeAliasType

from repscope.core.errors import InputError
from repscope.core.types import ArrayLike
from repscope.data.arrays import as_tensor

# A sample, or probabilities: an array of floats, or a dict from each outcome to its own.
Discrete = TypeAliasType("Discrete", ArrayLike | Mapping[Any, float])

# Probabilities typed to three decimals, or held in half precision, miss 1 by about this much.
_SLACK = 5e-3


def is_distribution(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point()
    if isinstance(value, Mapping):
        return all(np.ndim(share) == 0 for share in value.values())
    if isinstance(value, pd.DataFrame):
        return all(map(pd.api.types.is_float_dtype, value.dtypes))
    if hasattr(value, "dtype"):
        return pd.api.types.is_float_dtype(value.dtype)
    return isinstance(value, list | tuple) and any(
        isinstance(item, float) or (not isinstance(item, int | str) and is_distribution(item))
        for item in value
    )


def as_probabilities(value: Any, name: str) -> np.ndarray:
    value = pd.Series(value) if isinstance(value, Mapping) else value
    table = as_tensor(value, name).double().cpu().numpy()
    table = table[:, 0] if isinstance(value, pd.Series) else table
    if not np.isfinite(table).all() or (table < 0).any():
        raise InputError(f"{name} holds NaN, infinity or a negative number, so is no distribution.")
    if abs(table.sum() - 1) > _SLACK:
        raise InputError(
            f"{name} is read as a distribution, and sums to {table.sum():.6g}, not 1. Divide "
            "counts by their total, or pass samples as integers, text or booleans."
        )
    return table / table.sum()
