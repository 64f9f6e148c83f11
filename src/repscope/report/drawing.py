"""The look that all plots share. Nothing here touches pyplot or leaves a setting changed."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullFormatter

from repscope.core.text import printable
from repscope.report.phrases import short_name

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
GREY = "#777777"

_STYLE: Any = {
    # A layer named $x$ is text, not mathematics.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "lines.markersize": 4,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "repscope",
}


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=110)


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):
        yield


def render(figure: Figure, extension: str, **options: Any) -> bytes:
    content = io.BytesIO()
    with house_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(content, format=extension, bbox_inches="tight", **options)
    return content.getvalue()


def panels(
    count: int, across: int = 3, size: tuple[float, float] = (3.2, 2.6)
) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Plot(figsize=(size[0] * across, size[1] * down))
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def label(text: object, most: int = 28) -> str:
    """A user's text, short enough for a tick or a legend."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def model_label(name: str, width: int = 52) -> str:
    return textwrap.fill(label(name, 3 * width), width)


def short_names(layers: Sequence[str]) -> list[str]:
    """Names that fit a tick and still differ: long ones lose the parts that they all share."""
    names = [short_name(layer) for layer in layers]
    if len(names) > 1 and max(map(len, names)) > 18:
        parts = [name.split(".") for name in names]
        for end in (0, -1):
            while min(map(len, parts)) > 1 and len({part[end] for part in parts}) == 1:
                for part in parts:
                    del part[end]
        names = [".".join(part) for part in parts]
    return [label(name) for name in names]


def layer_ticks(axes: Axes, layers: Sequence[str], side: str = "x", most: int = 14) -> None:
    """Name the layers along an axis, thinned out where there are many."""
    names = short_names(layers)
    places = list(range(0, len(names), math.ceil(len(names) / most)))
    slanted = side == "x" and max(map(len, names)) > 3
    style: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axis = axes.xaxis if side == "x" else axes.yaxis
    axis.set_ticks(places, [names[place] for place in places], **style)


def layer_axis(axes: Axes, layers: Sequence[str]) -> None:
    """Set up the x axis of a curve over layers."""
    layer_ticks(axes, layers)
    axes.set_xlim(-0.4, len(layers) - 0.6)
    axes.set_xlabel("layer")
    axes.grid(axis="y", color="#e6e6e6", linewidth=0.6)


def log_scale(axes: Axes, side: str = "y") -> None:
    """A logarithmic axis whose labels need no mathematics."""
    (axes.set_xscale if side == "x" else axes.set_yscale)("log")
    axis = axes.xaxis if side == "x" else axes.yaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_grid(
    axes: Axes, grid: pd.DataFrame, limits: tuple[float, float], title: str, reverse: bool = False
) -> None:
    """A heatmap with its colour bar, its values where they fit, and undefined cells in grey."""
    values = grid.to_numpy(dtype=float)
    colours = matplotlib.colormaps["magma_r" if reverse else "magma"].with_extremes(bad="#d9d9d9")
    image = axes.pcolormesh(
        np.arange(values.shape[1] + 1) - 0.5,
        np.arange(values.shape[0] + 1) - 0.5,
        np.ma.masked_invalid(values),
        cmap=colours,
        vmin=limits[0],
        vmax=limits[1],
        edgecolors="face",
        linewidth=0.2,
    )
    axes.set_box_aspect(np.clip(values.shape[0] / values.shape[1], 0.25, 4))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    below = bool((values < limits[0] - 0.005).any())
    bar = axes.figure.colorbar(
        image,
        cax=axes.inset_axes((1.04, 0, 0.04, 1)),
        label=title,
        extend="min" if below else "neither",
    )
    bar.ax.spines[:].set_visible(False)
    if max(values.shape) > 14:
        return
    for (row, column), value in np.ndenumerate(values):
        red, green, blue, _ = colours(image.norm(value))
        dark = 0.3 * red + 0.6 * green + 0.1 * blue < 0.55
        axes.text(
            column,
            row,
            _cell(value, limits[1]),
            ha="center",
            va="center",
            color="white" if dark else "black",
            fontsize=8.5 if max(values.shape) < 10 else 6.5,
        )


def _cell(value: float, top: float) -> str:
    if math.isnan(value):
        return "n/a"
    if not 0.1 <= top <= 10:
        return f"{value:.2g}"
    return re.sub(r"\b0\.", ".", f"{value:z.2f}").replace("-", "−")
