"""Where on the page each point, bar and cell lies, with the values that its plot declared for it.

A plot declares them by ``tips.describe``. An artist for which it declares nothing has no hover.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from repscope.core.errors import InputError
from repscope.core.text import printable
from repscope.report.interactive.svg import inside
from repscope.report.interactive.tips import UNDEFINED, described, rows_of
from repscope.report.plots.drawing import OVER_LAYERS

Target = dict[str, Any]

# The points of a bare line that lie closer than this, in points, cannot be told apart by a pointer.
_FINEST = 1.5


def targets(axes: Axes) -> list[Target]:
    """The hover targets of axes that are laid out, in the form that the page's script reads.

    A layer with no value has no point to hover over, so this shades its column.
    """
    found, shaded, seen = [], [], np.empty(0)
    artists = *axes.lines, *axes.collections, *axes.containers, *axes.images
    for artist in filter(described, artists):
        if isinstance(artist, QuadMesh | AxesImage):
            found.append(_grid(axes, artist))
            continue
        points, boxes = _points(artist)
        places = axes.transData.transform(points)
        if axes.get_gid() == OVER_LAYERS:
            # The first series to reach a layer is the main one. A control's gaps are no news.
            xs = points[:, 0].round()
            if (gaps := ~np.isfinite(points[:, 1]) & ~np.isin(xs, seen)).any():
                shaded.append(_shade(axes, artist, xs, gaps))
            seen = np.append(seen, xs)
            places[:, 1] = places[:, 1].clip(axes.bbox.ymin, axes.bbox.ymax)
        kept = np.isfinite(points).all(1) & inside(places, axes.bbox, 1)
        bare = isinstance(artist, Line2D) and artist.get_marker() in (None, "None", "none", "", " ")
        if bare and len(places) > axes.bbox.width:
            kept[1:] &= np.diff(places // _FINEST, axis=0).any(1)
        if kept.any():
            found.append(_target(axes, artist, places, kept, boxes))
    return found + shaded


def _points(artist: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """In data coordinates. A bar's point is its tip, and it has two opposite corners too."""
    if isinstance(artist, BarContainer):
        boxes = np.reshape([bar.get_bbox().get_points() for bar in artist], (-1, 2, 2))
        points, along = boxes.mean(1), int(artist.orientation != "horizontal")
        points[:, along] = boxes[:, 1, along]
        return points, boxes
    line = artist.lines[0] if isinstance(artist, ErrorbarContainer) else artist
    points = line.get_xydata() if isinstance(line, Line2D) else line.get_offsets()
    return np.ma.filled(points, np.nan), None


def _target(axes: Axes, artist: Any, places: np.ndarray, kept: np.ndarray, boxes: Any) -> Target:
    x, y = (places[kept] * (1, -1)).round(1).T.tolist()
    target = _text(axes, artist, kept) | {"x": x, "y": y}
    if boxes is not None:
        corners = axes.transData.transform(boxes[kept].reshape(-1, 2))
        corners = np.nan_to_num(corners).clip(axes.bbox.min, axes.bbox.max) * (1, -1)
        target["boxes"] = np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4).round(1).tolist()
    return target


def _shade(axes: Axes, artist: Any, xs: np.ndarray, gaps: np.ndarray) -> Target:
    """A band from foot to top, which unlike a marker cannot be taken for a value."""
    (foot, top), placing = axes.get_ylim(), axes.get_xaxis_transform()
    half = max(0.2, min(0.5, len(xs) / 80))
    for x in xs[gaps]:
        band = Rectangle((x - half, 0), 2 * half, 1, transform=placing, fc="#e4e4e4", zorder=0)
        axes.add_artist(band)
        if len(xs) <= 14:
            style: dict[str, Any] = {"ha": "center", "va": "center", "rotation": 90, "size": 7}
            axes.text(x, 0.5, UNDEFINED, transform=placing, color="#555555", **style)
    boxes = np.array([[(x - half, foot), (x + half, top)] for x in xs])
    return _target(axes, artist, placing.transform([(x, 0.5) for x in xs]), gaps, boxes)


def _grid(axes: Axes, artist: Any) -> Target:
    down, across = artist.get_array().shape[:2]
    if isinstance(artist, QuadMesh):
        corners = np.asarray(artist.get_coordinates())
        xs, ys = corners[0, :, 0], corners[:, 0, 1]
    else:
        left, right, bottom, top = artist.get_extent()
        xs = np.linspace(left, right, across + 1)
        ys = np.linspace(*((top, bottom) if artist.origin == "upper" else (bottom, top)), down + 1)
    place = axes.transData.transform
    return _text(axes, artist, np.ones(down * across, bool)) | {
        "xs": place([(x, ys[0]) for x in xs])[:, 0].round(2).tolist(),
        "ys": (-place([(xs[0], y) for y in ys])[:, 1]).round(2).tolist(),
    }


def _text(axes: Axes, artist: Any, kept: np.ndarray) -> Target:
    """What the ``kept`` points say, under the titles of their panel and their series."""
    columns, label = described(artist), str(artist.get_label() or "")
    for name, column in columns.items():
        if np.ndim(column) and len(column) != len(kept):
            raise InputError(
                f"describe was given {len(column):,} values of {name!r} for {len(kept):,} points. "
                "Give one value, or one for each point, bar or cell."
            )
    panel = axes.get_title() or axes.get_title("left")
    titles = [panel * (panel not in columns), label.strip() * (not label.startswith("_"))]
    title = ": ".join(filter(None, titles)).replace("\n", " ")
    return {"title": printable(title), "rows": rows_of(columns, kept)}
