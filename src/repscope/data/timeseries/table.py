"""From a table with a row for each moment to pairs of states."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from repscope.core.errors import InputError, check_count, counted, listing
from repscope.core.types import TableLike
from repscope.data.tables.names import Names, as_names
from repscope.data.tables.reading import open_table
from repscope.data.timeseries import clocks, roles
from repscope.data.timeseries.roles import Column
from repscope.data.timeseries.steps import by_trajectory, pair_starts, skips_lines

_HEADERS = ("t", "time", "step", "date", "trajectory", "run", "episode")


@dataclass(frozen=True)
class TimeSeries:
    """``groups`` is each pair's trajectory, where the table tells it."""

    x: pd.DataFrame
    x_next: pd.DataFrame
    groups: np.ndarray | None
    meta: dict[str, Any]
    notes: tuple[str, ...]
    path: Path


def read_series(
    source: TableLike, columns: Names, trajectory: Names, time: Names, ignore: Names, lag: int
) -> TimeSeries:
    """Pair each row with the one ``lag`` steps later, and leave out pairs that lack a value."""
    check_count("lag", lag)
    given = [as_names(names) for names in (columns, trajectory, time, ignore)]
    opened = open_table(source, [*_HEADERS, *(name for names in given for name in names)])
    listed, key_names, time_names, ignored = map(opened.matching, given)
    if len(time_names) > 1 or set(time_names) & set(key_names):
        raise InputError("--time takes one column, which is not that of --trajectory.")
    listed = [name for name in listed if name not in (*key_names, *time_names, *ignored)]
    # A trajectory's name may mix numbers and words, which in any other column is a slip.
    frame = opened.read(
        (name for name in opened.names if name not in ignored),
        text=[*key_names, *filter(roles.is_trajectory_name, opened.names)],
    )
    path, table = opened.path, {name: Column.of(frame[name]) for name in frame}
    free = {n: c for n, c in table.items() if n not in (*listed, *key_names, *time_names)}
    keys = [table[name] for name in key_names]
    keys += [c for c in free.values() if c.names_trajectory or (c.is_text and _is_label(c))]
    free = {name: column for name, column in free.items() if column not in keys}
    for key in keys:
        _check_filled(key, frame, path)
    group = _groups(keys, len(frame))

    if successors := _successor_columns(table):
        if lag != 1:
            raise InputError(f"Each row of {path} is a pair already, so --lag does not apply.")
        names = [name for name in listed if name in successors] or [
            n for n in successors if not (table[n].is_text or table[n].names_time)
        ]
        x = pd.DataFrame({name: table[name].values for name in names})
        x_next = pd.DataFrame({name: table[successors[name]].values for name in names})
        note = f"Each row was read as a pair: {listing(names, 8)}, and their next values."
        return _complete(x, x_next, group if keys else None, {}, [*opened.notes, note], path)

    clock = table[time_names[0]] if time_names else _find_clock(free, group)
    if clock is not None:
        free.pop(clock.name, None)
        _check_filled(clock, frame, path)
        if (extra := _find_key(clock, keys, free)) is not None:
            keys.append(free.pop(extra.name))
    order, linked, run = _timeline(clock, keys, frame, path)
    if listed and key_names:
        free = {}  # nothing is left in doubt
    names = _variables(table, free, listed, bool(given[0]), order[:-1][linked], order[1:][linked])

    how = _how_read(opened.names, names, clock, keys, int(run[-1]) + 1)
    notes = [*opened.notes, f"{path.name} was read as {how}"]
    if gaps := np.count_nonzero(~linked & (np.diff(run) == 0)):
        what = f"gap or uneven step in {clock.name!r}" if clock else "empty row"
        notes.append(f"No pair crosses any {what}; the table has {gaps:,}.")
    meta = {"time": clock and clock.name, "trajectory": [k.name for k in keys] or None, "lag": lag}
    states, starts = pd.DataFrame({n: table[n].values for n in names}), pair_starts(linked, lag)
    sides = states.iloc[order[starts]], states.iloc[order[starts + lag]]
    return _complete(*sides, run[starts], meta, notes, path)


def _is_label(column: Column) -> bool:
    return column.in_blocks and column.distinct > 1 and len(column.present) == len(column.values)


def _groups(keys: list[Column], rows: int) -> np.ndarray:
    """A number for each row's combination of these columns' values."""
    values = np.column_stack([np.zeros(rows), *(key.values for key in keys)])
    return pd.DataFrame(values).groupby(list(range(len(keys) + 1))).ngroup().to_numpy()


def _check_filled(column: Column, frame: pd.DataFrame, path: Path) -> None:
    if len(lines := frame.index[np.isnan(column.values)]):
        raise InputError(
            f"The column {column.name!r} of {path} says where each row belongs, and is empty "
            f"on {counted(len(lines), 'line')}: {listing(lines)}. Fill them in, or remove them."
        )


def _find_clock(free: dict[str, Column], group: np.ndarray) -> Column | None:
    """A column with a name of time, the finest that ticks; or else one that counts the rows."""
    named = sorted((c for c in free.values() if c.names_time), key=lambda c: -c.distinct)
    ticking = [c for c in named if clocks.regularity(np.diff(np.unique(c.present))) >= 0.5]
    ordering = [c for c in named if clocks.arrange(c.values, group, True) is not None]
    counters = [c for c in free.values() if roles.counts_rows(c, group)]
    # Time that ticks nowhere is returned too, to be refused: T may be a temperature.
    found = [c for c in ticking if c in ordering] or ordering or ticking or named or counters
    return found[0] if found else None


