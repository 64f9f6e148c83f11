"""What a result's rows are, in words: ``4,914 tokens of 300 texts``."""

from collections.abc import Mapping
from typing import Any

from repscope.core.errors import counted

_PLURALS = {"patch": "patches", "pair of states": "pairs of states", "part of a sample": "rows"}
_WHOLES = {"token": "text", "frame": "clip"}
_POOLED = {
    "mean": "mean-pooled",
    "max": "max-pooled",
    "first": "first position",
    "last": "last position",
    "flatten": "flattened",
}


def rows_phrase(meta: Mapping[str, Any]) -> str | None:
    """None for a result that is not measured on rows. A comparison may list a value a side."""
    n, kinds = meta.get("n"), _each(meta.get("row_unit"))
    if not isinstance(n, int) or not kinds:
        return None
    known = [kind for kind in kinds if kind != "sample"] or kinds
    kind = known[0] if len(known) == 1 else "row"
    said = f"{n:,} {_PLURALS[kind]}" if kind in _PLURALS else counted(n, kind)
    if isinstance(samples := meta.get("samples"), int) and samples != n:
        said += f" of {counted(samples, _WHOLES.get(kind, 'sample'))}"
    if pooled := [_POOLED[name] for name in _each(meta.get("pooling")) if name in _POOLED]:
        # An array's layers may have no positions, and then nothing was pooled.
        said += f", {' and '.join(pooled)}" + " where a layer has positions" * (kind == "sample")
    return said


def grouping_phrase(meta: Mapping[str, Any]) -> str | None:
    """From a number of groups, or a comparison's ``6 by speaker``."""
    groups = meta.get("groups")
    if isinstance(groups, int):
        return f"in {counted(groups, 'group')}"
    if not isinstance(groups, str):
        return None
    count, _, name = groups.partition(" by ")
    if name == "sample" and "samples" in meta:
        return None
    return f"in {count} groups" + f" by {name}" * (name != "given")


def _each(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(one for one in values if isinstance(one, str)))
