"""The analyses side by side: a row for each layer, and a column of bars for each track."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from repscope.core.text import printable
from repscope.report import tables
from repscope.report.interactive.tips import packed, rows_of
from repscope.report.names import length, short_names
from repscope.report.view import Track

_LONGEST_NAME = 24

# Tracks over the same layers, or most of them, each with the number of its section.
_Group = list[tuple[int, Track]]


def overviews(tracks: Sequence[Sequence[Track]]) -> list[dict[str, Any]]:
    """From each section's tracks, a table for each set of layers that several sections share."""
    groups: list[_Group] = []
    for number, own in enumerate(tracks, 1):
        for track in own:
            if (group := next((g for g in groups if _fits(track, g)), None)) is None:
                groups.append(group := [])
            group.append((number, track))
    shared = (group for group in groups if len({number for number, _ in group}) > 1)
    return [_overview(group, layers) for group in shared if len(layers := _layers(group)) > 1]


def _fits(track: Track, group: _Group) -> bool:
    own, theirs = set(track.rows.index), set(_layers(group))
    return 2 * len(own & theirs) > min(len(own), len(theirs))


def _layers(group: _Group) -> list[str]:
    """A layer that earlier tracks lack goes after the one that it follows in its own."""
    layers: list[str] = []
    for _, track in group:
        after = 0
        for layer in track.rows.index:
            if layer not in layers:
                layers.insert(after, layer)
            after = layers.index(layer) + 1
    return layers


def _overview(group: _Group, layers: list[str]) -> dict[str, Any]:
    several = len({track.source for _, track in group}) > 1
    columns, tips, whole = [], [], []
    for number, track in group:
        rows, source = track.rows.reindex(layers), track.source if several else None
        title = f"{track.title} ({source})" if source else track.title
        cells = list(map(_cells(track).get, layers))
        columns.append({"section": number, "title": track.title, "source": source, "cells": cells})
        rows = rows.drop(columns="remark", errors="ignore")
        tips.append({"title": printable(title), "rows": rows_of({"layer": rows.index, **rows})})
        whole.append(rows.add_prefix(f"{title}: "))
    return {
        "columns": columns,
        "layers": layers if max(map(length, layers)) <= _LONGEST_NAME else short_names(layers),
        "tips": packed(tips),
        "download": tables.download("overview", pd.concat(whole, axis=1).rename_axis("layer")),
    }


def _cells(track: Track) -> dict[str, dict[str, Any]]:
    """By layer, the text and the lengths to draw, in percent of a full bar."""
    numbers = track.rows.reindex(columns=["value", "low", "high", "chance"]).astype(float)
    finite = numbers.to_numpy()[np.isfinite(numbers.to_numpy())]
    top = max(track.top or 0, finite.max(initial=0)) or 1
    cells = (100 * numbers / top).clip(0, 100).round(1).replace(np.nan, None)
    rest = track.rows.reindex(columns=["lower_bound", "remark"])
    texts = list(map(_brief, numbers.value, rest.lower_bound.eq(True)))
    return cells.assign(text=texts, remark=rest.remark.astype(object).fillna("")).to_dict("index")


def _brief(value: float, lower_bound: bool) -> str:
    sign = "≥ " if lower_bound and not np.isnan(value) else ""
    if abs(value) < 1:
        return f"{sign}{value:z.3f}"
    return sign + (f"{value:#.4g}" if abs(value) < 999 else tables.number(value))
