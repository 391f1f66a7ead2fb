"""Name the axes of an image, and read its values whatever their order is.

The axes are a string with a letter for each dimension, such as "CHW", "HWC" or "THWC". C is for
channels, H for the height, W for the width and T for a clip's frames. N marks a dimension whose
meaning is not known.
"""

from typing import TypeGuard

import numpy as np
import PIL.Image
import torch

Image = PIL.Image.Image | torch.Tensor | np.ndarray
"""A still image or a clip."""

MAX_CHANNELS = 4
"""An axis no longer than RGBA's is more likely to hold channels than pixels or frames."""

MAX_UNIT_VALUE = 8
"""Floats on the scale of 0..1 stay below this even when normalised. Those on 0..255 pass it."""

# A longer axis still holds channels, as of heat maps, if both sides are over this many times as
# long as it is.
_MIN_SIDE_TO_CHANNELS = 2

# A grid with this spacing is cheap to read, and already differs somewhere in most images.
_QUICK_STRIDE = 16


def shape_of(image: object) -> tuple[int, ...]:
    """Return an array's shape, (C, H, W) for a PIL image, and () for anything without a shape."""
    if isinstance(image, PIL.Image.Image):
        channels = 3 if image.mode == "RGB" else len(image.getbands())
        width, height = image.size
        return channels, height, width
    return tuple(getattr(image, "shape", ()))


def is_image(value: object) -> TypeGuard[Image]:
    """Return whether a value is a PIL image, or an array or a tensor of two or more dimensions."""
    return isinstance(value, Image) and len(shape_of(value)) > 1


def torchvision_axes(image: Image) -> str:
    """Return the axes as torchvision takes them: "HW", "CHW", "TCHW", "NTCHW" and so on."""
    ndim = len(shape_of(image))
    return "TCHW"[-ndim:].rjust(ndim, "N")


def guess_axes(image: Image) -> str:
    """Guess the axes of an image from the user's code, by its type and shape.

    Where the shape leaves it open, an array has its channels last, and a tensor has them first.

    Example:
        >>> guess_axes(torch.zeros(48, 64, 3)), guess_axes(np.zeros((17, 48, 64)))
        ('HWC', 'CHW')
        >>> guess_axes(torch.zeros(3, 8, 48, 64)), guess_axes(torch.zeros(8, 3, 48, 64))
        ('CTHW', 'TCHW')
    """
    shape = shape_of(image)
    if isinstance(image, PIL.Image.Image) or len(shape) not in (3, 4):
        return torchvision_axes(image)

    starts_with_colors = len(shape) == 4 and shape[0] in (1, 3)
    if starts_with_colors and shape[1] > MAX_CHANNELS and shape[3] > MAX_CHANNELS:
        return "CTHW"

    first_may_be_channels = shape[-3] <= MAX_CHANNELS
    last_may_be_channels = shape[-1] <= MAX_CHANNELS
    if isinstance(image, np.ndarray):
        is_stack_of_planes = _MIN_SIDE_TO_CHANNELS * shape[-3] < min(shape[-2:])
        has_channels_last = last_may_be_channels or not (
            first_may_be_channels or is_stack_of_planes
        )
    else:
        has_channels_last = last_may_be_channels and not first_may_be_channels

    if has_channels_last:
        return "THWC"[-len(shape) :]
    return torchvision_axes(image)


def planes(image: Image, axes: str) -> np.ndarray:
    """Return an image's values as (C, H, W), without a copy if possible.

    A clip gives its middle frame.
    """
    if isinstance(image, PIL.Image.Image):
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if isinstance(image, torch.Tensor):
        if image.dtype == torch.bfloat16:  # NumPy has no such type
            image = image.float()
        image = image.numpy(force=True)

    index: list[slice | int] = []
    frame_axes = ""
    for axis, length in zip(axes, image.shape, strict=True):
        if axis in "CHW":
            index.append(slice(None))
            frame_axes += axis
        else:
            index.append(length // 2)
    frame = image[tuple(index)]

    order = [frame_axes.index(axis) for axis in "CHW" if axis in frame_axes]
    frame = frame.transpose(order)
    if "C" not in frame_axes:
        return frame[None]
    return frame


def is_one_color(values: np.ndarray) -> bool:
    """Return whether all pixels of a (C, H, W) array have the same colour."""
    for plane in values:  # one at a time is quicker where the channels are interleaved
        corner = plane[:1, :1]
        if not (plane[::_QUICK_STRIDE, ::_QUICK_STRIDE] == corner).all():
            return False
        if not (plane == corner).all():
            return False
    return True
