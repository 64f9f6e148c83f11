"""From columns of text to numbers, where that loses nothing."""

import contextlib
import re

import pandas as pd

from repscope.core.errors import InputError
from repscope.data.tables.reading import ID_COLUMNS, Cells

MISSING = ["", "na", "n/a", "#n/a", "nan", "null"]
_INTEGER = r"[-+]?[0-9]+"
_GROUPING = r"[ '’\u00a0\u202f]"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{re.escape(thousands)}|{_GROUPING})[0-9]{{3}})+)"
    point = re.escape(decimal)
    return rf"[-+]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")


def typed_column(cells: Cells, name: str, measurement: bool = False) -> pd.Series:
    """A column as numbers if it all is, and otherwise as text. Empty cells are missing.

    Codes such as 007 stay text. In a ``measurement`` they are numbers, and a stray word among
    numbers is an error.
    """
    column = cells.table[name]
    if measurement and not re.fullmatch(_WITH_COMMA, column.iloc[0]):
        with contextlib.suppress(ValueError):  # a layer can have millions of cells
            return column.astype("float64")
    as_text = pd.Series([cell or None for cell in column], index=column.index)
    spelt = column.str.normalize("NFKC").str.lower().str.replace("−", "-")
    present = spelt[~spelt.isin(MISSING)]
    if present.empty or name in ID_COLUMNS:
        return as_text
    if present.isin(["true", "false"]).all() and len(present) == len(column):
        return present == "true"
    if not measurement and present.str.fullmatch(r"[-+]?0[0-9].*|[-+]?[0-9]{19,}").any():
        return as_text

    point, comma = present.str.fullmatch(_WITH_POINT), present.str.fullmatch(_WITH_COMMA)
    if not (point.all() or comma.all()):
        numeric = point if point.sum() >= comma.sum() else comma
        if measurement and numeric.mean() > 0.5:
            line = numeric.idxmin()
            raise InputError(
                f"Line {line} of {cells.path} has {column[line]!r} in the column {name!r}, which "
                "otherwise holds numbers. Correct or remove it."
            )
        return as_text
    if point.all() and comma.all() and not present.str.fullmatch(_INTEGER).all():
        uses_point = _table_uses_point(cells, name)
    else:
        uses_point = bool(point.all())
    digits = present.str.replace(_GROUPING + ("|," if uses_point else r"|\."), "", regex=True)
    digits = digits.str.replace(",", ".")
    if digits.str.fullmatch(r"[-+]?[0-9]{1,18}").all():
        return digits.astype("int64").reindex(column.index)
    numbers = digits.astype("float64")
    if not measurement and numbers.nunique() < digits.nunique():  # such as versions 1.1 and 1.10
        return as_text
    # A label of 3.0 is the class 3, as pandas saves it from a column with a gap.
    whole = not measurement and ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return (numbers.astype("int64") if whole else numbers).reindex(column.index)


def _table_uses_point(cells: Cells, name: str) -> bool:
    """Settle a column such as 1,234 or 1.234 by how the table's other numbers are written."""
    others = pd.Series(cells.table.head(200).to_numpy().ravel(), dtype=object).str.lower()
    point, comma = others.str.fullmatch(_WITH_POINT), others.str.fullmatch(_WITH_COMMA)
    sure_point, sure_comma = (point & ~comma).any(), (comma & ~point).any()
    with_comma = cells.table[name].str.contains(",")
    if sure_point != sure_comma:
        return bool(sure_point)
    if not with_comma.any():
        return True
    line = with_comma.idxmax()
    raise InputError(
        f"Line {line} of {cells.path} has {cells.table[name][line]!r} in the column {name!r}, and "
        "its comma could mark decimals or thousands. Save the numbers with a decimal point and "
        "no thousands separator."
    )
