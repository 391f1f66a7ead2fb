"""Entries for the steps that reorder axes, or change the frames of a clip.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.

A padding mask is a bool tensor that is True at real pixels. It is (T, H, W) for a clip, with no
channel axis. To transform a mask as its clip was transformed, the functions here add a temporary
channel axis, or drop the channels from the step's arguments. Each returns a list, with one mask for
each clip that the step returns.
"""

import torch
from torchvision.transforms import v2

from vistx import transforms
from vistx.steps.effects import (
    UNKNOWN_MASKS,
    UNKNOWN_SIZE,
    AppliedStep,
    PaddingMasks,
    ReorderEffect,
    Shape,
    TemporalEffect,
)
from vistx.steps.entries.common import int_in_range, one_of, positive_int
from vistx.steps.entry import Entry
from vistx.steps.params import LengthsParam


def _pad_dimensions_masks(applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
    before = applied.before
    is_clip = len(before.axes) > 3
    if is_clip and applied.after.channels != before.channels:
        # Channels are rarely padded, so vistx's guess of the axes, such as "CTHW", may be wrong.
        return UNKNOWN_MASKS

    mask_sizes = []
    for size, axis in zip(applied.step.dimension_sizes, before.axes, strict=True):
        if axis != "C":
            mask_sizes.append(size)
    pad_mask = transforms.PadDimensions(mask_sizes, odd=applied.step.odd)
    return [pad_mask(mask)]


def _pad_dimensions_shape(step: transforms.PadDimensions, shape: Shape) -> Shape:
    if len(shape) != len(step.dimension_sizes):
        return shape
    pairs = zip(shape, step.dimension_sizes, strict=True)
    return tuple(max(length, least_length or 0) for length, least_length in pairs)


def _pathway_masks(applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
    slow, fast = applied.step(mask[None])
    return [slow[0], fast[0]]


def _subsample_masks(applied: AppliedStep, mask: torch.Tensor) -> PaddingMasks:
    if applied.before.axes not in ("TCHW", "THWC"):  # the step treats the first axis as time
        return UNKNOWN_MASKS
    subsampled = applied.step(mask[:, None])
    return [subsampled[:, 0]]


def _subsample_shape(step: v2.UniformTemporalSubsample, shape: Shape) -> Shape:
    """Return the result's shape, for the memory limit: frames repeat if the clip is short."""
    return step.num_samples, *shape[-3:]


# Depending on the axes, these steps may change the last two dimensions, so their size is unknown.
ENTRIES = [
    Entry(
        transforms.ConvertHWCtoCHW,
        summary="Channels first",
        effect=ReorderEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
    ),
    Entry(
        transforms.ConvertTHWCtoTCHW,
        summary="Frames, ready for image steps",
        effect=ReorderEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
    ),
    Entry(
        transforms.ConvertTHWCtoCTHW,
        summary="Frames, ready for a video model",
        effect=ReorderEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
    ),
    Entry(
        transforms.ConvertTCHWtoCTHW,
        summary="From image steps to a video model",
        effect=ReorderEffect(may_be_random=False, output_size=UNKNOWN_SIZE),
    ),
    Entry(
        transforms.PadDimensions,
        summary="Zero-pad any dimension, such as time",
        effect=TemporalEffect(
            may_be_random=False,
            output_size=UNKNOWN_SIZE,
            frame_masks=_pad_dimensions_masks,
            peak_shape_rule=_pad_dimensions_shape,
        ),
        params={
            "dimension_sizes": LengthsParam(default=(None, 16, None, None)),  # T of (C, T, H, W)
            # Which side gets the extra element of an uneven padding.
            "odd": one_of("after", "before"),
        },
    ),
    Entry(
        transforms.PackSlowFastPathways,
        summary="Split into slow and fast pathways",
        effect=TemporalEffect(
            may_be_random=False,
            output_size=UNKNOWN_SIZE,
            frame_masks=_pathway_masks,
            expected_axes="CTHW",
        ),
        params={"alpha": positive_int(label="frames", default=4, slider_high=16)},
    ),
    Entry(
        v2.UniformTemporalSubsample,
        summary="Keep evenly spaced frames of (T, C, H, W)",
        effect=TemporalEffect(
            may_be_random=False,
            output_size=UNKNOWN_SIZE,
            frame_masks=_subsample_masks,
            peak_shape_rule=_subsample_shape,
        ),
        params={"num_samples": int_in_range(default=8, low=1, high=1024)},
    ),
]
