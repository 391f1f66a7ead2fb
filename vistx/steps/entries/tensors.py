"""Steps that change the type, the layout or the frames."""

from dataclasses import replace

import torch
from torchvision.transforms import v2

from vistx import transforms as vistx
from vistx.steps import effects
from vistx.steps.effects import Call, Masks, Normalize, Pointwise, Reorder, Shape, Temporal
from vistx.steps.entries.common import amount, count, within, words
from vistx.steps.entry import Entry
from vistx.steps.params import Choice, Flag, Lengths, Numbers, PerChannel, at_least


def _padded_frames(call: Call, mask: torch.Tensor) -> Masks:
    if len(call.before.axes) > 3 and call.after.channels != call.before.channels:
        return []  # what was taken for the channels may be time
    sizes = zip(call.step.dimension_sizes, call.before.axes, strict=True)
    return [vistx.PadDimensions([n for n, axis in sizes if axis != "C"], call.step.odd)(mask)]


def _padded_shape(step: vistx.PadDimensions, shape: Shape) -> Shape:
    if len(shape) != len(step.dimension_sizes):
        return shape
    return tuple(max(a, b or 0) for a, b in zip(shape, step.dimension_sizes, strict=True))


def _pathways(call: Call, mask: torch.Tensor) -> Masks:
    return [pathway[0] for pathway in call.step(mask[None])]


def _some_frames(call: Call, mask: torch.Tensor) -> Masks:
    return [call.step(mask[:, None])[:, 0]] if call.before.axes in ("TCHW", "THWC") else []


def _subsampled_shape(step: v2.UniformTemporalSubsample, shape: Shape) -> Shape:
    return step.num_samples, *shape[-3:]


def _per_channel(default: tuple[float, ...], low: float) -> Numbers:
    forms = (("all",), ("grey", "alpha"), ("R", "G", "B"), ("R", "G", "B", "A"))
    return PerChannel(default, forms, (0, 1, 0.001), bounds=at_least(low))


_CONVERTS, _REORDERS = Pointwise(draws=False), Reorder(draws=False, size=None)
_PASSES = effects.Identity(draws=False)
_FLOATS = ("float32", "float16", "bfloat16", "float64")
_INTEGERS = ("uint8", "uint16", "int16", "int32", "int64")
_DTYPE = Choice("float32", {name: getattr(torch, name) for name in _FLOATS + _INTEGERS})
_MODE = words(None, "L", "RGB", "RGBA", "LA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F")

GROUPS = {
    "Tensor": [
        Entry(v2.ToImage, "PIL image to (C, H, W) tensor", _CONVERTS),
        Entry(v2.ToDtype, "Change the dtype", _CONVERTS).takes(dtype=_DTYPE, scale=Flag(True)),
        Entry(v2.Normalize, "Subtract the mean, divide by the std", Normalize(draws=False)).takes(
            mean=_per_channel((0.485, 0.456, 0.406), low=-1000000000.0),
            std=_per_channel((0.229, 0.224, 0.225), low=1e-06),
            inplace=Flag(False),
        ),
        Entry(v2.ToTensor, "PIL image to a 0..1 tensor", _CONVERTS),
        Entry(v2.PILToTensor, "PIL image to a uint8 tensor", _CONVERTS),
        Entry(v2.ConvertImageDtype, "Change the dtype, and scale", _CONVERTS).takes(dtype=_DTYPE),
        Entry(v2.ToPILImage, "Tensor to PIL image", _CONVERTS).takes(mode=_MODE),
        Entry(v2.ToPureTensor, "Drop the tv_tensors class", _CONVERTS),
        Entry(v2.ClampBoundingBoxes, "Keep boxes inside the image", _PASSES).takes(
            clamping_mode=words("auto", "soft", "hard", None)
        ),
        Entry(v2.SanitizeBoundingBoxes, "Drop empty boxes", _PASSES, needs_targets=True).takes(
            min_size=replace(amount(1.0, 32, 0.5), bounds=at_least(1)),
            min_area=replace(amount(1.0, 1024, 0.5), bounds=at_least(1)),
            labels_getter=words("default", None),
        ),
    ],
    "Layout and video": [
        Entry(vistx.ConvertHWCtoCHW, "Channels first", _REORDERS),
        Entry(vistx.ConvertTHWCtoTCHW, "Frames, ready for image steps", _REORDERS),
        Entry(vistx.ConvertTHWCtoCTHW, "Frames, ready for a video model", _REORDERS),
        Entry(vistx.ConvertTCHWtoCTHW, "From image steps to a video model", _REORDERS),
        Entry(
            vistx.PadDimensions,
            "Zero-pad any dimension, such as time",
            Temporal(draws=False, size=None, frames=_padded_frames, peak=_padded_shape),
        ).takes(dimension_sizes=Lengths((None, 16, None, None)), odd=words("after", "before")),
        Entry(
            vistx.PackSlowFastPathways,
            "Split into slow and fast pathways",
            Temporal(draws=False, size=None, frames=_pathways, source="CTHW"),
        ).takes(alpha=count(4, "frames", 16)),
        Entry(
            v2.UniformTemporalSubsample,
            "Keep evenly spaced frames of (T, C, H, W)",
            Temporal(draws=False, size=None, frames=_some_frames, peak=_subsampled_shape),
        ).takes(num_samples=within(8, 1, 1024)),
    ],
}