def _find_key(clock: Column, keys: list[Column], free: dict[str, Column]) -> Column | None:
    """Where times repeat, the column that tells their rows apart, whatever its name."""
    rows = len(clock.values)
    if _groups([*keys, clock], rows).max() + 1 == rows:
        return None
    for column in sorted(free.values(), key=lambda column: column.distinct):
        recurs = column.is_whole and len(column.present) == rows >= 2 * column.distinct
        if recurs and clocks.is_evenly_spaced(clock.values, _groups([*keys, column], rows), 0.7):
            return column
    return None


def _timeline(
    clock: Column | None, keys: list[Column], frame: pd.DataFrame, path: Path
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in order; whether each is one step before the next; and their trajectories."""
    group = _groups(keys, len(frame))
    if group.max() + 1 == len(group):
        raise InputError(
            f"No trajectory in {path} has more than one row, so the series is too short to "
            "hold out from. It needs a row for each of many steps."
        )
    if clock is None:
        order, same = by_trajectory(group)
        # An empty row is a missing state, or lies between two trajectories.
        broken = np.r_[skips_lines(frame.index), False][order[:-1]] & (np.diff(order) == 1)
        return order, same & ~broken, np.cumsum(np.r_[False, ~same])
    arranged = None if clock.is_text else clocks.arrange(clock.values, group, bool(keys))
    if arranged is None:
        raise _time_error(clock, group, frame, path)
    steps = np.where(np.diff(group[arranged]) == 0, np.diff(clock.values[arranged]), -1)
    return arranged, clocks.is_regular(steps), np.cumsum(np.r_[False, steps < 0])


def _time_error(clock: Column, group: np.ndarray, frame: pd.DataFrame, path: Path) -> InputError:
    name, rows = clock.name, pd.DataFrame({"g": group, "t": clock.values}, index=frame.index)
    otherwise = "If it is not the time, name that with --time, or the variables with --columns."
    if clock.is_text:
        return InputError(f"The column {name!r} of {path} holds neither numbers nor dates.")
    if len(again := rows.index[rows.duplicated()]):
        return InputError(
            f"Line {again[0]} of {path} repeats {name} = {frame[name][again[0]]}, and "
            "nothing tells which trajectory each row belongs to. Add a column that does and name "
            f"it with --trajectory, or remove the repeat. {otherwise}"
        )
    return InputError(
        f"The column {name!r} of {path} does not advance in even steps, so pairs of rows "
        f"would span different times. Resample the series, or pass --ignore {name} to pair the "
        f"rows as they stand. {otherwise}"
    )


def _variables(
    table: dict[str, Column],
    free: dict[str, Column],
    listed: list[str],
    only_listed: bool,
    first: np.ndarray,
    second: np.ndarray,
) -> list[str]:
    if words := [name for name in listed if table[name].is_text or table[name].is_date]:
        raise InputError(f"A variable must hold numbers, and {listing(words)} does not.")
    decimals = np.array([c.values for c in table.values() if not c.is_whole]).T
    # Columns that were not asked for are judged too, since one may mark the trajectories.
    found = [name for name, c in free.items() if roles.is_variable(c, first, second, decimals)]
    if not (names := listed if only_listed else found):
        raise InputError(
            f"None of the columns {listing(table, 12)} is a variable that changes with time. Name "
            "the variables with --columns."
        )
    return names


def _successor_columns(table: dict[str, Column]) -> dict[str, str]:
    """Columns such as ``x_next`` or ``next_x``, by the name of the variable."""
    spellings = ("{}_next", "next_{}", "{}'")
    return {n: s.format(n) for n in table for s in spellings if s.format(n) in table}


def _how_read(
    columns: list[str], names: list[str], clock: Column | None, keys: list[Column], runs: int
) -> str:
    what = "one trajectory" if runs == 1 else f"{runs:,} trajectories"
    told = f", told apart by {listing(key.name for key in keys)}" if keys else ""
    order = f"in the order of {clock.name!r}" if clock else "in the order of its rows"
    used = {*names, *(key.name for key in keys), clock and clock.name}
    unused = [name for name in columns if name not in used]
    left_out = f" Left out: {listing(unused, 8)}." if unused else ""
    return f"{what}{told}, {order}. The variables are {listing(names, 8)}.{left_out}"


def _complete(
    x: pd.DataFrame,
    x_next: pd.DataFrame,
    groups: np.ndarray | None,
    meta: dict[str, Any],
    notes: list[str],
    path: Path,
) -> TimeSeries:
    """Leave out the pairs that lack a value."""
    missing = x.isna().to_numpy() | x_next.isna().to_numpy()
    whole = ~missing.any(1)
    if not whole.all():
        worst = x.columns[missing.sum(0).argmax()]
        lost = (
            f"{np.count_nonzero(~whole):,} of {len(x):,} pairs lack a value, most often {worst!r}"
        )
        if whole.mean() < 0.1:
            raise InputError(f"In {path}, {lost}. Fill it in, or pass --ignore {worst}.")
        notes.append(f"{lost}, and were left out.")
    kept = None if groups is None else groups[whole]
    return TimeSeries(x[whole], x_next[whole], kept, meta, tuple(notes), path)
