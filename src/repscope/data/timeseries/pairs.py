"""States and their successors, checked and put in the order of their trajectories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from repscope.core.errors import InputError, counted
from repscope.data.arrays import as_tensor
from repscope.data.timeseries.steps import by_trajectory
from repscope.data.timeseries.trajectories import first_copies, follow


@dataclass(frozen=True)
class Pairs:
    """Each trajectory's rows lie together, in the order of time.

    Attributes:
        x, x_next: Float64, with a column for each variable.
        trajectory: For each row, a number that counts up from 0.
        columns: The variables' names, if they had any.
        rounding: The relative precision of the numbers as they were given.
    """

    x: torch.Tensor
    x_next: torch.Tensor
    trajectory: np.ndarray
    columns: list[str] | None
    rounding: float
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.x)


def as_pairs(x: Any, x_next: Any, groups: Any = None) -> Pairs:
    columns = column_names(x)
    given = as_states(x, "x"), as_states(x_next, "x_next", columns)
    if given[0].shape != given[1].shape:
        raise InputError(
            f"x has shape {tuple(given[0].shape)} and x_next has {tuple(given[1].shape)}. Row i of "
            "x_next must be the state that follows row i of x."
        )
    rounding = max(torch.finfo(s.dtype).eps if s.is_floating_point() else 0 for s in given)
    before, after = (states.cpu().double().numpy() for states in given)
    if len(before) > 1 and np.array_equal(before, after):
        way_out = "For one series s, pass s[:-1] and s[1:]."
        raise InputError(f"x_next is the same as x, so nothing ever moves. {way_out}")
    kept, notes = first_copies(before, after), []
    if copies := len(before) - len(kept):
        notes.append(f"Left out {counted(copies, 'pair')} that repeat an earlier one exactly.")
    if groups is None:
        order, trajectory = follow(before[kept], after[kept])
    else:
        order, same = by_trajectory(_labels(groups, len(before))[kept])
        trajectory = np.cumsum(np.r_[False, ~same])
    rows = kept[order]
    states = torch.from_numpy(before[rows]), torch.from_numpy(after[rows])
    return Pairs(*states, trajectory, columns, rounding, tuple(notes))


def column_names(value: Any) -> list[str] | None:
    return list(map(str, value.columns)) if isinstance(value, pd.DataFrame) else None


def as_states(value: Any, what: str, columns: list[str] | None = None) -> torch.Tensor:
    """Finite numbers, a row for each state. A table with these ``columns`` gets their order."""
    own = column_names(value)
    if columns and own and own != columns and sorted(own) == sorted(columns):
        value = value.set_axis(own, axis=1)[columns]
    states = as_tensor(value, what)
    if states.ndim not in (1, 2) or states.numel() == 0:
        way_out = "A series this short has nothing to hold out."
        if states.ndim > 2:
            way_out = (
                "For trajectories s of shape (count, steps, d), pass s[:, :-1] and s[:, 1:], each "
                "reshaped to (-1, d)."
            )
        raise InputError(
            f"{what} has shape {tuple(states.shape)}, and needs a row for each state and a column "
            f"for each variable. {way_out}"
        )
    states = states.reshape(len(states), -1)
    if len(bad := (~states.isfinite()).any(1).nonzero()):
        raise InputError(
            f"{what} has NaN or infinity in {counted(len(bad), 'row')}, the first at row "
            f"{int(bad[0])}. Leave out the pairs that hold one."
        )
    return states


def _labels(groups: Any, rows: int) -> np.ndarray:
    values = np.asarray(groups.cpu() if isinstance(groups, torch.Tensor) else groups)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"groups has shape {values.shape}, and needs one entry for each of the {rows:,} pairs: "
            "the trajectory that it comes from."
        )
    labels = pd.factorize(values.ravel())[0]
    if (labels < 0).any():
        raise InputError(f"groups is missing at row {labels.argmin()}. Name every trajectory.")
    return labels
