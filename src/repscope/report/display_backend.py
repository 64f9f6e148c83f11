"""The far side of ``core.seam``: what a result's own methods call."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from repscope.core.results import Result
from repscope.core.text import printable
from repscope.report.page import Report
from repscope.report.view import view_of


def plot(result: Result, kind: str | None, **options: Any) -> Figure:
    return view_of(result).plot(kind, **options)


def save(result: Result, path: Path) -> None:
    Report([result]).save(path)


def findings(result: Result) -> list[str]:
    return view_of(result).findings()


def as_text(result: Result) -> str:
    return "\n".join([str(Report([result])), *(f"Note: {printable(n)}" for n in result.notes)])


def as_html(result: Result) -> str:
    return Report([result])._repr_html_()
