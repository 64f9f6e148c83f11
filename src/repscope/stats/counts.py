"""Discrete variables: reading a sample or a distribution, and estimating entropy from counts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy
import torch
from scipy.special import xlogy
from typing_extensions import TypeAliasType

from repscope.core.errors import InputError, counted
from repscope.core.types import ArrayLike
from repscope.data.arrays import as_matrix, as_tensor

# A sample, or probabilities: an array of floats, or a dict from each outcome to its own.
Discrete = TypeAliasType("Discrete", ArrayLike | Mapping[Any, float])

# Probabilities typed to three decimals, or held in half precision, miss 1 by about this much.
_SLACK = 5e-3
# Past this share of rows in cells that only one group visits, no correction can be trusted.
SPARSE = 0.15


@dataclass(frozen=True, eq=False)
class Classes:
    """A discrete variable, as codes from 0 with none skipped."""

    name: str
    codes: np.ndarray

    @property
    def n(self) -> int:
        return len(self.codes)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes)

    @property
    def constant(self) -> bool:
        return len(self.counts) == 1

    def take(self, rows: np.ndarray) -> "Classes":
        return Classes(self.name, pd.factorize(self.codes[rows])[0])


def as_classes(value: Any, name: str, if_floats: str | None = None) -> Classes:
    """Each distinct value, or distinct row of several columns, as a class."""
    table = as_columns(value, name, if_floats)
    try:
        return Classes(name, joint_codes(*(table[key] for key in table)))
    except TypeError as error:
        raise InputError(
            f"{name} has cells that are lists, not single values. Stack them into an array."
        ) from error


def as_columns(value: Any, name: str, if_floats: str | None = None) -> pd.DataFrame:
    """Anything with a row for each sample, as a table in which nothing is missing.

    With ``if_floats``, floats are refused, and it says what to do with measurements.
    """
    if is_numeric_array(value):
        matrix = as_matrix(value, name).cpu()
        value = (matrix.double() if matrix.is_floating_point() else matrix).numpy()
    try:
        table = pd.DataFrame(value).infer_objects()
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} must be an array or a table with a row for each sample, not this "
            f"{type(value).__name__}."
        ) from error
    if table.empty:
        raise InputError(f"{name} is empty. It needs a row for each sample.")
    if len(missing := np.flatnonzero((table.isna() | table.isin([np.inf, -np.inf])).any(axis=1))):
        raise InputError(
            f"{name} is missing, NaN or infinite in {counted(len(missing), 'row')}, the first "
            f"being row {missing[0]} (counting from 0). Fill them in, or leave them out."
        )
    if if_floats and any(map(pd.api.types.is_float_dtype, table.dtypes)):
        raise InputError(
            f"{name} holds floats, and discrete samples must be integers, text or booleans. "
            f"Convert class codes to integers. {if_floats}"
        )
    return table.set_axis(range(table.shape[1]), axis=1) if table.columns.has_duplicates else table


def is_numeric_array(value: Any) -> bool:
    """Whether to read it as a tensor. A vector of integers goes by pandas, which keeps uint64."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], np.ndarray | torch.Tensor)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in ("fc" if value.ndim == 1 else "biufc")
    return torch.is_tensor(value) or hasattr(value, "toarray")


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


def check_same_rows(first: Any, *others: Any) -> None:
    """Refuse variables that differ in length. Each has a ``name``, and ``n`` rows."""
    for other in others:
        if other.n != first.n:
            raise InputError(
                f"{first.name} has {first.n} rows and {other.name} has {other.n}. They must have "
                "one for each of the same samples."
            )


def joint_codes(*columns: Any) -> np.ndarray:
    """A number from 0 for each distinct combination of the columns' values."""
    codes = pd.factorize(columns[0])[0]
    for column in columns[1:]:
        if codes.max() + 1 == len(codes):
            break
        more, distinct = pd.factorize(column)
        codes = pd.factorize(codes * len(distinct) + more)[0]
    return codes


def indicators(codes: np.ndarray) -> "scipy.sparse.csr_array":
    """A sparse one-hot row for each code: ``values @`` it sums the columns that share a code."""
    return scipy.sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def count_distinct(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """For each number in ``by``, how many different ``values`` its rows have."""
    return np.bincount(pd.DataFrame({"values": values, "by": by}).drop_duplicates()["by"])


def plug_in(codes: np.ndarray) -> float:
    """The entropy of the observed frequencies. It is too low, by about (K − 1)/2n."""
    shares = np.bincount(codes) / len(codes)
    return float(-xlogy(shares, shares).sum()) + 0.0


def jackknife(codes: np.ndarray, groups: np.ndarray | None = None) -> float:
    """The entropy, less the bias that leaving out each group in turn reveals."""
    groups = np.arange(len(codes)) if groups is None else groups
    n, sizes = len(codes), np.bincount(groups)
    if len(sizes) == 1 or codes.max() == 0:
        return plug_in(codes)
    counts = np.bincount(codes)
    own, total = own_counts(codes, groups), counts[codes]
    lost = np.bincount(groups, (xlogy(total, total) - xlogy(total - own, total - own)) / own)
    # With n·H = n ln n − Σ c ln c, these are the pseudo-values n·H − (n − m)·H′, which have the
    # right weights for groups of unequal size m (Busing et al. 1999).
    return float((n * math.log(n) - xlogy(n - sizes, n - sizes) - lost).sum() / n)


def lone_share(codes: np.ndarray, groups: np.ndarray) -> float:
    """The share of rows whose class occurs in no other group."""
    return float((np.bincount(codes)[codes] == own_counts(codes, groups)).mean())


def own_counts(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its group share its class."""
    pairs = joint_codes(groups, codes)
    return np.bincount(pairs)[pairs]


Correction = Literal["jackknife", "miller_madow", "none"]
CORRECTIONS: dict[str, Callable[[np.ndarray], float]] = {
    "jackknife": jackknife,
    "miller_madow": lambda codes: plug_in(codes) + int(codes.max()) / (2 * len(codes)),
    "none": plug_in,
}


def counted_information(x: np.ndarray, y: np.ndarray, correction: str) -> float:
    """I(X; Y) in nats, kept between 0 and the observed entropy of either side."""
    entropy = CORRECTIONS[correction]
    value = entropy(x) + entropy(y) - entropy(joint_codes(x, y))
    return min(max(0.0, value), plug_in(x), plug_in(y))
