"""The common steps of albumentations. Their classes are looked up when one is first built."""

from dataclasses import replace

from vistx.errors import VistxError
from vistx.records.sample import Normalization
from vistx.steps.effects import (
    Container,
    Effect,
    Normalize,
    Pointwise,
    Resize,
    SizeRule,
    Spatial,
    Transform,
    same_size,
)
from vistx.steps.entries.common import CHANCE, RANGE, SPREAD, amount, between, count, words
from vistx.steps.entry import Entry
from vistx.steps.params import Choice, Fill, Flag, Numbers, Param, PerChannel, Steps, at_least
from vistx.transforms._sizes import Size, round_up


class _Warp(Spatial):
    def size_rule(self, step: Transform) -> SizeRule | None:
        options = (getattr(step, name, False) for name in ("crop_border", "fit_output"))
        return None if any(options) or not getattr(step, "keep_size", True) else same_size


class _Sized(Spatial):
    def size_rule(self, step: Transform) -> SizeRule | None:
        return self.size if step.p == 1 else None


class _Scaled(_Sized, Resize):
    def size_rule(self, step: Transform) -> SizeRule | None:
        is_one = isinstance(getattr(step, "max_size", 0), int)
        return super().size_rule(step) if is_one else None


class _Normalize(Normalize):
    def normalizations(self, step: Transform) -> tuple[Normalization, ...]:
        return super().normalizations(step) if step.normalization == "standard" else ()

    def white(self, step: Transform) -> float:
        return step.max_pixel_value or 1


def _given(step: Transform, size: Size) -> Size:
    return getattr(step, "size", None) or (step.height, step.width)


def _cropped(step: Transform, size: Size) -> Size:
    if not step.pad_if_needed and (size[0] < step.height or size[1] < step.width):
        raise VistxError(f"the crop needs an image of {step.height}×{step.width}, got {size}")
    return step.height, step.width


def _by_side(step: Transform, size: Size) -> Size:
    sides = step.max_size if isinstance(step.max_size, list | tuple) else [step.max_size or 1]
    zoom = max(sides) / (max(size) if "Longest" in type(step).__name__ else min(size))
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def _padded(step: Transform, size: Size) -> Size:
    height = max(size[0], step.min_height or round_up(size[0], step.pad_height_divisor))
    return height, max(size[1], step.min_width or round_up(size[1], step.pad_width_divisor))


def _entry(title: str, summary: str, effect: Effect, p: float = 0.5, /, **params: Param) -> Entry:
    return Entry(title, summary, effect).takes(**params, p=replace(CHANCE, default=p))


def _around_labels(title: str, summary: str, effect: Effect, /, **params: Param) -> Entry:
    return replace(_entry(title, summary, effect, 1, **params), needs_targets=True)


def _spread(limit: float, end: float, step: float = 0.01) -> Numbers:
    return Numbers((-limit, limit), SPREAD, (-end, end, step))


def _off(part: str, high: int, default: int | None = None) -> Numbers:
    return replace(count(1, part, high), default=default, optional=32)


_SIDE = count(224, "pixels", 1024)
_MOST = _off("pixels", 1024, 256)
_KERNEL = Numbers((3, 7), (("max",), RANGE), (3, 31, 2), bounds=(0, 99))
_SMOOTH = Choice(1, {code: code for code in range(7)}, "0 nearest, 1 linear, 2 cubic, 3 area")
_SCALING = {"interpolation": _SMOOTH, "mask_interpolation": replace(_SMOOTH, default=0)}
_BORDERS = Choice(0, {x: x for x in range(5)}, "0 constant, 1 edge, 2 and 4 reflect, 3 wrap")
_FILLING = {"border_mode": _BORDERS, "fill": Fill(0), "fill_mask": Fill(0)}
_PLACES = words("center", "top_left", "top_right", "bottom_left", "bottom_right", "random")
_CROP = _Sized(size=_cropped, fixes_size=True, only_shifts=True)
_CROPPING = {"height": _SIDE, "width": _SIDE, "pad_if_needed": Flag(False), **_FILLING}
_BY_SIDE, _FLIPS = _Scaled(size=_by_side, pads=False), Spatial(pads=False)
_TURNS, _PLAIN = Spatial(size=None, pads=False), Pointwise()
_SAFE = _Sized(size=_given, fixes_size=True, pads=False)
_EROSION = replace(amount(0.0, 1), bounds=(0, 1))
_CHANNELS = (("all",), ("R", "G", "B"))
_INNER = Steps(({"transform": "A.HorizontalFlip"}, {"transform": "A.VerticalFlip"}))

