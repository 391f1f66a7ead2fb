"""Labels as shapes in the pixels of their image, for a page and for a figure alike."""

import colorsys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import PIL.Image
from markupsafe import Markup

from vistx._compat import cached_property
from vistx.data.outputs.labels import IGNORED, LabelClass, Labels
from vistx.transforms._sizes import Size
from vistx.views.html import data_uri, macro

SIDE_COLORS = {"left": "#22e6ff", "right": "#ff4fd8", "": "#fff45c"}
_FIRST_COLORS = [
    "#2ee66b",
    "#b58cff",
    "#4da6ff",
    "#ff7a9c",
    "#e8e337",
    "#19d3c5",
    "#c7915b",
    "#f2a7ff",
]
LOST_COLOR = "#ff2d2d"

_FILL, _OUTLINE = 95, 255  # how opaque a label mask is, of 255
_MOST_CLASSES, _MOST_BOXES, _MOST_POINTS = 48, 1000, 3000
_MARGIN = 0.35  # of the longer side; what lies further out is drawn at that distance
_TAG_HEIGHT, _LETTER_WIDTH, _LONGEST_TAG = 11, 5.5, 18
_ROOMY = 300  # a picture this long has room for more names than one for each class


@lru_cache(4096)
def color_of(key: int) -> str:
    """Neighbouring ids are far apart in hue, and none is the orange of padding, or red."""
    if key < 0:
        return "#d8dde3"
    if key < len(_FIRST_COLORS):
        return _FIRST_COLORS[key]
    hue = (55 + 280 * ((key * 0.618034 + 0.27) % 1)) / 360
    channels = colorsys.hls_to_rgb(hue % 1, (0.62, 0.76, 0.55)[key % 3], 0.9)
    return "#" + bytes(round(255 * each) for each in channels).hex()


class Region(NamedTuple):
    """The pixels of one class, as a picture of how opaque each is."""

    of: LabelClass
    uri: str
    box: tuple[float, float, float, float]  # left, top, width and height


class Strokes(NamedTuple):
    """Lines of one look. Each row is x1, y1, x2, y2; a point is a line of no length."""

    kind: str  # "box", "beyond", "empty", "lost", "limb" or "point"
    key: object  # which the legend switches
    color: str
    rows: np.ndarray

    @property
    def path(self) -> str:
        rows = self.rows.round(1).tolist()
        if self.kind in ("limb", "point", "empty"):
            return "".join(f"M{a:g} {b:g}L{c:g} {d:g}" for a, b, c, d in rows)
        return "".join(f"M{a:g} {b:g}H{c:g}V{d:g}H{a:g}z" for a, b, c, d in rows)


class Tag(NamedTuple):
    of: LabelClass
    text: str
    x: float
    y: float  # of the corner of its box that it starts from
    is_above: bool
    is_leftward: bool


@dataclass(frozen=True)
class Overlay:
    height: int
    width: int
    regions: Sequence[Region] = ()
    strokes: Sequence[Strokes] = ()
    tags: Sequence[Tag] = ()
    classes: Sequence[LabelClass] = field(default=(), repr=False)

    @cached_property
    def margins(self) -> tuple[float, float, float, float]:
        """How far it reaches past the image: top, right, bottom and left."""
        boxes = [(x, y, x + w, y + h) for x, y, w, h in (each.box for each in self.regions)]
        rows = np.vstack([(0, 0, self.width, self.height), *boxes, *(x.rows for x in self.strokes)])
        (left, top), (right, bottom) = (
            end(rows.reshape(-1, 2), 0).tolist() for end in (np.min, np.max)
        )
        return -top, right - self.width, bottom - self.height, -left

    @cached_property
    def html(self) -> Markup:
        return Markup(macro("overlay", self, color_of))


