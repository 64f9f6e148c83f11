"""How one kind of result is shown. Each file in ``views/`` registers a subclass."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from repscope.core.errors import check_choice
from repscope.core.plugins import import_all
from repscope.core.results import Result
from repscope.report.drawing import house_style
from repscope.report.ordering import by_depth
from repscope.report.rows import grouping_phrase, rows_phrase

R = TypeVar("R", bound=Result)
V = TypeVar("V", bound="type[View[Any]]")


@dataclass(frozen=True)
class Track:
    """One number for each layer: a column of the page's overview.

    Attributes:
        rows: By layer, ``value`` and whatever else its hover should show. ``low``, ``high``,
            ``chance`` and ``lower_bound`` are drawn too, and a ``remark`` is written under the bar.
        subject: The model or store that the layers belong to.
        top: The value of a full bar. By default, the largest there is.
    """

    title: str
    rows: pd.DataFrame
    subject: str | None
    top: float | None = None


class View(Generic[R]):
    """A result as people see it.

    Attributes:
        title: What the result is, for its heading.
        plots: Functions from the result and options to a figure, by kind. The first is the default.
        unfolded: How many of its tables the page starts with open.
    """

    title: ClassVar[str]
    unfolded: ClassVar[int] = 1
    plots: ClassVar[Mapping[str, Callable[..., Figure]]]

    def __init__(self, result: R) -> None:
        self.result = by_depth(result)

    @property
    def subject(self) -> str | None:
        name = self.result.meta.get("source") or self.result.meta.get("model")
        return name if isinstance(name, str) else None

    @property
    def heading(self) -> str:
        return f"{self.title} of {self.subject}" if self.subject else self.title

    @property
    def rows(self) -> str | None:
        """What was measured, and how it was grouped: ``300 texts, mean-pooled, in 6 groups``."""
        rows = rows_phrase(self.result.meta)
        return rows and ", ".join(filter(None, [rows, grouping_phrase(self.result.meta)]))

    def findings(self) -> list[str]:
        """What the numbers say, in plain sentences."""
        return []

    def caveats(self) -> dict[str, str]:
        """For each number, what it is and what it does not show."""
        return {}

    def tables(self) -> dict[str, pd.DataFrame]:
        """What the terminal and the page print, by caption."""
        return {self.heading: self.result.table}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        """The page's figures, each after its caption."""
        yield self.title, self.plot()

    def tracks(self) -> list[Track]:
        """What this result adds to the overview of the layers."""
        return []

    def plot(self, kind: str | None = None, **options: Any) -> Figure:
        """With no ``kind``, the first plot that takes these options."""
        takes = {name: list(signature(draw).parameters)[1:] for name, draw in self.plots.items()}
        fitting = (name for name in takes if set(options) <= set(takes[name]))
        kind = kind or next(fitting, next(iter(takes)))
        check_choice("plot", kind, self.plots)
        for option in options:
            check_choice(f"option of the {kind} plot called", option, takes[kind])
        with house_style():
            return self.plots[kind](self.result, **options)


_VIEWS: dict[type, type[View[Any]]] = {}


def shows(result_type: type[Result]) -> Callable[[V], V]:
    def register(view: V) -> V:
        _VIEWS[result_type] = view
        return view

    return register


def view_of(result: Result) -> View[Any]:
    import_all("repscope.report.views")
    return next(_VIEWS[kind] for kind in type(result).__mro__ if kind in _VIEWS)(result)
