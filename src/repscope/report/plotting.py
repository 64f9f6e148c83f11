"""A view's plots, drawn for a caller, a file or the page. Only this way leads to matplotlib."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

from matplotlib.figure import Figure

from repscope.core.errors import InputError, check_choice
from repscope.core.files import STAMP
from repscope.report.interactive.embedding import embed
from repscope.report.interactive.theme import Stylesheet
from repscope.report.plots.drawing import house_style, render
from repscope.report.view import View


def plot(view: View, kind: str | None, options: Mapping[str, Any]) -> Figure:
    """With no ``kind``, the first plot that takes these options."""
    if not (plots := view.plots()):
        raise InputError(f"{view.title} has no plot. Give it one with repscope.extend.view.")
    if kind not in plots and "heatmap" in plots and kind in getattr(view.result, "measures", ()):
        kind, options = "heatmap", {"measure": kind, **options}  # as in comparison.plot("cka")
    takes = {name: _options(draw, options) for name, draw in plots.items()}
    fitting = (name for name in takes if set(options) <= set(takes[name]))
    kind = kind or next(fitting, next(iter(takes)))
    check_choice("plot", kind, plots)
    for option in options:
        check_choice(f"option of the {kind} plot called", option, takes[kind])
    with house_style():
        figure = plots[kind](view.result, **options)
    if not isinstance(figure, Figure):
        raise InputError(f"The {kind} plot returned {figure!r}. Return its matplotlib Figure.")
    return figure


def _options(draw: Callable[..., Figure], given: Mapping[str, Any]) -> list[str]:
    """The names that a plot takes after the result. With ``**options``, it takes those given."""
    _, *others = signature(draw).parameters.values()
    return list(given) if any(p.kind is p.VAR_KEYWORD for p in others) else [p.name for p in others]


def for_file(view: View, extension: str) -> bytes:
    stamp = {"Software" if extension == "png" else "Creator": STAMP}
    return render(plot(view, None, {}), extension, metadata=stamp)


def for_page(views: Sequence[View]) -> tuple[list[list[dict[str, Any]]], str]:
    """Each view's figures as inline SVG, and the stylesheet that they share."""
    sheet = Stylesheet()
    return [_embedded(view, sheet) for view in views], str(sheet)


def _embedded(view: View, sheet: Stylesheet) -> list[dict[str, Any]]:
    plots = view.plots()
    each = ((view.title + f": {kind}" * (len(plots) > 1), plot(view, kind, {})) for kind in plots)
    with house_style():
        figures = view.part("figures", each)
        return [{"caption": text, "fragments": embed(figure, sheet)} for text, figure in figures]
