"""The one syntax for choosing layers and columns by name."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from numbers import Integral

from repscope.core.errors import InputError


def matching(pattern: str, names: Iterable[str], *, nested: bool = True) -> list[str]:
    """The name itself if it is there, and otherwise the names that the glob fits, in their order.

    A ``*`` stays within one dotted level, unless nothing fits there. ``**``, or a leading ``*`` as
    in ``*.attention``, always crosses levels.

    Args:
        nested: False for names in which a dot marks no level, as in a table's columns.
    """
    if pattern in (names := list(names)):
        return [pattern]
    fitting = [name for name in names if fnmatchcase(name, pattern)]
    if not nested or "**" in pattern or (pattern.startswith("*") and pattern != "*"):
        return fitting
    return [name for name in fitting if name.count(".") == pattern.count(".")] or fitting


def layer_patterns(layers: str | int | Iterable[str | int] | None) -> list[str] | None:
    """What a user gave as ``layers=``, as a list of names and globs."""
    if layers is None:
        return None
    listed = (
        list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    )
    if not all(isinstance(layer, str | Integral) for layer in listed):
        raise InputError("layers takes a list of names, as in model.named_modules(), or globs.")
    if not listed:
        raise InputError("layers is empty. Name some, or leave it out for the default ones.")
    return [str(layer) for layer in listed]
