"""From a delimited file to named columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import dropwhile
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import clevercsv
import pandas as pd

from repscope.core.errors import InputError, listing, unknown
from repscope.core.globs import matching
from repscope.core.text import column_key
from repscope.data.tables.headers import NUMBER, SNIFFED, Row, filled, find_start
from repscope.data.tables.text import DecodedText, read_text

ID_COLUMNS = ("id", "ids", "sample_id", "utterance_id", "utt_id")
TEXT_COLUMNS = ("text", "sentence", "content", "review", "prompt", "document", "tweet")
FILE_COLUMNS = ("file_name", "filename", "file", "path", "file_path", "filepath", "audio", "image")
_KNOWN = {*ID_COLUMNS, *TEXT_COLUMNS, *FILE_COLUMNS, "label"}


# The csv module's own limit, 128 kB a cell, is less than a long document.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Cells:
    """A table of text, indexed by line number, with its column names in lower case."""

    path: Path
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The columns that these names and globs select, each once."""
        found: dict[str, None] = {}
        for pattern in patterns:
            if not (names := matching(column_key(pattern), self.table, nested=False)):
                raise unknown(f"column, in {self.path.name},", pattern, self.table)
            found |= dict.fromkeys(names)
        return list(found)


def read_cells(source: Any, expected: Collection[str] = ()) -> Cells:
    """Read a CSV or TSV file, or a DataFrame as if it were one.

    ``expected`` names columns that mark a row as the header.
    """
    if isinstance(source, pd.DataFrame):
        content = source.to_csv(index=any(source.index.names), lineterminator="\n")
        return parse_cells(
            DecodedText(Path("the table"), content, ()), [str(name) for name in source], ","
        )
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"This takes a table's path or a DataFrame, not a {type(source).__name__}."
        )
    return parse_cells(read_text(Path(source).expanduser()), expected)


def parse_cells(
    file: DecodedText, expected: Collection[str] = (), delimiter: str | None = None
) -> Cells:
    path, text, notes = file.path, file.content, list(file.notes)
    known = _KNOWN | {column_key(name) for name in expected}
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        delimiter, text = declared.group(1), text[declared.end() - 1 :]
    rows = split_rows(text, delimiter or find_delimiter(text, known), path)
    if not rows:
        raise InputError(f"{path} is empty. It needs a row for each sample.")

    start, has_header, guessed = find_start(rows, known, path)
    if start:
        notes.append(
            f"{path.name}: the table starts on line {rows[start][0]}; above it is a title."
        )
    first = rows[start][1]
    if has_header and guessed:
        notes.append(
            f"{path.name}: line {rows[start][0]} was taken as the header, not as a sample."
        )
    # Files that were joined repeat their header. In one column that could be a sample.
    repeats = has_header and filled(first) > 1
    body = [row for row in rows[start + has_header :] if not (repeats and row[1] == first)]
    if not body:
        raise InputError(f"{path} has a header and no rows. It needs a row for each sample.")
    if _is_total(body):
        raise InputError(f"Line {body[-1][0]} of {path} is a total, not a sample. Remove it.")
    if has_header:
        names = [column_key(cell) for cell in first]
    else:
        names = [f"column_{index + 1}" for index in range(len(first))]
        notes.append(f"{path.name} has no header, so its columns are column_1, column_2 and so on.")
    for line, cells in body:
        if any(cell.strip() for cell in cells[len(names) :]) or len(cells) < filled(first):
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
    if names[used[0]] in ("", "index", "unnamed:_0") and used[1:]:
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


def find_delimiter(text: str, known: set[str]) -> str:
    lines = [line for line in text[:100_000].split("\n") if line.strip()][:SNIFFED]
    # Under a header of one column, commas belong to the text.
    if not lines or any(column_key(line.strip('"')) in known for line in lines[:5]):
        return "\0"
    if all(
        len(cells) > 1 and all(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell) for cell in cells)
        for cells in (line.split(" ") for line in lines)
    ):
        return " "  # as numpy.savetxt writes by default
    pairs = [re.fullmatch(r"-?\d+(?:,(\d+))?", line.strip()) for line in lines[1:]]
    if pairs and all(pairs):
        after = [pair[1] for pair in pairs if pair]
        if "," not in lines[0] or None in after or any(re.match(r"0\d|\d{8}", a) for a in after):
            return "\0"  # one column of decimal commas, not two of whole numbers
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or "\0"


def split_rows(text: str, delimiter: str, path: Path) -> list[Row]:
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
    # Titles come first, and have one cell.
    widths = {len(cells) for _, cells in dropwhile(lambda row: filled(row[1]) == 1, literal)}
    literal_fits = len(widths) == 1 and widths != {1}
    try:
        quoted = parse(csv.QUOTE_MINIMAL)
    except InputError:
        if literal_fits or delimiter == "\0":
            return literal
        raise
    # Two stray quotes can pair up and swallow the lines between them.
    return literal if literal_fits and len(quoted) < len(literal) else quoted


def _is_total(body: list[Row]) -> bool:
    """Whether the last row is a spreadsheet's sum: that word, and otherwise only numbers."""
    words = [cell.strip() for cell in body[-1][1] if cell.strip() and not NUMBER.fullmatch(cell)]
    is_sum = len(words) == 1 and re.fullmatch(r"(grand )?(totals?|sum):?", words[0], re.IGNORECASE)
    return (
        bool(is_sum)
        and filled(body[-1][1]) > 1
        and not any(words[0] in cells for _, cells in body[:-1])
    )
