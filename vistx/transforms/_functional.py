"""Versions of torchvision's `resize` and `pad` that also handle the cases where it fails.

Each takes a PIL image, an (..., H, W) tensor or a `tv_tensors` object, and returns the same type.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from vistx.errors import VistxError
from vistx.transforms._fill import (
    CheckedFill,
    FillColor,
    border_color,
    border_color_pil,
    image_fill,
    label_fill,
)
from vistx.transforms._sizes import Padding, Size

ImageOrTarget = PIL.Image.Image | torch.Tensor
"""One input of a transform. Label masks, boxes and key points are subclasses of Tensor."""

IMAGE_TYPES = (PIL.Image.Image, F.is_pure_tensor, tv_tensors.Image, tv_tensors.Video)
"""The inputs that are images, for `transforms_only`, which takes types and predicates."""
COORDINATE_TYPES = (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)
"""The targets that contain coordinates rather than pixels."""

PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]
PADDING_MODES: tuple[PaddingMode, ...] = get_args(PaddingMode)


def wrap_like(original: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    """Return `pixels` as the same type of `tv_tensors` object as `original`, if that is one."""
    if isinstance(original, tv_tensors.TVTensor):
        return tv_tensors.wrap(pixels, like=original)
    return pixels


def resize(inpt: ImageOrTarget, size: Size, interpolation: InterpolationMode) -> ImageOrTarget:
    """Resize an image or a target to `size`, with antialiasing.

    A Mask is resized exactly as torchvision resizes it. `resize_labels` is for mapping one back.
    """
    if isinstance(inpt, torch.Tensor) and _torchvision_fails_to_resize(inpt, size):
        return _resize_through_floats(inpt, size, interpolation)
    return F.resize(inpt, list(size), interpolation, antialias=True)


def _torchvision_fails_to_resize(tensor: torch.Tensor, size: Size) -> bool:
    if isinstance(tensor, (tv_tensors.Mask, *COORDINATE_TYPES)):
        return False
    # torchvision needs a channel dimension. It truncates uint16 and lets an overshoot wrap around.
    # Its antialiasing gives wrong values for a result of one column.
    return tensor.ndim <= 2 or tensor.dtype == torch.uint16 or size[1] <= 1


def _resize_through_floats(
    image: torch.Tensor, size: Size, interpolation: InterpolationMode
) -> torch.Tensor:
    pixels = image.as_subclass(torch.Tensor)
    planes = pixels[None]
    if not pixels.is_floating_point():
        planes = planes.float()

    height, width = size
    if width == 1:  # a result of one row is correct, so resize the transposed image
        planes = F.resize(planes.mT, [1, height], interpolation, antialias=True).mT
    else:
        planes = F.resize(planes, [height, width], interpolation, antialias=True)

    # A bool is not rounded: as in torchvision, any blend with True is True.
    if not pixels.is_floating_point() and pixels.dtype != torch.bool:
        limits = torch.iinfo(pixels.dtype)
        planes = planes.round().clamp(limits.min, limits.max)
    return wrap_like(image, planes[0].to(pixels.dtype))


def resize_labels(labels: torch.Tensor, size: Size) -> torch.Tensor:
    """Resize (..., H, W) labels, giving each new pixel the label that is under its centre.

    torchvision takes the label under a pixel's top left corner, which shifts a mask. From 4 pixels
    to 2 it keeps pixels 0 and 2, where this function keeps 1 and 3.
    """
    old_height, old_width = labels.shape[-2:]
    rows = _indices_under_centres(old_height, size[0], labels.device)
    columns = _indices_under_centres(old_width, size[1], labels.device)
    return wrap_like(labels, labels.as_subclass(torch.Tensor)[..., rows[:, None], columns])


def _indices_under_centres(old_length: int, new_length: int, device: torch.device) -> torch.Tensor:
    """Return floor((i + 0.5) * old_length / new_length) for each new pixel i, in integers."""
    doubled_centres = torch.arange(new_length, device=device) * 2 + 1
    return doubled_centres * old_length // (2 * new_length)


def pad(
    inpt: ImageOrTarget, padding: Padding, fill: CheckedFill, mode: PaddingMode
) -> ImageOrTarget:
    """Pad an image or a label mask, or shift boxes or key points to match.

    Unlike torchvision's, it may mirror further than the image is wide, and takes `fill="border"`
    for one constant colour: the median of the outermost pixels.
    """
    if isinstance(inpt, PIL.Image.Image):
        if mode == "constant":
            return _pad_pil_with_color(inpt, padding, image_fill(inpt, fill))
        return _pad_pil_with_own_pixels(inpt, padding, mode)
    if isinstance(inpt, COORDINATE_TYPES):
        return F.pad(inpt, list(padding))

    color: FillColor
    if isinstance(inpt, tv_tensors.Mask):
        color = label_fill(fill)
        if isinstance(fill, dict) and tv_tensors.Mask in fill:
            mode = "constant"  # an explicit fill for masks applies even if the image is mirrored
    else:
        color = image_fill(inpt, fill)

    pixels = inpt if type(inpt) is torch.Tensor else inpt.as_subclass(torch.Tensor)
    if mode == "constant":
        return wrap_like(inpt, _pad_with_color(pixels, padding, color))
    return wrap_like(inpt, _pad_with_own_pixels(pixels, padding, mode))


def _pad_pil_with_own_pixels(
    image: PIL.Image.Image, padding: Padding, mode: PaddingMode
) -> PIL.Image.Image:
    padded = F.pad(image, list(padding), padding_mode=mode)
    if padded.mode != image.mode:  # torchvision goes through NumPy, where CMYK looks like RGBA
        return PIL.Image.frombytes(image.mode, padded.size, padded.tobytes())
    return padded


def _pad_pil_with_color(
    image: PIL.Image.Image, padding: Padding, color: FillColor
) -> PIL.Image.Image:
    left, top, right, bottom = padding
    width = left + image.width + right
    height = top + image.height + bottom
    padded = PIL.Image.new(image.mode, (width, height), _pil_color(image, color))
    if image.palette:
        padded.putpalette(image.palette)
    padded.paste(image, (left, top))
    return padded


def _pil_color(image: PIL.Image.Image, color: FillColor) -> float | tuple[float, ...]:
    """Return a colour in the form that Pillow takes for this image's mode, or raise."""
    if color == "border":
        color = border_color_pil(image)
    values = (color,) if isinstance(color, (int, float)) else tuple(color)

    bands = PIL.Image.getmodebands(image.mode)
    _check_channels(values, bands)
    has_8_bits = not image.mode.startswith(("F", "I"))
    if has_8_bits:
        for value in values:
            _check_range(value, torch.uint8)

    if image.mode != "F":
        values = tuple(map(int, values))
    if bands == 1:
        return values[0]
    if len(values) == 1:
        return values * bands
    return values


