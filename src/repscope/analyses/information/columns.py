"""Mutual information between columns of a CSV or TSV file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import pandas as pd

from repscope.analyses.information.mutual_information import mutual_information
from repscope.core.errors import InputError, counted, listing
from repscope.core.estimate import Estimate
from repscope.data.tables.reading import ID_COLUMNS, Cells, read_cells
from repscope.data.tables.values import typed_column


def column_information(
    path: str | PathLike[str] | pd.DataFrame,
    x: str | Sequence[str] = (),
    y: str | Sequence[str] = (),
    *,
    discrete: tuple[bool | None, bool | None] = (None, None),
    groups: str | None = None,
    **options: Any,
) -> Estimate:
    """``mutual_information`` between columns of a table or its file. It takes the other options.

    Args:
        x: Column names or globs. By default, every column that is not ``y``, ``groups`` or an id.
        y: The same for the other side. A table of two columns needs neither.
        groups: The column that says which rows depend on each other.
    """
    x, y, grouping = (
        [names] if isinstance(names, str) else list(names or ()) for names in (x, y, groups)
    )
    cells = read_cells(path, [*x, *y, *grouping])
    x, y, grouping = (cells.matching(names) for names in (x, y, grouping))
    unused = [name for name in cells.table if name not in (*x, *y, *grouping, *ID_COLUMNS, "index")]
    if not y and len(unused) == (1 if x else 2):
        y = [unused.pop()]
    x = x or unused
    if not (x and y):
        raise InputError(
            f"Name the columns of both sides, x and y. {cells.path} has {listing(cells.table, 12)}."
        )
    found = mutual_information(
        _values(cells, x, discrete[0]),
        _values(cells, y, discrete[1]),
        discrete=discrete,
        groups=_values(cells, grouping, True) if grouping else None,
        **options,
    )
    return replace(
        found,
        meta={"source": cells.path.name, "x_columns": x, "y_columns": y, **found.meta},
        notes=(*cells.notes, *found.notes),
        sources=(cells.path.absolute(),),
    )


def _values(cells: Cells, names: Sequence[str], discrete: bool | None) -> pd.DataFrame:
    columns = {}
    for name in names:
        column = typed_column(cells, name)
        # Among many different numbers a word is a slip, which must not turn them all into classes.
        measured = column.nunique() > math.sqrt(len(column)) if discrete is None else not discrete
        if measured and not pd.api.types.is_numeric_dtype(column):
            column = typed_column(cells, name, measurement=True)
        columns[name] = column
        if len(lines := cells.table.index[column.isna()]):
            raise InputError(
                f"The column {name!r} of {cells.path} is empty or NaN on "
                f"{counted(len(lines), 'line')}: {listing(lines)}. Fill them in, or remove them."
            )
    return pd.DataFrame(columns)
