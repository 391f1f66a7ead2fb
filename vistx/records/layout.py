"""What each dimension of an image is: "CHW", "HWC", "THWC" and so on. N is one of no known use."""

from typing import TypeGuard

import numpy as np
import PIL.Image
import torch

Image = PIL.Image.Image | torch.Tensor | np.ndarray
"""A still or a clip."""


def shape_of(image: object) -> tuple[int, ...]:
    """A PIL image counts as (C, H, W)."""
    if isinstance(image, PIL.Image.Image):
        return 3 if image.mode == "RGB" else len(image.getbands()), *image.size[::-1]
    return tuple(getattr(image, "shape", ()))


def is_image(value: object) -> TypeGuard[Image]:
    return isinstance(value, Image) and len(shape_of(value)) > 1


def torchvision_axes(image: Image) -> str:
    ndim = len(shape_of(image))
    return "TCHW"[-ndim:].rjust(ndim, "N")


def guess_axes(image: Image) -> str:
    """As the shape suggests, for what comes from the user's code."""
    shape = shape_of(image)
    if isinstance(image, PIL.Image.Image) or len(shape) not in (3, 4):
        return torchvision_axes(image)
    if len(shape) == 4 and shape[0] in (1, 3) and shape[1] > 4 and shape[3] > 4:
        return "CTHW"
    if isinstance(image, np.ndarray):
        # More than four planes, as heat maps have, are first if they are far fewer than a side.
        is_stack = 2 * shape[-3] < min(shape[-2:])
        is_last = shape[-1] <= 4 or not (shape[-3] <= 4 or is_stack)
    else:
        is_last = shape[-1] <= 4 and shape[-3] > 4
    return "THWC"[-len(shape) :] if is_last else torchvision_axes(image)


def planes(image: Image, axes: str) -> np.ndarray:
    """As (C, H, W), without a copy where that can be. Of a clip, the middle frame."""
    if isinstance(image, PIL.Image.Image):
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    lengths = zip(axes, image.shape, strict=True)
    still = image[tuple(slice(None) if axis in "CHW" else n // 2 for axis, n in lengths)]
    kept = [axis for axis in axes if axis in "CHW"]
    ordered = still.transpose([kept.index(axis) for axis in "CHW" if axis in kept])
    return ordered if "C" in kept else ordered[None]


def is_plain(values: np.ndarray) -> bool:
    """Return whether (C, H, W) values are all of one colour."""
    for plane in values:  # one at a time is quicker where the channels are interleaved
        corner = plane[:1, :1]
        # A sparse grid tells most images from a plain one at once.
        if not ((plane[::16, ::16] == corner).all() and (plane == corner).all()):
            return False
    return True
