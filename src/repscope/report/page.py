"""Several results as one page, or as one file of another kind."""

import base64
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from repscope.core.errors import InputError
from repscope.core.files import check_output, write_atomically
from repscope.core.results import Result
from repscope.core.text import printable
from repscope.report import tables
from repscope.report.drawing import render
from repscope.report.view import View, view_of

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("repscope.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["printable"] = printable


class Report:
    """One self-contained page for several results, with all their findings at the top.

    A format that holds one table or one figure (.csv, .png, .svg, .pdf) gets the first result's.
    """

    def __init__(self, results: Iterable[Result], title: str | None = None) -> None:
        self.results = list(results)
        if not self.results or not all(isinstance(result, Result) for result in self.results):
            raise InputError("A report takes a list of results, such as [rs.geometry(acts)].")
        self._views = [view_of(result) for result in self.results]
        self.title = title or self._views[0].heading

    @property
    def findings(self) -> list[str]:
        return [finding for view in self._views for finding in view.findings()]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for result in self.results for note in result.notes))

    def html(self) -> str:
        return TEMPLATES.get_template("page.html").render(
            title=self.title,
            findings=self.findings,
            notes=self.notes,
            sections=[section(view, figures=True) for view in self._views],
        )

    def save(self, path: str | PathLike[str]) -> Path:
        path = Path(path).expanduser()
        check_output(path, [source for result in self.results for source in result.sources])
        records = [tables.as_record(result) for result in self.results]
        writers = {
            "html": self.html,
            "csv": lambda: tables.as_csv(self.results[0].table),
            "json": lambda: tables.as_json(
                records[0] | ({"more": records[1:]} if records[1:] else {})
            ),
        }
        extension = path.suffix.lower()[1:]
        if extension in writers:
            write_atomically(path, writers[extension]().encode())
        else:
            write_atomically(path, render(self._views[0].plot(), extension))
        return path

    def __str__(self) -> str:
        return "\n\n".join(tables.as_text(view.tables()) for view in self._views)


def section(view: View[Any], figures: bool) -> dict[str, Any]:
    """What the templates need to show one result."""
    shown = []
    for caption, table in view.tables().items():
        cells, footnotes = tables.for_people(table)
        shown.append(
            {
                "caption": caption,
                "indexed": tables.has_index(table),
                "corner": " / ".join(
                    str(n) for n in (*cells.index.names, *cells.columns.names) if n
                ),
                "columns": list(cells.columns),
                "rows": [(_spelt(name), row) for name, *row in cells.itertuples()],
                "footnotes": footnotes,
            }
        )
    return {
        "heading": view.heading,
        "figures": [
            {"caption": caption, "svg": base64.b64encode(render(figure, "svg", dpi=150)).decode()}
            for caption, figure in (view.figures() if figures else ())
        ],
        "tables": shown,
        "caveats": view.caveats(),
        "made": {
            key.replace("_", " "): _spelt(value)
            for key, value in view.result.meta.items()
            if value is not None and value != {}
        },
    }


def _spelt(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{_spelt(key)}: {_spelt(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        nested = any(isinstance(item, list | tuple | Mapping) for item in value)
        return (" | " if nested else ", ").join(map(_spelt, value))
    return tables.number(value)
