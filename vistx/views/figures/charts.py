"""Charts of a plan, in colours that read on a light page and on a dark one."""

import base64
import io
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from vistx.batching.plan import BatchPlan

_INK = "#80868f"
# Okabe and Ito's palette, which colour-blind eyes can tell apart.
_COLORS = ("#999999", "#d55e00", "#cc79a7", "#e69f00", "#009e73", "#2f8fe0")
_MARKERS = "x^vsDo"

# matplotlib shares its fonts between figures, and is not safe across threads.
_LOCK = threading.Lock()


def size_scatter(sizes: Sequence[tuple[int, int]], plan: BatchPlan) -> Figure:
    """Every image's size, and a box round each batch. Its top right corner is the padded size."""
    figure, axes = _axes("width (px)", "height (px)")
    points = np.array(sizes)
    lows = np.array([points[batch].min(axis=0) for batch in plan.batches])
    boxes = [
        [(left, bottom), (right, bottom), (right, top), (left, top)]
        for (bottom, left), (top, right) in zip(lows.tolist(), plan.shapes, strict=True)
    ]
    heights, widths = np.unique(points, axis=0).T
    dot = float(np.clip(4000 / len(heights), 1.5, 22))
    axes.scatter(widths, heights, s=dot, color=_COLORS[-1], linewidths=0)
    line = float(np.clip(12 / len(boxes) ** 0.5, 0.3, 1.2))
    outlines = PolyCollection(boxes, facecolors="none", edgecolors="#e8710a", linewidths=line)
    axes.add_collection(outlines)
    scales = (widths, axes.set_xscale, axes.xaxis), (heights, axes.set_yscale, axes.yaxis)
    for lengths, set_scale, axis in scales:
        if lengths.max() > 12 * lengths.min():
            set_scale("log", base=2)
            axis.set_major_formatter(ticker.ScalarFormatter())
    axes.autoscale_view()
    return figure


def waste_curves(batch_sizes: Sequence[int], wastes: Mapping[str, Sequence[float]]) -> Figure:
    figure, axes = _axes("batch size", "padding")
    for (name, curve), color, marker in zip(wastes.items(), _COLORS, _MARKERS, strict=True):
        axes.plot(batch_sizes, curve, color=color, marker=marker, markersize=4, label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks(batch_sizes, map(str, batch_sizes))
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    figure.legend(frameon=False, labelcolor=_INK, fontsize=9, loc="outside right center")
    return figure


def png(figure: Figure, dpi: int, transparent: bool = False) -> bytes:
    file = io.BytesIO()
    with _LOCK:
        figure.savefig(file, format="png", dpi=dpi, transparent=transparent)
    return file.getvalue()


def png_uri(figure: Figure) -> str:
    encoded = base64.b64encode(png(figure, dpi=170, transparent=True)).decode()
    return f"data:image/png;base64,{encoded}"


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    axes = (figure := Figure(figsize=(5.4, 3.2), layout="constrained")).add_subplot()
    axes.set_xlabel(x, color=_INK)
    axes.set_ylabel(y, color=_INK)
    axes.tick_params(which="both", colors=_INK, labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(_INK)
    return figure, axes
