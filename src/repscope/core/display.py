"""The one upward call: how a result reaches the code that draws and saves it.

The package root names the presenter. It is imported on first use, so measuring never waits for
matplotlib.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure


class DisplayBackend(Protocol):
    def plot(self, result: Any, kind: str | None, **options: Any) -> Figure: ...
    def save(self, result: Any, path: Path) -> None: ...
    def findings(self, result: Any) -> list[str]: ...
    def as_text(self, result: Any) -> str: ...
    def as_html(self, result: Any) -> str: ...


_module = ""


def connect(module: str) -> None:
    global _module
    _module = module


def backend() -> DisplayBackend:
    return cast(DisplayBackend, import_module(_module))
