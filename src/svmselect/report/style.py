"""The figures' shared colours, axes and labels. Users' names are never parsed as mathematics."""

import io
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
lazy from matplotlib import pyplot, rc_context
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure

from svmselect.metrics.base import Metric

# Okabe and Ito's palette for colour-blind readers, with the yellow darkened for a white background.
BLUE = "#0072B2"
ORANGE = "#E69F00"
RED = "#D55E00"
GREY = "#999999"
BLACK = "#222222"
SERIES_COLOURS = (BLUE, ORANGE, "#009E73", RED, "#CC79A7", "#56B4E9", BLACK, "#B3A400")
MARKERS = "os^DvPX*"
MAX_LABEL_LENGTH = 30
MAX_PLOTTED_FEATURES = 30
MAX_VECTOR_POINTS = 400  # A scatter plot of more points is rasterised.
ROW_HEIGHT_INCHES = 0.16
_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # Text stays text, so the viewer's fonts supply any script.
    "svg.hashsalt": "svmselect",
    "font.size": 9,
    "text.usetex": False,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}


def render_svg(plot: Callable[[Any], Any], width_inches: float, height_inches: float) -> bytes:
    """Call `plot` on the axes of a new figure, and return reproducible SVG."""
    buffer = io.BytesIO()
    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = FigureCanvasSVG(Figure((width_inches, height_inches), dpi=150, layout="constrained"))
        plot(canvas.figure.subplots())
        # `savefig` would render the whole figure twice.
        canvas.print_svg(buffer, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return re.sub(rb"<!DOCTYPE[^>]*>", b"", buffer.getvalue(), count=1)


def prepare_axes(ax: Any) -> Any:
    """Return `ax`, or new axes if it is None, without the top and right spines."""
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def split_axes(ax: Any, row_count: int, column_count: int, **grid_options: Any) -> list[Any]:
    """Replace `ax` by a grid of axes."""
    grid = ax.get_subplotspec().subgridspec(row_count, column_count, **grid_options)
    ax.remove()
    return list(map(prepare_axes, grid.subplots(squeeze=False).flat))


def truncate_label(name: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    printable = "".join(character if character.isprintable() else " " for character in str(name))
    text = " ".join(printable.split())
    return text if len(text) <= max_length else f"{text[: max_length - 11]}…{text[-10:]}"


def set_row_labels(ax: Any, names: Iterable[object], margin: float = 0.6) -> None:
    """Label the y coordinates 0, 1, ... from the top down."""
    labels = list(map(truncate_label, names))
    ax.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    ax.set_ylim(len(labels) - 1 + margin, -margin)


def set_axis_labels(ax: Any, *labels: str) -> None:
    for axis, label in zip((ax.xaxis, ax.yaxis), labels, strict=False):
        axis.set_label_text(truncate_label(label, 2 * MAX_LABEL_LENGTH), parse_math=False)


def format_percent_tick(fraction: float, _position: int) -> str:
    return f"{round(100 * fraction, 6):g}%"


def set_percent_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(format_percent_tick)


def set_metric_axis(axis: Any, metric: Metric, label: str) -> None:
    axis.set_label_text(label)
    if metric.is_percentage:
        set_percent_ticks(axis)


def get_series_style(index: int) -> dict[str, str]:
    """Return a colour and a marker. Beyond eight series, the colours repeat with other markers."""
    cycle, colour_index = divmod(index, len(SERIES_COLOURS))
    return {"color": SERIES_COLOURS[colour_index], "marker": MARKERS[(colour_index + cycle) % len(MARKERS)]}


def get_scatter_style(index: int, point_count: int) -> dict[str, Any]:
    is_dense = point_count > MAX_VECTOR_POINTS
    options = {"s": 8 if is_dense else 22, "alpha": 0.75, "linewidths": 0, "rasterized": is_dense}
    return get_series_style(index) | options


def add_legend(ax: Any, *entries: Any, loc: str = "upper left", **options: Any) -> None:
    """Anchor the legend's corner `loc` at the top right of `ax`. By default it lies beside the axes."""
    legend = ax.legend(*entries, frameon=False, fontsize="small", loc=loc, bbox_to_anchor=(1, 1), **options)
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw_heat_map(
    ax: Any, values: np.ndarray, colour_map: Any, colour_bar_options: dict[str, Any], **options: Any
) -> None:
    image = ax.imshow(values, colour_map, aspect="auto", interpolation="nearest", **options)
    ax.figure.colorbar(image, ax=ax, **colour_bar_options)
