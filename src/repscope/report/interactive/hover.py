"""The numbers behind each point, bar and cell of a plot, read from its artists.

Any plot gets its values, the names on its axes, its intervals and its labelled reference lines.
``drawing.describe`` replaces that reading for an artist whose view knows better.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import (
    FillBetweenPolyCollection,
    LineCollection,
    PathCollection,
    QuadMesh,
)
from matplotlib.colors import to_rgb
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, StepPatch
from matplotlib.ticker import FixedLocator

from repscope.core.text import printable
from repscope.report import drawing
from repscope.report.interactive.svg import inside
from repscope.report.interactive.tips import UNDEFINED, exact, rows_of, span

Layer = dict[str, Any]

# The points of a bare line that lie closer than this, in points, cannot be told apart by a pointer.
_FINEST = 1.5


@dataclass
class _PlottedPoints:
    """Points in data coordinates. ``boxes`` are the bars that they are the ends of."""

    artist: Any
    points: np.ndarray
    label: str
    colour: Any = None
    marked: bool = True
    boxes: np.ndarray | None = None
    sideways: bool = False
    given: Mapping[str, Any] | None = None

    @property
    def told(self) -> Mapping[str, Any] | None:
        return drawing.described(self.artist)


@dataclass
class _Interval:
    """A stroke or a slice of a band, along one axis, at ``place`` on the other."""

    along: int
    place: float
    low: float
    high: float
    colour: Any
    label: str


def read(axes: Axes, notes: Mapping[str, str]) -> list[Layer]:
    """The hover targets of axes that are laid out. ``notes`` are by layer.

    A layer with no value has no point to hover over, so this shades its column.
    """
    targets = [_grid(axes, artist) for artist in _grids(axes)]
    # Series that are described or labelled come first, and have first claim to an interval.
    series = sorted(_series(axes), key=lambda one: (one.told is None, not one.label))
    intervals, blanks = list(_intervals(axes)), []
    drawn = np.concatenate([np.empty((0, 2)), *(one.points for one in series)])
    valued, shaded = drawn[np.isfinite(drawn[:, 1]), 0].round(), np.empty(0)
    for index, one in enumerate(series):
        columns = _columns(axes, one, intervals, notes) if one.told is None else one.told
        intervals = [found for found in intervals if not _claims(one, found)]
        places = axes.transData.transform(one.points)
        if drawing.layers_along(axes.xaxis):
            xs, missing = one.points[:, 0].round(), ~np.isfinite(one.points[:, 1])
            # A series read from its artist may skip the layers that another one draws.
            gaps = missing & ~np.isin(xs, shaded) & (bool(one.told) | ~np.isin(xs, valued))
            if gaps.any():
                shaded = np.append(shaded, xs[gaps])
                blanks.append(_shade(axes, one, gaps, columns))
            places[:, 1] = places[:, 1].clip(axes.bbox.ymin, axes.bbox.ymax)
        kept = np.isfinite(one.points).all(1) & inside(places, axes.bbox, 1)
        if one.told is None and not one.label:
            kept &= ~_repeats(one, series[:index])
        if not one.marked and len(places) > axes.bbox.width:
            kept[1:] &= np.diff(places // _FINEST, axis=0).any(1)
        if kept.any():
            targets.append(_target(axes, one, places[kept], kept, columns))
    return targets + blanks


def _claims(one: _PlottedPoints, interval: _Interval) -> bool:
    places = one.points[:, 1 - interval.along]
    return one.colour == interval.colour and bool((places == interval.place).any())


def _repeats(one: _PlottedPoints, earlier: list[_PlottedPoints]) -> np.ndarray:
    """Where a line only joins the points of a series that has more to say of them."""
    taken = {tuple(spot) for other in earlier if other.told or other.label for spot in other.points}
    return np.array([tuple(spot) in taken for spot in one.points], bool)


def _target(
    axes: Axes,
    one: _PlottedPoints,
    places: np.ndarray,
    kept: np.ndarray,
    columns: Mapping[str, Any],
) -> Layer:
    title = [_title(axes) if _title(axes) not in columns else "", one.label]
    target = {
        "title": printable(": ".join(filter(None, title)).replace("\n", " ")),
        "rows": rows_of(columns, kept),
        "x": places[:, 0].round(1).tolist(),
        "y": (-places[:, 1]).round(1).tolist(),
    }
    if one.boxes is not None:
        corners = axes.transData.transform(one.boxes[kept].reshape(-1, 2))
        corners = np.nan_to_num(corners).clip(axes.bbox.min, axes.bbox.max) * (1, -1)
        target["boxes"] = np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4).round(1).tolist()
    return target


def _shade(axes: Axes, one: _PlottedPoints, gaps: np.ndarray, columns: Mapping[str, Any]) -> Layer:
    """A band from foot to top, which unlike a marker cannot be taken for a value."""
    xs, (foot, top), placing = one.points[:, 0].round(), axes.get_ylim(), axes.get_xaxis_transform()
    half = max(0.2, min(0.5, len(xs) / 80))
    for x in xs[gaps]:
        band = Rectangle((x - half, 0), 2 * half, 1, transform=placing, fc="#e4e4e4", zorder=0)
        axes.add_artist(band)
        if len(xs) <= 14:
            style: dict[str, Any] = {"ha": "center", "va": "center", "rotation": 90, "size": 7}
            axes.text(x, 0.5, UNDEFINED, transform=placing, color="#555555", **style)
    boxes = np.array([[(x - half, foot), (x + half, top)] for x in xs])
    places = placing.transform([(x, 0.5) for x in xs[gaps]])
    return _target(axes, replace(one, boxes=boxes), places, gaps, columns)


def _series(axes: Axes) -> Iterator[_PlottedPoints]:
    bars = [found for found in axes.containers if isinstance(found, BarContainer) and len(found)]
    errors = [found for found in axes.containers if isinstance(found, ErrorbarContainer)]
    owners = {found.lines[0]: found for found in errors}
    caps = {cap for found in errors for cap in found.lines[1]}
    for line in axes.lines:
        told = drawing.described(line)
        data = line.get_transform() == axes.transData and line.get_visible()
        if data and line not in caps and told != {} and (told or not _is_stroke(line)):
            label, points = _label(owners.get(line, line)), np.asarray(line.get_xydata())
            yield _PlottedPoints(line, points, label, to_rgb(line.get_color()), _is_marked(line))
    for dots in axes.collections:
        if isinstance(dots, PathCollection) and dots.get_offset_transform() == axes.transData:
            points, values = np.ma.filled(dots.get_offsets(), np.nan), dots.get_array()
            given = (
                {} if values is None else {_scale_name(dots): np.ma.filled(values * 1.0, np.nan)}
            )
            yield _PlottedPoints(dots, points, _label(dots), given=given)
    for group in bars:
        yield _bars(axes, group, bars)
    for patch in axes.patches:
        if isinstance(patch, StepPatch):
            heights, edges, _ = patch.get_data()
            bins = {_name(axes, 0): list(map(span, edges[:-1], edges[1:]))}
            points = np.column_stack([(edges[:-1] + edges[1:]) / 2, heights])
            yield _PlottedPoints(patch, points, _label(patch), given=bins)


def _boxes(group: BarContainer) -> np.ndarray:
    """Each bar's first and opposite corner."""
    starts = np.array([bar.get_xy() for bar in group], float)
    return np.stack([starts, starts + [(bar.get_width(), bar.get_height()) for bar in group]], 1)