def overlay_of(labels: Labels, side: int, shown_side: int) -> Overlay:
    """Label masks are `side` pixels long, and names are spaced for a picture of `shown_side`."""
    regions = [*mask_regions(labels, side), *_instance_regions(labels, side)]
    strokes, tags = list[Strokes](), list[Tag]()
    if labels.boxes is not None:
        near = _near(labels, labels.boxes)
        strokes += _box_strokes(labels, near)
        tags += _tags(labels, near, shown_side)
    if labels.points is not None:
        points = labels.points[:, :_MOST_POINTS]
        strokes += _pose_strokes(labels, points[: _MOST_POINTS // points.shape[1]])
    classes = [*dict.fromkeys([*(each.of for each in regions), *labels.box_classes])]
    return Overlay(*labels.size, regions, [x for x in strokes if len(x.rows)], tags, classes)


def lost_strokes(labels: Labels, numbers: Sequence[int]) -> Strokes:
    assert labels.boxes is not None
    return Strokes("lost", "lost", LOST_COLOR, _near(labels, labels.boxes[numbers]))


def mask_regions(
    labels: Labels, side: int, fill: int = _FILL, outline: int = _OUTLINE
) -> Iterator[Region]:
    if labels.ids is None or not labels.mask_classes:
        return
    small, zoom = _resampled(labels, labels.ids, side)
    shades = _shades(_edges(small), fill, outline)
    classes = labels.mask_classes
    if len(classes) > _MOST_CLASSES:  # as when it was interpolated: the rare ones look as one
        values, counts = np.unique(small, return_counts=True)
        common = values[np.argsort(-counts)[: _MOST_CLASSES // 4]].tolist()
        yield from _region(LabelClass(-3, "other values"), shades * ~np.isin(small, common), zoom)
        classes = {value: classes[value] for value in common if value in classes}
    for value, of in classes.items():
        own = np.uint8(200) if of == IGNORED else shades
        yield from _region(of, own * (small == value), zoom)


def _instance_regions(labels: Labels, side: int) -> Iterator[Region]:
    if labels.instances is None or not len(labels.instances):
        return
    shades: dict[LabelClass, np.ndarray] = {}
    for mask, of in zip(labels.instances[:_MOST_BOXES], labels.instance_classes, strict=False):
        small, zoom = _resampled(labels, mask, side)
        if window := _window(small := small > 0):
            whole = shades.setdefault(of, np.zeros(small.shape, np.uint8))
            part = small[window]
            np.maximum(whole[window], _shades(_edges(part)) * part, out=whole[window])
    for of, whole in shades.items():
        yield from _region(of, whole, zoom)


def _resampled(labels: Labels, mask: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """As far as it is drawn, and how many pixels of the image one of its own is high and wide."""
    rows, columns, zoom = _grid(mask.shape, labels.size, labels.mask_zoom(mask), side)
    return mask.take(rows, 0).take(columns, 1), zoom


@lru_cache(256)
def _grid(shape: Size, size: Size, stride: int, side: int) -> tuple[np.ndarray, ...]:
    old = np.minimum(shape, np.ceil(np.add(size, _MARGIN * max(size)) / stride).astype(int))
    ratio = side / max(old)
    new = np.maximum(1, (old * (int(ratio) if ratio > 2 else ratio)).round().astype(int))
    rows, columns = ((2 * np.arange(n) + 1) * m // (2 * n) for m, n in zip(old, new, strict=True))
    return rows, columns, stride * old / new


def _edges(ids: np.ndarray) -> np.ndarray:
    is_edge = np.zeros(ids.shape, bool)
    down, across = ids[1:] != ids[:-1], ids[:, 1:] != ids[:, :-1]
    is_edge[1:] = down
    is_edge[:-1] |= down
    is_edge[:, 1:] |= across
    is_edge[:, :-1] |= across
    return is_edge


def _shades(is_edge: np.ndarray, fill: int = _FILL, outline: int = _OUTLINE) -> np.ndarray:
    return is_edge.view(np.uint8) * np.uint8(outline - fill) + np.uint8(fill)


def _window(values: np.ndarray) -> tuple[slice, slice] | None:
    """Around all that is not zero, with one pixel more."""
    if not len(rows := np.flatnonzero(values.any(1))):
        return None
    columns = np.flatnonzero(values[rows[0] : rows[-1] + 1].any(0))
    return slice(max(rows[0] - 1, 0), rows[-1] + 2), slice(max(columns[0] - 1, 0), columns[-1] + 2)


def _region(of: LabelClass, shades: np.ndarray, zoom: np.ndarray) -> Iterator[Region]:
    if window := _window(shades):
        part, (down, across) = shades[window], zoom.tolist()
        left, top = window[1].start * across, window[0].start * down
        uri = data_uri(PIL.Image.fromarray(part), "PNG", compress_level=1)
        yield Region(of, uri, (left, top, part.shape[1] * across, part.shape[0] * down))


def _near(labels: Labels, rows: np.ndarray) -> np.ndarray:
    (height, width), margin = labels.size, _MARGIN * max(labels.size)
    ends = (width + margin, height + margin) * 2
    return np.fmin(np.fmax(rows, -margin), ends)


def _box_strokes(labels: Labels, near: np.ndarray) -> Iterator[Strokes]:
    is_beyond, groups = (near != labels.boxes).any(1).tolist(), dict[tuple[str, int], list[int]]()
    for number, has_area in enumerate(labels.has_area[:_MOST_BOXES].tolist()):
        kind = "empty" if not has_area else "beyond" if is_beyond[number] else "box"
        groups.setdefault((kind, labels.box_classes[number].key), []).append(number)
    for (kind, key), numbers in groups.items():
        yield Strokes(kind, key, color_of(key), near[numbers])


def _tags(labels: Labels, boxes: np.ndarray, shown_side: int) -> Iterator[Tag]:
    """Each class's largest box is named first, and none whose name would cover another."""
    pixel, near = max(labels.size) / shown_side, boxes.tolist()
    order = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1))[:_MOST_BOXES]
    numbers = order[labels.has_area[order]].tolist()
    firsts = {labels.box_classes[number]: number for number in reversed(numbers)}.values()
    others = numbers if shown_side > _ROOMY else []
    height, taken = _TAG_HEIGHT * pixel, list[tuple[float, float, float]]()
    for number in [*dict.fromkeys([*firsts, *others])][: shown_side // 15]:
        of, (left, top, right, _) = labels.box_classes[number], near[number]
        text = of.name if len(of.name) <= _LONGEST_TAG else f"{of.name[: _LONGEST_TAG - 1]}…"
        width = (len(text) * _LETTER_WIDTH + 3) * pixel
        is_above, is_leftward = (
            top > height,
            left + width > max(labels.size[1], right) and right > width,
        )
        x, y = right - width if is_leftward else left, top - height * is_above
        if not any(abs(y - b) < height and a - width < x < c for a, b, c in taken):
            taken.append((x, y, x + width))
            yield Tag(of, text, right if is_leftward else left, top, is_above, is_leftward)


def _pose_strokes(labels: Labels, points: np.ndarray) -> Iterator[Strokes]:
    skeleton, count = labels.skeleton, points.shape[1]
    limbs = [
        (a, b) for a, b in skeleton.limbs[:_MOST_POINTS] if 0 <= min(a, b) <= max(a, b) < count
    ]
    sides = [skeleton.side(point) for point in range(count)]
    for kind, pairs in (("limb", limbs), ("point", [(n, n) for n in range(count)])):
        for side, color in SIDE_COLORS.items():
            own = [(a, b) for a, b in pairs if (sides[a] if sides[a] == sides[b] else "") == side]
            rows = points[:, own].reshape(-1, 4) if own else np.zeros((0, 4))
            rows = rows[~np.isnan(rows).any(1)]
            near = _near(labels, rows)  # a limb that it bends would mislead
            kept = near[(near == rows).all(1)] if kind == "limb" else near
            yield Strokes(kind, side or "keypoints", color, kept)


class LegendItem(NamedTuple):
    key: object
    name: str
    color: str


def legend_of(overlays: Iterable[Overlay | None]) -> list[LegendItem]:
    """Of all that these show: the classes by id, and then the other looks."""
    shown = [each for each in overlays if each]
    classes = sorted({x for each in shown for x in each.classes}, key=lambda x: (x.key < 0, x))
    others = {x.key: x.color for each in shown for x in each.strokes if isinstance(x.key, str)}
    names = {
        "left": "left",
        "right": "right",
        "keypoints": "other keypoints",
        "lost": "lost in the next step",
    }
    names |= {} if others.keys() & {"left", "right"} else {"keypoints": "keypoints"}
    return [
        *(LegendItem(key, name, color_of(key)) for key, name in classes),
        *(LegendItem(key, name, others[key]) for key, name in names.items() if key in others),
    ]
