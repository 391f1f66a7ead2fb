"""torchvision's resize and pad, extended to the cases where they fail."""

from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from vistx.errors import VistxError
from vistx.transforms._fill import border_color, border_color_pil, fill_for, label_fill
from vistx.transforms._sizes import Padding, Size

IMAGES = (PIL.Image.Image, F.is_pure_tensor, tv_tensors.Image, tv_tensors.Video)
COORDINATES = (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def resize(inpt: Any, size: Size, interpolation: InterpolationMode) -> Any:
    if isinstance(inpt, (PIL.Image.Image, tv_tensors.Mask, *COORDINATES)) or (
        inpt.ndim > 2 and inpt.dtype != torch.uint16 and size[1] > 1
    ):
        return F.resize(inpt, list(size), interpolation, antialias=True)

    # Through floats, because torchvision truncates uint16 and lets its overshoot wrap around.
    pixels = inpt.as_subclass(torch.Tensor)
    planes = (pixels if pixels.is_floating_point() else pixels.float())[None]
    if size[1] == 1:  # torch's antialiasing gives wrong values for one column, but not for one row
        planes = F.resize(planes.mT, [1, size[0]], interpolation, antialias=True).mT
    else:
        planes = F.resize(planes, list(size), interpolation, antialias=True)
    if not pixels.is_floating_point() and pixels.dtype != torch.bool:
        planes = planes.round().clamp(torch.iinfo(pixels.dtype).min, torch.iinfo(pixels.dtype).max)
    return like(inpt, planes[0].to(pixels.dtype))


def resize_labels(labels: torch.Tensor, size: Size) -> torch.Tensor:
    """From the pixel under each centre. torchvision's takes the corner, which shifts a mask."""
    rows, columns = (
        (torch.arange(new, device=labels.device) * 2 + 1) * old // (2 * new)
        for old, new in zip(labels.shape[-2:], size, strict=True)
    )
    return like(labels, labels.as_subclass(torch.Tensor)[..., rows[:, None], columns])


def pad(inpt: Any, padding: Padding, fill: Any, mode: str) -> Any:
    if isinstance(inpt, PIL.Image.Image):
        return _pad_pil(inpt, padding, fill_for(inpt, fill), mode)
    if isinstance(inpt, COORDINATES):
        return F.pad(inpt, list(padding))
    if not isinstance(inpt, tv_tensors.Mask):
        color = fill_for(inpt, fill)
    else:
        color = label_fill(fill) or 0
        if isinstance(fill, dict) and tv_tensors.Mask in fill:
            mode = "constant"

    pixels = inpt if type(inpt) is torch.Tensor else inpt.as_subclass(torch.Tensor)
    if mode == "constant":
        return like(inpt, _pad_constant(pixels, padding, color))
    return like(inpt, _pad_with_own_pixels(pixels, padding, mode))


def like(inpt: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    """`pixels` as the same kind of tv_tensor as `inpt`."""
    return tv_tensors.wrap(pixels, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else pixels


def _pad_pil(image: PIL.Image.Image, padding: Padding, color: Any, mode: str) -> PIL.Image.Image:
    if mode != "constant":
        padded = F.pad(image, list(padding), padding_mode=mode)
        if padded.mode != image.mode:  # torchvision goes through NumPy, where CMYK looks like RGBA
            padded = PIL.Image.frombytes(image.mode, padded.size, padded.tobytes())
        return padded
    if color == "border":
        color = border_color_pil(image)
    bands = PIL.Image.getmodebands(image.mode)
    values = (color,) if isinstance(color, (int, float)) else tuple(color)
    _check_channels(values, bands)
    if image.mode[0] not in "FI":
        for value in values:
            _check_range(value, torch.uint8)
    values = (values if image.mode == "F" else tuple(map(int, values))) * (bands // len(values))

    left, top, right, bottom = padding
    size = left + image.width + right, top + image.height + bottom
    padded = PIL.Image.new(image.mode, size, values if bands > 1 else values[0])
    if image.palette:
        padded.putpalette(image.palette)
    padded.paste(image, (left, top))
    return padded


def _pad_constant(pixels: torch.Tensor, padding: Padding, color: Any) -> torch.Tensor:
    left, top, right, bottom = padding
    if isinstance(color, int | float):
        _check_range(color, pixels.dtype)
        return torch.nn.functional.pad(pixels, (left, right, top, bottom), value=color)

    if color == "border":
        colors = border_color(pixels)
    else:
        _check_channels(color, pixels.shape[-3] if pixels.ndim > 2 else 1)
        for value in color:
            _check_range(value, pixels.dtype)
        colors = torch.tensor(color).to(pixels).squeeze()
    height, width = pixels.shape[-2:]
    padded = pixels.new_empty((*pixels.shape[:-2], top + height + bottom, left + width + right))
    padded[...] = colors[..., None, None]
    padded[..., top : top + height, left : left + width] = pixels
    return padded


def _pad_with_own_pixels(pixels: torch.Tensor, padding: Padding, mode: str) -> torch.Tensor:
    left, top, right, bottom = padding
    height, width = pixels.shape[-2:]
    # torchvision mirrors only once, and takes integers through float32.
    is_mirrored_once = max(top, bottom) < height and max(left, right) < width
    if is_mirrored_once and (pixels.is_floating_point() or pixels.dtype == torch.uint8):
        if mode == "symmetric" or pixels.ndim != 3:
            return F.pad_image(pixels[None], list(padding), padding_mode=mode)[0]
        kernel = "replicate" if mode == "edge" else mode
        return torch.nn.functional.pad(pixels, (left, right, top, bottom), kernel)
    rows = _source_indices(height, top, bottom, mode).to(pixels.device)
    columns = _source_indices(width, left, right, mode).to(pixels.device)
    if pixels.dtype == torch.uint16:  # older torch cannot index it
        return pixels.view(torch.int16)[..., rows[:, None], columns].view(torch.uint16)
    return pixels[..., rows[:, None], columns]


def _source_indices(length: int, before: int, after: int, mode: Any) -> torch.Tensor:
    """Where each padded position copies from. PIL images go through np.pad too, so they agree."""
    return torch.from_numpy(np.pad(np.arange(length), (before, after), mode))


def _check_channels(color: Any, channels: int) -> None:
    if len(color) not in (1, channels):
        raise VistxError(
            f"fill needs one number, or one for each of {channels} channels, got {color}"
        )


def _check_range(value: float, dtype: torch.dtype) -> None:
    if value and not dtype.is_floating_point and dtype != torch.bool:
        info = torch.iinfo(dtype)
        # A fraction is meant for a float image, and would come out as 0.
        if not info.min <= value <= info.max or 0 < value < 1:
            raise VistxError(
                f"fill must be a whole number from {info.min} to {info.max} for {dtype}, "
                f"got {value}"
            )