def _bars(axes: Axes, group: BarContainer, groups: list[BarContainer]) -> _PlottedPoints:
    boxes, along = _boxes(group), int(group.orientation != "horizontal")
    (bases, tips), (starts, ends) = boxes[:, :, along].T, boxes[:, :, 1 - along].T
    points = boxes.mean(1)
    points[:, along] = tips
    # A stacked bar's value is its length. One that rests on nothing shows a range.
    others = [_boxes(other)[:, 1, along] for other in groups if other is not group]
    floating = ~np.isclose(np.nan_to_num(bases)[:, None], np.concatenate([[0], *others])).any(1)
    ranges = [span(*pair) or UNDEFINED for pair in zip(bases, tips, strict=True)]
    given: dict[str, Any] = {_name(axes, along): ranges if floating.any() else tips - bases}
    histogram = len(boxes) > 1 and np.allclose(starts[1:], ends[:-1])
    if (names := _names(axes, 1 - along, points[:, 1 - along], near=not histogram)) is not None:
        given[_name(axes, 1 - along)] = names
    elif histogram:
        given[_name(axes, 1 - along)] = list(map(span, starts, ends))
    return _PlottedPoints(
        group, points, _label(group), boxes=boxes, sideways=not along, given=given
    )


def _intervals(axes: Axes) -> Iterator[_Interval]:
    for line in axes.lines:
        if _is_stroke(line) and line.get_transform() == axes.transData:
            for found in _straight(np.asarray(line.get_xydata()), line.get_color(), _label(line)):
                # An interval with no upper end is drawn up to the edge.
                edge = (axes.get_xlim, axes.get_ylim)[found.along]()[1]
                yield replace(found, high=np.inf) if found.high == edge else found
    for drawn in axes.collections:
        if isinstance(drawn, LineCollection):
            for ends, colour in zip(drawn.get_segments(), cycle(drawn.get_edgecolor())):
                yield from _straight(ends, colour, _label(drawn))
        elif isinstance(drawn, FillBetweenPolyCollection):
            yield from _band(drawn)


