"""Steps that move pixels."""

import math
from dataclasses import replace

import numpy as np
from torchvision.transforms import v2

from vistx import transforms as vistx
from vistx.errors import VistxError
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import ManyCrops, Resize, Rotate, Spatial
from vistx.steps.entries import common
from vistx.steps.entries.common import CHANCE, RANGE, SPREAD, amount, between, count, words
from vistx.steps.entry import Entry
from vistx.steps.params import Fill, Flag, Numbers, Series, at_least
from vistx.transforms._fit import Fit, content_region
from vistx.transforms._sizes import Size


def _resize(step: v2.Resize, size: Size) -> Size:
    wanted = [step.size] if isinstance(step.size, int) else step.size
    if wanted and len(wanted) == 2:
        return wanted[0], wanted[1]
    short, long = sorted(size)
    if wanted:
        short, long = wanted[0], int(wanted[0] * long / short)
    if step.max_size and (not wanted or long > step.max_size):
        short, long = int(step.max_size * short / long), step.max_size
    return (long, short) if size[1] <= size[0] else (short, long)


def _times(size: Size, zoom: float) -> Size:
    return round(size[0] * zoom), round(size[1] * zoom)


def _largest_shortest_size(step: v2.RandomShortestSize, size: Size) -> Size:
    zoom = min(max(step.min_size) / min(size), (step.max_size or math.inf) / max(size))
    return _times(size, zoom)


def _largest_resize(step: v2.RandomResize, size: Size) -> Size:
    return _times(size, step.max_size / min(size))


def _largest_zoom_out(step: v2.RandomZoomOut, size: Size) -> Size:
    return _times(size, step.side_range[1])


def _elastic_kernel(step: v2.ElasticTransform) -> list[float]:
    return [8 * max(step.sigma) + 1] * 2


def _jittered(step: v2.ScaleJitter, size: Size) -> Size:
    width, height = step.target_size
    return _times(size, step.scale_range[1] * min(height / size[0], width / size[1]))