GROUPS = {
    "albumentations": [
        _entry(
            "Resize",
            "Resize both sides",
            _Scaled(size=_given, fixes_size=True, pads=False),
            1,
            height=_SIDE,
            width=_SIDE,
            **_SCALING,
        ),
        _entry("LongestMaxSize", "Scale the longer side", _BY_SIDE, 1, max_size=_MOST, **_SCALING),
        _entry("SmallestMaxSize", "Scale the shorter one", _BY_SIDE, 1, max_size=_MOST, **_SCALING),
        _entry(
            "PadIfNeeded",
            "Pad to a size or a multiple",
            _Sized(size=_padded, only_shifts=True),
            1,
            min_height=_off("pixels", 1024, 256),
            min_width=_off("pixels", 1024, 256),
            pad_height_divisor=_off("pixels", 128),
            pad_width_divisor=_off("pixels", 128),
            position=_PLACES,
            **_FILLING,
        ),
        _entry("CenterCrop", "Crop the centre", _CROP, 1, **_CROPPING),
        _entry("RandomCrop", "Crop at a random place", _CROP, 1, **_CROPPING),
        _entry(
            "RandomResizedCrop",
            "Crop a random part and resize it",
            _Sized(size=_given, fixes_size=True, pads=False),
            1,
            size=replace(_SIDE, default=(224, 224), forms=(("height", "width"),)),
            scale=between(0.08, 1.0, 1),
            ratio=replace(between(3 / 4, 4 / 3, 4), bounds=at_least(0.001)),
            **_SCALING,
        ),
        _around_labels(
            "RandomSizedBBoxSafeCrop",
            "Crop around all boxes and resize",
            _Sized(size=_given, fixes_size=True, pads=False),
            height=_SIDE,
            width=_SIDE,
            erosion_rate=_EROSION,
            **_SCALING,
        ),
        _around_labels(
            "BBoxSafeRandomCrop", "Crop around all boxes", _TURNS, erosion_rate=_EROSION
        ),
        _around_labels(
            "CropNonEmptyMaskIfExists", "Crop at a labelled place", _SAFE, height=_SIDE, width=_SIDE
        ),
        _entry("HorizontalFlip", "Swap left and right", _FLIPS),
        _entry("VerticalFlip", "Swap top and bottom", _FLIPS),
        _entry("Transpose", "Swap rows and columns", _TURNS),
        _entry("RandomRotate90", "Turn by quarters", _TURNS, 1),
        _entry("Rotate", "Rotate", _Warp(), limit=_spread(30, 180, 0.5), **_SCALING, **_FILLING),
        _entry(
            "Affine",
            "Scale, shift, rotate and shear",
            _Warp(),
            scale=Numbers((0.9, 1.1), (("fixed",), RANGE), (0.1, 3, 0.01), bounds=(0.01, 100)),
            translate_percent=Numbers(None, (("fixed",), RANGE), (-1, 1, 0.01), optional=(0, 0)),
            rotate=Numbers((-15, 15), (("fixed",), RANGE), (-180, 180, 0.5)),
            shear=Numbers((0, 0), (("fixed",), RANGE), (-45, 45, 0.5)),
            keep_ratio=Flag(False),
            **_SCALING,
            **_FILLING,
        ),
        _entry(
            "ShiftScaleRotate",
            "Shift, scale and rotate",
            _Warp(),
            shift_limit=_spread(0.0625, 1),
            scale_limit=_spread(0.1, 0.9),
            rotate_limit=_spread(45, 180, 0.5),
            **_SCALING,
            **_FILLING,
        ),
        _entry("Perspective", "Tilt", _Warp(), scale=between(0.05, 0.1, 0.3), **_FILLING),
        _entry(
            "CoarseDropout",
            "Blank some boxes",
            Spatial(),
            num_holes_range=Numbers((1, 2), (RANGE,), (1, 16, 1), bounds=(1, 999)),
            hole_height_range=between(0.1, 0.2, 1),
            hole_width_range=between(0.1, 0.2, 1),
            fill=Fill(0, word="random"),
        ),
        _entry(
            "RandomBrightnessContrast",
            "Vary brightness and contrast",
            _PLAIN,
            brightness_limit=_spread(0.2, 1),
            contrast_limit=_spread(0.2, 1),
        ),
        _entry(
            "HueSaturationValue",
            "Shift hue, saturation and value",
            _PLAIN,
            **{f"{x}_shift_limit": _spread(20, 180, 0.5) for x in ("hue", "sat", "val")},
        ),
        _entry(
            "RGBShift",
            "Shift each channel",
            _PLAIN,
            **{f"{x}_shift_limit": _spread(20, 255, 0.5) for x in "rgb"},
        ),
        _entry(
            "ColorJitter",
            "Vary brightness, contrast and colour",
            _PLAIN,
            **dict.fromkeys(
                ["brightness", "contrast", "saturation"],
                Numbers((0.8, 1.2), SPREAD, (0, 2, 0.05), bounds=at_least(0)),
            ),
            hue=_spread(0.1, 0.5),
        ),
        _entry("RandomGamma", "Vary gamma", _PLAIN, gamma_limit=between(80, 120, 300)),
        _entry("ToGray", "Remove colour", _PLAIN, num_output_channels=Choice(3, {1: 1, 3: 3})),
        _entry("CLAHE", "Local contrast", _PLAIN, clip_limit=replace(_KERNEL, slider=(1, 16, 0.5))),
        _entry("Blur", "Blur with a box", _PLAIN, blur_limit=_KERNEL),
        _entry("MedianBlur", "Blur with the median", _PLAIN, blur_limit=_KERNEL),
        _entry("MotionBlur", "Blur along a line", _PLAIN, blur_limit=_KERNEL),
        _entry("GaussianBlur", "Blur", _PLAIN, blur_limit=_KERNEL),
        _entry("GaussNoise", "Add noise", _PLAIN, std_range=between(0.05, 0.1, 1)),
        _entry(
            "Normalize",
            "Scale, subtract the mean, divide by the std",
            _Normalize(),
            1,
            mean=PerChannel((0.485, 0.456, 0.406), _CHANNELS, (0, 1, 0.001)),
            std=PerChannel((0.229, 0.224, 0.225), _CHANNELS, (0, 1, 0.001), bounds=at_least(1e-6)),
            max_pixel_value=replace(amount(255.0, 255, 0.5), bounds=at_least(1e-6)),
        ),
        _entry("ToTensorV2", "To a (C, H, W) tensor", _PLAIN, 1, transpose_mask=Flag(False)),
        _entry("OneOf", "Run one of these", Container(), transforms=_INNER),
        _entry("Sequential", "Run these by chance", Container(), transforms=_INNER),
        _entry("Compose", "Run these in order", Container(), 1.0, transforms=_INNER),
    ]
}
