"""The analyses side by side: a row for each layer, and a column of bars for each track."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repscope.core.text import printable
from repscope.report import tables
from repscope.report.interactive.tips import packed, rows_of
from repscope.report.names import length, short_names
from repscope.report.view import Track

_LONGEST_NAME = 24


@dataclass
class _Group:
    """Tracks over the same layers, or most of them, each with the number of its section."""

    layers: list[str]
    members: list[tuple[int, Track]] = field(default_factory=list)

    def fits(self, layers: Sequence[str]) -> bool:
        return 2 * len(set(layers) & set(self.layers)) > min(len(layers), len(self.layers))

    def add(self, number: int, track: Track) -> None:
        after = 0
        for layer in track.rows.index:
            if layer not in self.layers:
                self.layers.insert(after, layer)
            after = self.layers.index(layer) + 1
        self.members.append((number, track))


def overviews(tracks: Sequence[Sequence[Track]]) -> list[dict[str, Any]]:
    """From each section's tracks, a table for each set of layers that several sections share."""
    groups: list[_Group] = []
    for number, own in enumerate(tracks, 1):
        for track in own:
            layers = list(track.rows.index)
            if (group := next((g for g in groups if g.fits(layers)), None)) is None:
                groups.append(group := _Group([]))
            group.add(number, track)
    return [
        _overview(group)
        for group in groups
        if len(group.layers) > 1 and len({number for number, _ in group.members}) > 1
    ]


def _overview(group: _Group) -> dict[str, Any]:
    several = len({track.source for _, track in group.members}) > 1
    short = max(map(length, group.layers)) <= _LONGEST_NAME
    columns, tips, whole = [], [], []
    for number, track in group.members:
        rows, source = track.rows.reindex(group.layers), track.source if several else None
        title = f"{track.title} ({source})" if source else track.title
        measured = rows.index.isin(track.rows.index)
        cells = [
            cell if there else None
            for cell, there in zip(_cells(track, rows), measured, strict=True)
        ]
        columns.append({"section": number, "title": track.title, "source": source, "cells": cells})
        rows = rows.drop(columns="remark", errors="ignore")
        tips.append({"title": printable(title), "rows": rows_of({"layer": rows.index, **rows})})
        whole.append(rows.add_prefix(f"{title}: "))
    return {
        "columns": columns,
        "layers": group.layers if short else short_names(group.layers),
        "tips": packed(tips),
        "download": tables.download("overview", pd.concat(whole, axis=1).rename_axis("layer")),
    }


def _cells(track: Track, rows: pd.DataFrame) -> list[dict[str, Any]]:
    numbers = rows.reindex(columns=["value", "low", "high", "chance"]).astype(float)
    finite = numbers.to_numpy()[np.isfinite(numbers.to_numpy())]
    top = max(track.top or 0, finite.max(initial=0)) or 1
    percents = (100 * numbers / top).clip(0, 100).round(1).astype(object)
    bounds = rows.get("lower_bound", pd.Series(False, rows.index)).eq(True)
    remarks = rows.get("remark", pd.Series("", rows.index)).fillna("")
    return [
        {key: None if pd.isna(share) else share for key, share in shares.items()}
        | {"text": "n/a" if np.isnan(value) else "≥ " * bound + _brief(value), "remark": remark}
        for shares, value, bound, remark in zip(
            percents.to_dict("records"), numbers.value, bounds, remarks, strict=True
        )
    ]


def _brief(value: float) -> str:
    if abs(value) < 1:
        return f"{value:z.3f}"
    return f"{value:#.4g}" if abs(value) < 999 else tables.number(value)