def _pad(step: v2.Pad | v2.RandomCrop, size: Size) -> Size:
    padding = adapter_of(type(step)).argument(step, "padding") or 0
    sides = np.atleast_1d(np.array(padding)).tolist()
    left, top, right, bottom = sides * (4 // len(sides))
    return top + size[0] + bottom, left + size[1] + right


def _given(step: v2.CenterCrop, size: Size) -> Size:
    return step.size[0], step.size[1]


def _canvas(step: v2.RandomCrop, size: Size) -> Size:
    """What it crops from."""
    height, width = _pad(step, size)
    if not step.pad_if_needed:
        return height, width
    return max(height, 2 * step.size[0] - height), max(width, 2 * step.size[1] - width)


def _random_crop(step: v2.RandomCrop, size: Size) -> Size:
    height, width = _canvas(step, size)
    if height < step.size[0] or width < step.size[1]:
        raise VistxError(f"RandomCrop needs an image of at least {step.size}, got {size}")
    return step.size[0], step.size[1]


def _size(default: int, single: str = "side") -> Numbers:
    return Numbers(default, ((single,), ("height", "width")), (8, 1024, 1), bounds=at_least(1))


_FIT = Spatial(draws=False, size=Fit.output_size, content=content_region)
_FIXED, _SHRINKS = replace(_FIT, fixes_size=True), Resize(draws=False, size=Fit.output_size)
_CROPS = ManyCrops(draws=False, size=None)

_SIDES = (("all",), ("x", "y"), ("left", "top", "right", "bottom"))
_DEGREES = Numbers(10, SPREAD, (-180, 180, 0.5))
_MODE = words("constant", "edge", "reflect", "symmetric")
_RESIZING = common.interpolation(
    "bilinear", "bicubic", "nearest", "nearest-exact", "lanczos", "box", "hamming"
)
_FILL, _BORDER = Fill(0), Fill(0, word="border")
_CENTER = Numbers(None, (("x", "y"),), (0, 1024, 0.5), optional=(0, 0))
_LONGER_SIDE = replace(count(1, "longer side", 2048), default=None, optional=1024)
_PADDING = {"fill": _BORDER, "padding_mode": _MODE, "position": words("center", "top-left")}
_ROTATION = {"degrees": _DEGREES, "interpolation": common.WARPING, "expand": Flag(False)}
_SCALING = {"interpolation": _RESIZING, "antialias": Flag(True)}
_SHEARS = (*SPREAD, ("x min", "x max", "y min", "y max"))
_AFFINE = {
    "degrees": _DEGREES,
    "translate": Numbers(None, (("x", "y"),), (0, 1, 0.01), bounds=(0, 1), optional=(0, 0)),
    "scale": Numbers(None, (RANGE,), (0.1, 3, 0.01), bounds=at_least(0.001), optional=(1, 1)),
    "shear": Numbers(None, _SHEARS, (-45, 45, 0.5), optional=0),
    "interpolation": common.WARPING,
}

GROUPS = {
    "Resize": [
        Entry(vistx.SmartResizePad, "Pad what fits, resize what is larger", _FIXED).takes(
            size=_size(256), keep_aspect=Flag(False), **_PADDING, interpolation=_RESIZING
        ),
        Entry(vistx.Letterbox, "Scale up or down to fit, then pad", _FIXED).takes(
            size=_size(256), **_PADDING, interpolation=_RESIZING
        ),
        Entry(vistx.ResizeToFit, "Shrink only what is too large", _SHRINKS).takes(
            size=_size(256), interpolation=_RESIZING
        ),
        Entry(
            v2.Resize, "Resize the shorter side, or both", Resize(draws=False, size=_resize)
        ).takes(
            size=_size(256, "shorter side"),
            interpolation=_RESIZING,
            max_size=_LONGER_SIDE,
            antialias=Flag(True),
        ),
        Entry(
            v2.RandomResize,
            "Resize the shorter side by chance",
            Resize(size=None, largest=_largest_resize),
        ).takes(
            min_size=count(192, "shorter side", 1024),
            max_size=count(320, "shorter side", 1024),
            **_SCALING,
        ),
        Entry(
            v2.RandomShortestSize,
            "Resize the shorter side to one of a list",
            Resize(size=None, largest=_largest_shortest_size),
        ).takes(min_size=Series((192, 256, 320)), max_size=_LONGER_SIDE, **_SCALING),
        Entry(
            v2.ScaleJitter, "Scale by chance around a size", Resize(size=None, largest=_jittered)
        ).takes(
            target_size=replace(_size(256), default=(256, 256), forms=(("width", "height"),)),
            scale_range=between(0.1, 2.0, 4),
            **_SCALING,
        ),
    ],
    "Pad": [
        Entry(vistx.PadToSize, "Pad to at least a size", _FIT).takes(size=_size(256), **_PADDING),
        Entry(vistx.PadToSquare, "Pad the shorter side", _FIT).takes(**_PADDING),
        Entry(vistx.PadToMultiple, "Pad each side to a multiple", _FIT).takes(
            multiple=count(32, "pixels", 128), **_PADDING
        ),
        Entry(
            v2.Pad, "Pad by a number of pixels", Spatial(draws=False, size=_pad, only_shifts=True)
        ).takes(padding=Numbers(16, _SIDES, (0, 128, 1)), fill=_FILL, padding_mode=_MODE),
        Entry(
            v2.RandomZoomOut,
            "Put on a larger canvas by chance",
            Spatial(size=None, largest=_largest_zoom_out),
        ).takes(side_range=between(1.0, 4.0, 4), fill=_FILL, p=CHANCE),
    ],
    "Crop": [
        Entry(
            v2.CenterCrop,
            "Crop the centre; pads a smaller image",
            Spatial(draws=False, size=_given, fixes_size=True, only_shifts=True),
        ).takes(size=_size(224)),
        Entry(
            v2.RandomCrop,
            "Crop at a random place",
            Spatial(size=_random_crop, fixes_size=True, largest=_canvas, only_shifts=True),
        ).takes(
            size=_size(224),
            padding=Numbers(None, _SIDES, (0, 128, 1), optional=0),
            pad_if_needed=Flag(False),
            fill=_FILL,
            padding_mode=_MODE,
        ),
        Entry(
            v2.RandomResizedCrop,
            "Crop a random part and resize it",
            Spatial(size=_given, fixes_size=True, pads=False),
        ).takes(
            size=_size(224),
            scale=Numbers((0.08, 1.0), (RANGE,), (0.01, 1, 0.01), bounds=at_least(0)),
            ratio=Numbers((3 / 4, 4 / 3), (RANGE,), (0.1, 4, 0.01), bounds=at_least(0.001)),
            **_SCALING,
        ),
        Entry(
            v2.RandomIoUCrop,
            "Crop around some boxes, as SSD does",
            Spatial(size=None, pads=False, only_shifts=True),
            needs_targets=True,
        ).takes(
            min_scale=replace(amount(0.3, 1), bounds=(0.01, 1)),
            max_scale=replace(amount(1.0, 1), bounds=(0.01, 1)),
            min_aspect_ratio=amount(0.5, 4),
            max_aspect_ratio=amount(2.0, 4),
            trials=common.within(40, 1, 200),
        ),
        Entry(v2.FiveCrop, "The corners and the centre", _CROPS).takes(size=_size(224)),
        Entry(v2.TenCrop, "Those five, and their flips", _CROPS).takes(
            size=_size(224), vertical_flip=Flag(False)
        ),
    ],
    "Warp and flip": [
        Entry(vistx.RandomAffine, "torchvision's, with border fill", Spatial()).takes(
            **_AFFINE, fill=_BORDER, center=_CENTER
        ),
        Entry(vistx.RandomRotation, "torchvision's, with border fill", Rotate()).takes(
            **_ROTATION, fill=_BORDER, center=_CENTER
        ),
        Entry(v2.RandomAffine, "Rotate, shift, scale and shear", Spatial()).takes(
            **_AFFINE, fill=_FILL, center=_CENTER
        ),
        Entry(v2.RandomRotation, "Rotate", Rotate()).takes(**_ROTATION, fill=_FILL, center=_CENTER),
        Entry(v2.RandomPerspective, "Tilt by chance", Spatial()).takes(
            distortion_scale=replace(amount(0.5, 1), bounds=(0, 1)),
            p=CHANCE,
            interpolation=common.SMOOTH_WARPING,
            fill=_FILL,
        ),
        Entry(
            v2.ElasticTransform,
            "Ripple",
            Spatial(kernel=_elastic_kernel),
        ).takes(
            alpha=Numbers(50.0, (("both",), ("x", "y")), (0, 250, 0.5), always_float=True),
            sigma=Numbers(5.0, (("both",), ("x", "y")), (0, 16, 0.1), always_float=True),
            interpolation=common.SMOOTH_WARPING,
            fill=_FILL,
        ),
        Entry(v2.RandomHorizontalFlip, "Swap left and right", Spatial(pads=False)).takes(p=CHANCE),
        Entry(v2.RandomVerticalFlip, "Swap top and bottom", Spatial(pads=False)).takes(p=CHANCE),
    ],
}