def _straight(ends: np.ndarray, colour: Any, label: str) -> Iterator[_Interval]:
    for along in (0, 1) if len(ends) == 2 else ():
        if ends[0, 1 - along] == ends[1, 1 - along] and ends[0, along] != ends[1, along]:
            low, high = sorted(ends[:, along])
            yield _Interval(along, ends[0, 1 - along], low, high, to_rgb(colour), label)


def _band(band: Any) -> Iterator[_Interval]:
    along = int(band.t_direction == "x")
    slices: dict[float, list[float]] = {}
    for path in band.get_paths():
        for corner in path.vertices.tolist():
            slices.setdefault(corner[1 - along], []).append(corner[along])
    for colour in band.get_facecolor()[:1]:
        for place, ends in slices.items():
            yield _Interval(along, place, min(ends), max(ends), to_rgb(colour), _label(band))


def _columns(
    axes: Axes, one: _PlottedPoints, intervals: list[_Interval], notes: Mapping[str, str]
) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for side in (1, 0) if one.sideways or not _name(axes, 1) else (0, 1):
        if len((axes.xaxis, axes.yaxis)[side].get_majorticklocs()):
            names = _names(axes, side, one.points[:, side])
            columns[_name(axes, side)] = one.points[:, side] if names is None else names
    columns |= one.given or {}
    by_place: dict[tuple[int, float], list[_Interval]] = {}
    for interval in intervals:
        by_place.setdefault((interval.along, round(interval.place, 9)), []).append(interval)
    # An interval across a stack of bars belongs to the first.
    stacked = one.boxes is not None and one.boxes[:, 0, int(not one.sideways)].any()
    for along in sorted({along for along, _ in by_place if not stacked}, reverse=True):
        spots = ((along, round(point[1 - along], 9)) for point in one.points.tolist())
        found = [_own_interval(one, by_place.get(spot, [])) for spot in spots]
        if first := next(filter(None, found), None):
            name = first.label or "interval"
            name += f" of {_name(axes, along)}" * (name in columns)
            columns[name] = [span(own.low, own.high) if own else "" for own in found]
    for line in axes.lines:
        for side, level in enumerate((axes.get_xaxis_transform(), axes.get_yaxis_transform())):
            if line.get_transform() == level and _label(line):
                columns.setdefault(_label(line), np.asarray(line.get_xydata())[0, side])
    for side, axis in enumerate((axes.xaxis, axes.yaxis)):
        if drawing.layers_along(axis):
            layers = _names(axes, side, one.points[:, side]) or []
            columns["note"] = [notes.get(layer, "") for layer in layers]
    return columns


