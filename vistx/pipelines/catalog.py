"""Every step that a pipeline can hold. Its controls, JSON and Python all follow from its entry."""

import inspect
from dataclasses import dataclass, replace

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import AutoAugmentPolicy, InterpolationMode

from vistx import transforms as vistx
from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.pipelines.params import (
    Choice,
    Fill,
    Flag,
    Interpolation,
    Lengths,
    Numbers,
    Param,
    PerChannel,
    Series,
    Steps,
    Value,
    at_least,
    plain,
)


@dataclass(frozen=True)
class Entry:
    cls: type
    summary: str
    params: dict[str, Param]
    """By the names of the constructor's arguments."""

    @property
    def library(self) -> str:
        if self.cls.__module__.startswith("vistx"):
            return "vistx"
        return "v2" if issubclass(self.cls, v2.Transform) else "v1"

    @property
    def name(self) -> str:
        return f"{self.library}.{self.cls.__name__}"

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.cls)

    def omitted(self, key: str) -> Value:
        """The constructor's own default, in JSON form. A new step in the editor may differ."""
        parameter = self.signature.parameters[key]
        if parameter.default is parameter.empty:
            raise VistxError(f"{self.name} needs the argument {key!r}")
        return plain(parameter.default)


def _entry(cls: type, summary: str, **params: Param) -> Entry:
    return Entry(cls, summary, params)


def _words(*words: str) -> Choice:
    return Choice(words[0], {word: word for word in words})


def _interpolation(*modes: str) -> Choice:
    return Interpolation(modes[0], {mode: InterpolationMode(mode) for mode in modes})


def _size(default: int, single: str = "side") -> Numbers:
    return Numbers(default, ((single,), ("height", "width")), (8, 1024, 1), bounds=at_least(1))


def _count(default: int, part: str, high: int) -> Numbers:
    return Numbers(default, ((part,),), (1, high, 1), bounds=at_least(1))


def _within(default: int, low: int, high: int) -> Numbers:
    return Numbers(default, (("count",),), (low, min(high, 32), 1), bounds=(low, high))


def _amount(default: float, high: float, step: float = 0.01) -> Numbers:
    return Numbers(default, (("amount",),), (0, high, step), bounds=at_least(0))


def _between(low: float, high: float, end: float) -> Numbers:
    return Numbers((low, high), (_RANGE,), (0, end, 0.01), bounds=at_least(0))


def _inside(*names: str) -> Steps:
    return Steps(tuple({"transform": f"v2.{name}"} for name in names))


def _per_channel(default: tuple[float, ...], low: float) -> Numbers:
    forms = (("all",), ("grey", "alpha"), ("R", "G", "B"), ("R", "G", "B", "A"))
    return PerChannel(default, forms, (0, 1, 0.001), bounds=at_least(low))


_RANGE = ("min", "max")
_SPREAD = (("±",), _RANGE)
_SIDES = (("all",), ("x", "y"), ("left", "top", "right", "bottom"))

_CHANCE = Numbers(0.5, (("chance",),), (0, 1, 0.05), bounds=(0, 1))
_JITTER = Numbers(0.2, _SPREAD, (0, 2, 0.05), bounds=at_least(0), optional=0)
_DEGREES = Numbers(10, _SPREAD, (-180, 180, 0.5))
_MODE = _words("constant", "edge", "reflect", "symmetric")
_RESIZING = _interpolation(
    "bilinear", "bicubic", "nearest", "nearest-exact", "lanczos", "box", "hamming"
)
_WARPING = _interpolation("nearest", "bilinear", "bicubic")
_SMOOTH_WARPING = replace(_WARPING, default="bilinear")
_FILL, _BORDER = Fill(0), Fill(0, word="border")
_CENTER = Numbers(None, (("x", "y"),), (0, 1024, 0.5), optional=(0, 0))
_LONGER_SIDE = replace(_count(1, "longer side", 2048), default=None, optional=1024)
_HUE = Numbers(None, _SPREAD, (-0.5, 0.5, 0.01), bounds=(-0.5, 0.5), optional=0)

