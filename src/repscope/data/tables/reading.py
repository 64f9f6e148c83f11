"""From a delimited file to named columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import clevercsv
import pandas as pd

from repscope.core.errors import InputError, listing
from repscope.core.text import column_key
from repscope.data.tables.text import Text, read_text

ID_COLUMNS = ("id", "ids", "sample_id", "utterance_id", "utt_id")
TEXT_COLUMNS = ("text", "sentence", "content", "review", "prompt", "document", "tweet")
FILE_COLUMNS = ("file_name", "filename", "file", "path", "file_path", "filepath", "audio", "image")
_KNOWN = {*ID_COLUMNS, *TEXT_COLUMNS, *FILE_COLUMNS, "label"}

_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_NAME = re.compile(r"[^\s.!?]{1,40}( [^\s.!?]{1,40}){0,3}|\S{0,40}\w")
_SNIFFED = 30

# The csv module's own limit, 128 kB a cell, is less than a long document.
csv.field_size_limit(2**31 - 1)

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Cells:
    """A table of text, indexed by line number, with its column names in lower case."""

    path: Path
    table: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_cells(path: Path, expected: Collection[str] = ()) -> Cells:
    """Read a CSV or TSV file. ``expected`` names columns that mark a row as the header."""
    return parse_cells(read_text(path), expected)


def parse_cells(file: Text, expected: Collection[str] = (), delimiter: str | None = None) -> Cells:
    path, text, notes = file.path, file.content, list(file.notes)
    known = _KNOWN | {column_key(name) for name in expected}
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        delimiter, text = declared.group(1), text[declared.end() - 1 :]
    rows = _split(text, delimiter or _delimiter(text, known), path)
    if not rows:
        raise InputError(f"{path} is empty. It needs a row for each sample.")

    start, has_header = _find_start(rows, known)
    if start:
        notes.append(
            f"{path.name}: the table starts on line {rows[start][0]}; above it is a title."
        )
    body = rows[start + has_header :]
    if not body:
        raise InputError(f"{path} has a header and no rows. It needs a row for each sample.")
    if _is_total(body):
        raise InputError(f"Line {body[-1][0]} of {path} is a total, not a sample. Remove it.")
    first = rows[start][1]
    if has_header:
        names = [column_key(cell) for cell in first]
    else:
        names = [f"column_{index + 1}" for index in range(len(first))]
        notes.append(f"{path.name} has no header, so its columns are column_1, column_2 and so on.")
    for line, cells in body:
        if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < _filled(first):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells where the table has {len(names)}. "
                "Quote text that holds the separator, close any open quote, and remove any footer."
            )
    width = len(names)
    table = pd.DataFrame(
        [
            [cell.strip() for cell in cells[:width]] + [""] * (width - len(cells))
            for _, cells in body
        ],
        index=[line for line, _ in body],
        dtype=object,
    )
    # A spreadsheet saves the empty columns around a table.
    used = [i for i in table if table[i].ne("").any() or (has_header and names[i])]
    if not names[used[0]] and used[1:]:
        # pandas and R save their index with no name. One that only counts rows says nothing.
        index = table[used[0]].tolist()
        if any(index == [str(n + i) for i in range(len(index))] for n in (0, 1)):
            del used[0]
        elif not set(names) & set(ID_COLUMNS):
            names[used[0]] = "id"
    names = [names[i] or f"column_{i + 1}" for i in used]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(twice)}. Rename them.")
    return Cells(path, table[used].set_axis(names, axis=1), tuple(notes))


def _delimiter(text: str, known: set[str]) -> str:
    lines = [line for line in text[:100_000].split("\n") if line.strip()][:_SNIFFED]
    # Under a header of one column, commas belong to the text.
    if not lines or any(column_key(line.strip('"')) in known for line in lines[:5]):
        return "\0"
    if all(
        len(cells) > 1 and all(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell) for cell in cells)
        for cells in (line.split(" ") for line in lines)
    ):
        return " "  # as numpy.savetxt writes by default
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or "\0"


def _split(text: str, delimiter: str, path: Path) -> list[Row]:
    """Rows that are not empty. Quotes are syntax where they parse, and text where they stray."""

    def parse(quoting: Literal[0, 3]) -> list[Row]:
        reader = csv.reader(
            io.StringIO(text),
            delimiter=delimiter,
            quoting=quoting,
            strict=True,
            skipinitialspace=True,
        )
        rows, line = [], 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    rows.append((line, cells))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"The row on line {line} of {path} has a stray quote ({error}). Close the quote, "
                'or write it as "" inside quoted text.'
            ) from error
        return rows

    if '"' not in text:
        return parse(csv.QUOTE_NONE)
    literal = parse(csv.QUOTE_NONE)
    widths = {len(cells) for _, cells in literal}
    literal_fits = len(widths) == 1 and widths != {1}
    try:
        quoted = parse(csv.QUOTE_MINIMAL)
    except InputError:
        if literal_fits:
            return literal
        raise
    # Two stray quotes can pair up and swallow the lines between them.
    return literal if literal_fits and len(quoted) < len(literal) else quoted


def _is_total(body: list[Row]) -> bool:
    """Whether the last row is a spreadsheet's sum: that word, and otherwise only numbers."""
    words = [cell.strip() for cell in body[-1][1] if cell.strip() and not _NUMBER.fullmatch(cell)]
    is_sum = len(words) == 1 and re.fullmatch(r"(grand )?(totals?|sum):?", words[0], re.IGNORECASE)
    return (
        bool(is_sum)
        and _filled(body[-1][1]) > 1
        and not any(words[0] in cells for _, cells in body[:-1])
    )


def _filled(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _find_start(rows: list[Row], known: set[str]) -> tuple[int, bool]:
    """Where the table starts below any title, and whether that row is a header."""
    head = [[cell.strip() for cell in cells] for _, cells in rows[:_SNIFFED]]
    usual = Counter(map(_filled, reversed(head))).most_common(1)[0][0]
    for index, cells in enumerate(head):
        if _filled(cells) >= usual and _names_a_column(cells, head[index + 1 :], known):
            return index, True
    start = next(
        index
        for index, cells in enumerate(head)
        if _filled(cells) >= usual or any(_NUMBER.fullmatch(cell) for cell in cells[:1])
    )
    return start, _is_header(head[start], head[start + 1 :])


def _names_a_column(cells: list[str], below: list[list[str]], known: set[str]) -> bool:
    # A class called "image" or "review" recurs in its column; a header does not.
    return all(not cell or _NAME.fullmatch(cell) for cell in cells) and any(
        column_key(cell) in known and not _recurs(index, cell, below)
        for index, cell in enumerate(cells)
    )


def _recurs(index: int, cell: str, below: list[list[str]]) -> bool:
    return any(row[index : index + 1] == [cell] for row in below)


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    named = [cell for cell in cells if cell]
    if named == [str(index) for index in range(len(named))]:
        # pandas numbers the columns of a bare array. Among whole numbers this is only a row.
        return any(not cell.lstrip("-").isdigit() for row in below for cell in row if cell)
    return not any(
        _NUMBER.fullmatch(cell)
        or not _NAME.fullmatch(cell)
        or re.search(r"\.(wav|flac|ogg|mp3|png|jpe?g)$", cell, re.IGNORECASE)
        or _recurs(index, cell, below)
        for index, cell in enumerate(cells)
        if cell
    )
