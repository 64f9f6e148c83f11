"""What the page says about the point under the pointer, in the form that its script reads."""

import base64
import gzip
import json
import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from typing_extensions import TypeAliasType

from repscope.core.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.container import Container

# A name, with one text for all points or a text for each. The script leaves out an empty text.
Row = tuple[str, str | list[str]]

UNDEFINED = "undefined"

Columns = TypeAliasType("Columns", Mapping[str, Any] | pd.DataFrame)


def describe(artist: "Artist | Container", columns: Columns) -> None:
    """Say what a part of a plot shows when a reader points at it on the HTML page.

    Args:
        artist: The line that ``plot`` returns, or what ``scatter``, ``errorbar``, ``bar``,
            ``barh``, ``pcolormesh`` or ``imshow`` returns.
        columns: By name, one value for all, or a value for each point, bar or cell (row by row).
            ``low`` and ``high`` are shown together, as a 95% interval.

    Raises:
        InputError: Later, when the page is made, if a column has the wrong length.
    """
    vars(artist)["repscope_columns"] = {
        name: np.ravel(column) if np.ndim(column) else column for name, column in columns.items()
    }


def described(artist: object) -> dict[str, Any]:
    return getattr(artist, "repscope_columns", {})


def exact(value: Any) -> str:
    """Six significant digits, and nothing for what is missing."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    if not isinstance(value, Real):
        return printable(value)
    number = float(value)
    if math.isinf(number):
        return "∞" if number > 0 else "-∞"
    return f"{number:.0f}" if 1e5 <= abs(number) < 1e16 else f"{number:z.6g}"


def span(low: Any, high: Any) -> str:
    return f"{exact(low)} to {exact(high)}" if pd.notna(low) and pd.notna(high) else ""


def rows_of(columns: Mapping[str, Any], kept: Any = slice(None)) -> list[Row]:
    """Columns as text, for the ``kept`` points.

    ``low`` and ``high`` become one interval. The first column of floats is the value, so a NaN
    there is called undefined; any other is left out.
    """
    rows: list[Row] = []
    valued = False
    for name, column in columns.items():
        if np.ndim(column) == 0:
            rows.append((printable(name), exact(column)))
            continue
        values = np.asarray(column)[kept]
        if name == "low" and "high" in columns:
            highs = np.asarray(columns["high"])[kept]
            rows.append(("95% interval", list(map(span, values.tolist(), highs.tolist()))))
        elif name != "high" or "low" not in columns:
            texts = list(map(exact, values.tolist()))
            if values.dtype.kind == "f" and not valued:
                texts, valued = [text or UNDEFINED for text in texts], True
            rows.append((printable(name), texts[0] if len(set(texts)) == 1 else texts))
    return [(name, texts) for name, texts in rows if any(texts)]


def packed(content: Any) -> str:
    """JSON, squeezed, since names repeat: a grid has each of them once for every cell."""
    return squeezed(json.dumps(content, separators=(",", ":")).encode())


def squeezed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()