_PADDING = {"fill": _BORDER, "padding_mode": _MODE, "position": _words("center", "top-left")}
_ROTATION = {"degrees": _DEGREES, "interpolation": _WARPING, "expand": Flag(False)}
_SCALING = {"interpolation": _RESIZING, "antialias": Flag(True)}
_POLICY = {"interpolation": _WARPING, "fill": Fill(None)}
_AFFINE = {
    "degrees": _DEGREES,
    "translate": Numbers(None, (("x", "y"),), (0, 1, 0.01), bounds=(0, 1), optional=(0, 0)),
    "scale": Numbers(None, (_RANGE,), (0.1, 3, 0.01), bounds=at_least(0.001), optional=(1, 1)),
    "shear": Numbers(
        None, (*_SPREAD, ("x min", "x max", "y min", "y max")), (-45, 45, 0.5), optional=0
    ),
    "interpolation": _WARPING,
}
_DTYPES = (
    "float32",
    "float16",
    "bfloat16",
    "float64",
    "uint8",
    "uint16",
    "int16",
    "int32",
    "int64",
)
_DTYPE = Choice("float32", {name: getattr(torch, name) for name in _DTYPES})
_MODES = (None, "L", "RGB", "RGBA", "LA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F")

GROUPS = {
    "Resize": [
        _entry(
            vistx.SmartResizePad,
            "Pad what fits, resize what is larger",
            size=_size(256),
            keep_aspect=Flag(False),
            **_PADDING,
            interpolation=_RESIZING,
        ),
        _entry(
            vistx.Letterbox,
            "Scale up or down to fit, then pad",
            size=_size(256),
            **_PADDING,
            interpolation=_RESIZING,
        ),
        _entry(
            vistx.ResizeToFit,
            "Shrink only what is too large",
            size=_size(256),
            interpolation=_RESIZING,
        ),
        _entry(
            v2.Resize,
            "Resize the shorter side, or both",
            size=_size(256, "shorter side"),
            interpolation=_RESIZING,
            max_size=_LONGER_SIDE,
            antialias=Flag(True),
        ),
        _entry(
            v2.RandomResize,
            "Resize the shorter side by chance",
            min_size=_count(192, "shorter side", 1024),
            max_size=_count(320, "shorter side", 1024),
            **_SCALING,
        ),
        _entry(
            v2.RandomShortestSize,
            "Resize the shorter side to one of a list",
            min_size=Series((192, 256, 320)),
            max_size=_LONGER_SIDE,
            **_SCALING,
        ),
        _entry(
            v2.ScaleJitter,
            "Scale by chance around a size",
            target_size=Numbers(
                (256, 256), (("width", "height"),), (8, 1024, 1), bounds=at_least(1)
            ),
            scale_range=_between(0.1, 2.0, 4),
            **_SCALING,
        ),
    ],
    "Pad": [
        _entry(vistx.PadToSize, "Pad to at least a size", size=_size(256), **_PADDING),
        _entry(vistx.PadToSquare, "Pad the shorter side", **_PADDING),
        _entry(
            vistx.PadToMultiple,
            "Pad each side to a multiple",
            multiple=_count(32, "pixels", 128),
            **_PADDING,
        ),
        _entry(
            v2.Pad,
            "Pad by a number of pixels",
            padding=Numbers(16, _SIDES, (0, 128, 1)),
            fill=_FILL,
            padding_mode=_MODE,
        ),
        _entry(
            v2.RandomZoomOut,
            "Put on a larger canvas by chance",
            side_range=_between(1.0, 4.0, 4),
            fill=_FILL,
            p=_CHANCE,
        ),
    ],
    "Crop": [
        _entry(v2.CenterCrop, "Crop the centre; pads a smaller image", size=_size(224)),
        _entry(
            v2.RandomCrop,
            "Crop at a random place",
            size=_size(224),
            padding=Numbers(None, _SIDES, (0, 128, 1), optional=0),
            pad_if_needed=Flag(False),
            fill=_FILL,
            padding_mode=_MODE,
        ),
        _entry(
            v2.RandomResizedCrop,
            "Crop a random part and resize it",
            size=_size(224),
            scale=Numbers((0.08, 1.0), (_RANGE,), (0.01, 1, 0.01), bounds=at_least(0)),
            ratio=Numbers((3 / 4, 4 / 3), (_RANGE,), (0.1, 4, 0.01), bounds=at_least(0.001)),
            **_SCALING,
        ),
        _entry(v2.FiveCrop, "The corners and the centre", size=_size(224)),
        _entry(
            v2.TenCrop, "Those five, and their flips", size=_size(224), vertical_flip=Flag(False)
        ),
    ],
    "Warp and flip": [
        _entry(
            vistx.RandomAffine,
            "torchvision's, with border fill",
            **_AFFINE,
            fill=_BORDER,
            center=_CENTER,
        ),
        _entry(
            vistx.RandomRotation,
            "torchvision's, with border fill",
            **_ROTATION,
            fill=_BORDER,
            center=_CENTER,
        ),
        _entry(
            v2.RandomAffine, "Rotate, shift, scale and shear", **_AFFINE, fill=_FILL, center=_CENTER
        ),
        _entry(v2.RandomRotation, "Rotate", **_ROTATION, fill=_FILL, center=_CENTER),
        _entry(
            v2.RandomPerspective,
            "Tilt by chance",
            distortion_scale=replace(_amount(0.5, 1), bounds=(0, 1)),
            p=_CHANCE,
            interpolation=_SMOOTH_WARPING,
            fill=_FILL,
        ),
        _entry(
            v2.ElasticTransform,
            "Ripple",
            alpha=Numbers(50.0, (("both",), ("x", "y")), (0, 250, 0.5), always_float=True),
            sigma=Numbers(5.0, (("both",), ("x", "y")), (0, 16, 0.1), always_float=True),
            interpolation=_SMOOTH_WARPING,
            fill=_FILL,
        ),
        _entry(v2.RandomHorizontalFlip, "Swap left and right", p=_CHANCE),
        _entry(v2.RandomVerticalFlip, "Swap top and bottom", p=_CHANCE),
    ],
    "Colour": [
        _entry(vistx.Invert, "Swap dark and light"),
        _entry(v2.RandomInvert, "Swap dark and light by chance", p=_CHANCE),
        _entry(
            v2.Grayscale,
            "Remove colour",
            num_output_channels=Choice(1, {1: 1, 3: 3}),
        ),
        _entry(
            v2.ColorJitter,
            "Vary brightness, contrast and colour",
            brightness=_JITTER,
            contrast=_JITTER,
            saturation=_JITTER,
            hue=_HUE,
        ),
        _entry(
            v2.RandomPhotometricDistort,
            "ColorJitter and swapped channels, by chance",
            brightness=_between(0.875, 1.125, 2),
            contrast=_between(0.5, 1.5, 2),
            saturation=_between(0.5, 1.5, 2),
            hue=replace(_HUE, default=(-0.05, 0.05), forms=(_RANGE,), optional=None),
            p=_CHANCE,
        ),
        _entry(v2.RandomGrayscale, "Remove colour by chance", p=replace(_CHANCE, default=0.1)),
        _entry(v2.RGB, "Grey to three channels"),
        _entry(v2.RandomChannelPermutation, "Swap the channels"),
        _entry(v2.RandomAutocontrast, "Stretch the contrast by chance", p=_CHANCE),
        _entry(v2.RandomEqualize, "Flatten the histogram by chance", p=_CHANCE),
        _entry(v2.RandomPosterize, "Keep fewer bits by chance", bits=_within(4, 0, 8), p=_CHANCE),
        _entry(
            v2.RandomSolarize,
            "Invert the light values by chance",
            threshold=_amount(128, 255, 0.5),
            p=_CHANCE,
        ),
    ],
    "Blur, noise and erasing": [
        _entry(
            v2.GaussianBlur,
            "Blur",
            kernel_size=Numbers(
                5, (("side",), ("width", "height")), (1, 51, 2), bounds=at_least(1)
            ),
            sigma=Numbers((0.1, 2.0), (("fixed",), _RANGE), (0.1, 8, 0.1), bounds=at_least(0)),
        ),
        _entry(
            v2.RandomAdjustSharpness,
            "Sharpen or soften by chance",
            sharpness_factor=_amount(2, 8),
            p=_CHANCE,
        ),
        _entry(
            v2.GaussianNoise,
            "Add noise to a tensor",
            sigma=_amount(0.1, 1),
            mean=Numbers(0.0, (("amount",),), (-1, 1, 0.01)),
            clip=Flag(True),
        ),
        _entry(
            v2.JPEG,
            "Compress and decode",
            quality=Numbers((30, 90), (("fixed",), _RANGE), (1, 100, 1), bounds=(1, 100)),
        ),
        _entry(
            v2.RandomErasing,
            "Blank a box of a tensor by chance",
            p=_CHANCE,
            scale=_between(0.02, 0.33, 1),
            ratio=_between(0.3, 3.3, 4),
            value=Fill(0, word="random"),
            inplace=Flag(False),
        ),
    ],
    "Policies and containers": [
        _entry(
            v2.AutoAugment,
            "A learned policy",
            policy=Choice("imagenet", {each.value: each for each in AutoAugmentPolicy}),
            **_POLICY,
        ),
        _entry(
            v2.RandAugment,
            "Random operations of one strength",
            num_ops=_within(2, 0, 32),
            magnitude=_within(9, 0, 999),
            num_magnitude_bins=_within(31, 2, 1000),
            **_POLICY,
        ),
        _entry(
            v2.TrivialAugmentWide,
            "One operation of any strength",
            num_magnitude_bins=_within(31, 2, 1000),
            **_POLICY,
        ),
        _entry(
            v2.AugMix,
            "Blend chains of operations",
            severity=_within(3, 1, 10),
            mixture_width=_within(3, 1, 8),
            chain_depth=_within(-1, -1, 8),
            alpha=replace(_amount(1.0, 4), always_float=True),
            all_ops=Flag(True),
            interpolation=_SMOOTH_WARPING,
            fill=Fill(None),
        ),
        _entry(v2.RandomApply, "Run these by chance", transforms=_inside("Grayscale"), p=_CHANCE),
        _entry(
            v2.RandomChoice,
            "Run one of these",
            transforms=_inside("Grayscale", "Identity"),
            p=Series(None),
        ),
        _entry(
            v2.RandomOrder,
            "Run these in any order",
            transforms=_inside("RandomInvert", "RandomAutocontrast"),
        ),
        _entry(v2.Compose, "Run these in order", transforms=_inside("Identity")),
        _entry(v2.Identity, "Do nothing"),
    ],
    "Tensor": [
        _entry(v2.ToImage, "PIL image to (C, H, W) tensor"),
        _entry(v2.ToDtype, "Change the dtype", dtype=_DTYPE, scale=Flag(True)),
        _entry(
            v2.Normalize,
            "Subtract the mean, divide by the std",
            mean=_per_channel((0.485, 0.456, 0.406), low=-1e9),
            std=_per_channel((0.229, 0.224, 0.225), low=1e-6),
            inplace=Flag(False),
        ),
        _entry(v2.ToTensor, "PIL image to a 0..1 tensor"),
        _entry(v2.PILToTensor, "PIL image to a uint8 tensor"),
        _entry(v2.ConvertImageDtype, "Change the dtype, and scale", dtype=_DTYPE),
        _entry(
            v2.ToPILImage, "Tensor to PIL image", mode=Choice(None, {mode: mode for mode in _MODES})
        ),
        _entry(v2.ToPureTensor, "Drop the tv_tensors class"),
    ],
    "Layout and video": [
        _entry(vistx.ConvertHWCtoCHW, "Channels first"),
        _entry(vistx.ConvertTHWCtoTCHW, "Frames, ready for image steps"),
        _entry(vistx.ConvertTHWCtoCTHW, "Frames, ready for a video model"),
        _entry(vistx.ConvertTCHWtoCTHW, "From image steps to a video model"),
        _entry(
            vistx.PadDimensions,
            "Zero-pad any dimension, such as time",
            dimension_sizes=Lengths((None, 16, None, None)),
            odd=_words("after", "before"),
        ),
        _entry(
            vistx.PackSlowFastPathways,
            "Split into slow and fast pathways",
            alpha=_count(4, "frames", 16),
        ),
        _entry(
            v2.UniformTemporalSubsample,
            "Keep evenly spaced frames of (T, C, H, W)",
            num_samples=_within(8, 1, 1024),
        ),
    ],
}

CATALOG = {entry.name: entry for entries in GROUPS.values() for entry in entries}
# The first API has the same arguments, for those classes that it has.
CATALOG |= {
    f"v1.{entry.cls.__name__}": replace(entry, cls=getattr(v1, entry.cls.__name__))
    for entry in CATALOG.values()
    if entry.library == "v2" and hasattr(v1, entry.cls.__name__)
}
