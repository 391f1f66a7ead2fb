"""A fill says what goes into padding: a number, a colour, or the colour of the image's border."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from vistx.errors import VistxError

FillColor = float | Sequence[float] | Literal["border"]
"""One number for all channels, one for each channel, or "border"."""
Fill = FillColor | Mapping[type | str, FillColor]
"""One colour, or a colour for each type of input, as in `{tv_tensors.Mask: 255, "others": 0}`."""
CheckedFill = FillColor | dict[type | str, FillColor]
"""A `Fill` that `check_fill` has returned: its numbers are plain, and any mapping is a dict."""

# An image with a side this short has no inside: all of its pixels are on the border.
_ALL_BORDER_SIDE = 2


def check_fill(fill: object) -> CheckedFill:
    """Return a `fill` argument in plain Python numbers, or raise if it is invalid.

    torchvision's kernels do not accept other numbers, such as NumPy's.
    """
    if not isinstance(fill, Mapping):
        return _check_color(fill)

    for key in fill:
        if key != "others" and not isinstance(key, type):
            raise VistxError(
                f'the keys of fill must be types, such as tv_tensors.Mask, or "others", got {key!r}'
            )
    colors = {key: _check_color(color) for key, color in fill.items()}
    label = colors.get(tv_tensors.Mask, 0)
    if not isinstance(label, Real):
        raise VistxError(f"the fill of a label mask must be one number, got {label!r}")
    return colors


def _check_color(color: object) -> FillColor:
    if isinstance(color, Real):
        return np.asarray(color).item()  # a NumPy scalar becomes Python's
    if isinstance(color, str) and color == "border":
        return "border"
    if isinstance(color, tuple | list) and color and all(isinstance(part, Real) for part in color):
        return tuple(np.asarray(color).tolist())
    raise VistxError(
        f'fill must be a number, one number for each channel or "border", got {color!r}'
    )


def image_fill(image: object, fill: CheckedFill) -> FillColor:
    """Return the colour that `fill` gives to an image, chosen by type as torchvision does."""
    if not isinstance(fill, dict):
        return fill
    image_type = type(image)
    if isinstance(image, PIL.Image.Image):
        # Image.open returns subclasses, which torchvision's lookup by exact type would miss.
        image_type = PIL.Image.Image
    return fill.get(image_type, fill.get("others", 0))


def label_fill(fill: CheckedFill | None) -> float:
    """Return the class that `fill` gives to a label mask, which is 0 unless a dict names one.

    A fill that is not a dict is a colour for the image, and would mean nothing as a class. In a
    dict, "others" covers masks too, as in torchvision, but only if it is one number.
    """
    if not isinstance(fill, dict):
        return 0
    label = fill.get(tv_tensors.Mask, fill.get("others"))
    if isinstance(label, int | float) and label:  # 0.0 becomes 0
        return label
    return 0


def border_color(image: torch.Tensor) -> torch.Tensor:
    """Return the median of the outermost pixels of each plane: (..., H, W) -> (...).

    For an even number of pixels, the median is the lower of the two middle values.
    """
    image = image.as_subclass(torch.Tensor)
    if min(image.shape[-2:]) <= _ALL_BORDER_SIDE:
        border = image.flatten(-2)
    else:
        top = image[..., 0, :]
        bottom = image[..., -1, :]
        left = image[..., 1:-1, 0]
        right = image[..., 1:-1, -1]
        border = torch.cat([top, bottom, left, right], dim=-1)

    if border.dtype in (torch.bool, torch.uint16):  # for which median has no kernel
        border = border.int()
    return border.median(dim=-1).values.to(image.dtype)


def border_color_pil(image: PIL.Image.Image) -> list[float]:
    """Return the `border_color` of each band of a PIL image, without copying its inside."""
    width, height = image.size
    if min(width, height) <= _ALL_BORDER_SIDE:
        boxes = [(0, 0, width, height)]
    else:
        top = (0, 0, width, 1)
        bottom = (0, height - 1, width, height)
        left = (0, 1, 1, height - 1)
        right = (width - 1, 1, width, height - 1)
        boxes = [top, bottom, left, right]

    bands = len(image.getbands())
    border = np.concatenate([np.asarray(image.crop(box)).reshape(-1, bands) for box in boxes])
    middle = (len(border) - 1) // 2
    return np.partition(border, middle, axis=0)[middle].tolist()