def _pad_with_color(pixels: torch.Tensor, padding: Padding, color: FillColor) -> torch.Tensor:
    left, top, right, bottom = padding
    if isinstance(color, int | float):
        _check_range(color, pixels.dtype)
        return torch.nn.functional.pad(pixels, (left, right, top, bottom), value=color)

    if color == "border":
        plane_colors = border_color(pixels)
    else:
        channels = pixels.shape[-3] if pixels.ndim > 2 else 1
        _check_channels(color, channels)
        for value in color:
            _check_range(value, pixels.dtype)
        plane_colors = torch.tensor(color).to(pixels).squeeze()

    *leading, height, width = pixels.shape
    padded = pixels.new_empty((*leading, top + height + bottom, left + width + right))
    padded[...] = plane_colors[..., None, None]
    padded[..., top : top + height, left : left + width] = pixels
    return padded


def _pad_with_own_pixels(pixels: torch.Tensor, padding: Padding, mode: PaddingMode) -> torch.Tensor:
    """Pad by repeating the edge of the image, or by mirroring the image."""
    left, top, right, bottom = padding
    height, width = pixels.shape[-2:]

    # torchvision's kernel mirrors only once, and converts integers to float32.
    is_mirrored_once = max(top, bottom) < height and max(left, right) < width
    survives_float32 = pixels.is_floating_point() or pixels.dtype == torch.uint8
    if is_mirrored_once and survives_float32:
        if mode == "symmetric" or pixels.ndim != 3:
            # torch's own pad has no "symmetric", and limits the number of dimensions. The added
            # dimension lets torchvision take an (H, W) image.
            return F.pad_image(pixels[None], list(padding), padding_mode=mode)[0]
        torch_mode = "replicate" if mode == "edge" else mode
        return torch.nn.functional.pad(pixels, (left, right, top, bottom), torch_mode)

    rows = _source_indices(height, top, bottom, mode).to(pixels.device)
    columns = _source_indices(width, left, right, mode).to(pixels.device)
    if pixels.dtype == torch.uint16:  # older torch cannot index it
        return pixels.view(torch.int16)[..., rows[:, None], columns].view(torch.uint16)
    return pixels[..., rows[:, None], columns]


def _source_indices(length: int, before: int, after: int, mode: PaddingMode) -> torch.Tensor:
    """Return the index that each position of a padded row or column copies from.

    Reflecting 3 pixels by 2 on each side gives [2, 1, 0, 1, 2, 1, 0]. torchvision pads PIL images
    with `np.pad` too, so tensors and PIL images agree.
    """
    return torch.from_numpy(np.pad(np.arange(length), (before, after), mode))


def _check_channels(color: Sequence[float], channels: int) -> None:
    if len(color) not in (1, channels):
        raise VistxError(
            f"fill needs one number, or one for each of {channels} channels, got {color}"
        )


def _check_range(value: float, dtype: torch.dtype) -> None:
    """Raise if pixels of an integer `dtype` cannot hold this fill. One like 127.5 is truncated."""
    if not value or dtype.is_floating_point or dtype == torch.bool:
        return
    limits = torch.iinfo(dtype)
    is_fraction = 0 < value < 1  # which is meant for a float image, and would come out as 0
    if is_fraction or not limits.min <= value <= limits.max:
        raise VistxError(
            f"fill must be a whole number from {limits.min} to {limits.max} for {dtype}, "
            f"got {value}"
        )
