"""Labels in a matplotlib figure, with the look that labels.css gives them on a page."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb

from vistx.data.outputs.labels import IGNORED
from vistx.views.figures.fonts import lettered
from vistx.views.html import decoded
from vistx.views.overlay import Overlay, color_of
from vistx.wording import on_one_line

_DASHES = {"beyond": ":", "lost": "--"}
_NARROWEST_NAMED = 84


def draw_overlay(axes: Axes, overlay: Overlay, origin: tuple[float, float], zoom: float) -> None:
    for region in overlay.regions:
        shades = np.asarray(decoded(region.uri)) / 255
        pixels = np.dstack([np.full((*shades.shape, 3), to_rgb(color_of(region.of.key))), shades])
        if region.of == IGNORED:
            pixels[(np.indices(shades.shape) // 3).sum(0) % 2 == 0, :3] = 0.3
        (x, y), (width, height) = np.reshape(region.box, (2, 2)) * zoom + [origin, (0, 0)]
        axes.imshow(pixels, extent=(x, x + width, y + height, y), aspect="auto", zorder=1)
    for kind, _, color, rows in overlay.strokes:
        ends = rows.reshape(-1, 2, 2) * zoom + origin
        if kind in ("point", "empty"):
            axes.scatter(ends[..., 0], ends[..., 1], s=4, color=color, linewidths=0, zorder=4)
            continue
        if kind != "limb":
            ends = np.stack([ends[:, (0, 1, 1, 0, 0), 0], ends[:, (0, 0, 1, 1, 0), 1]], -1)
        look = {"linewidths": 1.3 if kind == "lost" else 0.8, "linestyles": _DASHES.get(kind, "-")}
        axes.add_collection(LineCollection([*ends], colors=color, zorder=3, **look), autolim=False)
    tags = overlay.tags if overlay.width * zoom >= _NARROWEST_NAMED else ()
    for of, text, x, y, is_above, is_leftward in tags:
        ground = {"facecolor": color_of(of.key), "pad": 0.6, "linewidth": 0}
        place = origin[0] + x * zoom, origin[1] + y * zoom
        style = {"va": "bottom" if is_above else "top", "ha": "right" if is_leftward else "left"}
        text, fonts = lettered(on_one_line(text))
        axes.text(
            *place, text, style, family=fonts, size=5.5, bbox=ground, parse_math=False, zorder=5
        )