def _own_interval(one: _PlottedPoints, here: list[_Interval]) -> _Interval | None:
    """The interval drawn in the line's colour or, for a bar or a dot, the only one there."""
    own = [found for found in here if one.colour in (None, found.colour)]
    return own[0] if len(own) == 1 else None


def _grids(axes: Axes) -> list[Any]:
    meshes = [mesh for mesh in axes.collections if isinstance(mesh, QuadMesh)]
    return [grid for grid in (*meshes, *axes.images) if getattr(grid.get_array(), "ndim", 0) == 2]


def _grid(axes: Axes, artist: Any) -> Layer:
    values = np.ma.filled(artist.get_array().astype(float), np.nan)
    down, across = values.shape
    if isinstance(artist, QuadMesh):
        corners = np.asarray(artist.get_coordinates())
        xs, ys = corners[0, :, 0], corners[:, 0, 1]
    else:
        left, right, bottom, top = artist.get_extent()
        xs = np.linspace(left, right, across + 1)
        ys = np.linspace(*((top, bottom) if artist.origin == "upper" else (bottom, top)), down + 1)
    if (columns := drawing.described(artist)) is None:
        middles = [(edges[:-1] + edges[1:]) / 2 for edges in (xs, ys)]
        x, y = (_names(axes, side, at) or list(map(exact, at)) for side, at in enumerate(middles))
        columns = {
            axes.get_ylabel() or "row": np.repeat(y, across),
            _name(axes, 0, "column"): np.tile(x, down),
            _scale_name(artist): values.ravel(),
        }
    place = axes.transData.transform
    return {
        "title": printable(_title(axes)),
        "rows": rows_of(columns),
        "xs": place([(x, ys[0]) for x in xs])[:, 0].round(2).tolist(),
        "ys": (-place([(xs[0], y) for y in ys])[:, 1]).round(2).tolist(),
    }


def _names(axes: Axes, side: int, values: np.ndarray, near: bool = False) -> list[str] | None:
    """What the axis calls these places, if it has names. A series may stand a little aside."""
    axis = (axes.xaxis, axes.yaxis)[side]
    if layers := drawing.layers_along(axis):
        ticks, names, near = np.arange(len(layers)), layers, True
    elif isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator):
        ticks = np.asarray(axis.get_majorticklocs())
        names = axis.get_major_formatter().format_ticks(list(ticks))
        counting = (np.diff(ticks) == 1).all()
        near = near or (counting and names != [f"{tick:g}" for tick in ticks])
    else:
        return None
    if not len(ticks):
        return None
    distances = np.abs(values[:, None] - ticks)
    if not (distances.min(1) <= (0.5 if near else 0)).all():
        return None
    return [names[nearest].replace("\n", " ") for nearest in distances.argmin(1)]


def _name(axes: Axes, side: int, otherwise: str = "") -> str:
    """A name for the axis, which is never the other one's. Ticks that are words need none."""
    x, y = (text.replace("\n", " ") for text in (axes.get_xlabel(), axes.get_ylabel()))
    if not y and not isinstance(axes.yaxis.get_major_locator(), FixedLocator | StrCategoryLocator):
        y = _title(axes) or "y"
    return y if side else f"{x} (across)" if x and x == y else x or otherwise or "x"


def _title(axes: Axes) -> str:
    return axes.get_title() or axes.get_title("left")


def _scale_name(artist: Any) -> str:
    bar = artist.colorbar
    return (bar and (bar.ax.get_ylabel() or bar.ax.get_xlabel())) or "value"


def _label(artist: Any) -> str:
    label = str(artist.get_label() or "")
    return "" if label.startswith("_") else label.strip()


def _is_marked(line: Line2D) -> bool:
    return line.get_marker() not in (None, "None", "none", "", " ")


def _is_stroke(line: Line2D) -> bool:
    """A bare straight piece is a guide or an interval, and its ends are not data."""
    return len(np.asarray(line.get_xydata())) == 2 and not _is_marked(line)
