"""torchvision's random affine transforms, with `fill="border"` added."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from vistx._compat import call_kernel
from vistx.transforms._fill import (
    CheckedFill,
    Fill,
    FillColor,
    border_color,
    border_color_pil,
    check_fill,
    image_fill,
    label_fill,
)
from vistx.transforms._functional import ImageOrTarget, wrap_like

_Kernel = partial[Any]
"""A call of torchvision's `affine` or `rotate`, with all but the input and the fill bound."""

# float32 represents every value of an integer type of at most this many bytes.
_MOST_BYTES_FOR_FLOAT32 = 2


class RandomAffine(v2.RandomAffine):
    """Rotate, shift, scale and shear an (..., H, W) image at random, as `v2.RandomAffine` does.

    It draws the same random parameters. Unlike torchvision's class, it accepts `fill="border"`,
    never puts the image's fill into a label mask, and passes gradients with any fill.

    Args:
        degrees: The (min, max) of the angle. One number `d` means (-d, d).
        translate: The largest shift in x and in y, as fractions of the width and the height.
        scale: The (min, max) of the scale factor.
        shear: The range of the shear in degrees: one number, (x min, x max), or
            (x min, x max, y min, y max).
        interpolation: How images are resampled. Label masks take the nearest pixel.
        fill: What goes outside the image: a number, one for each channel, "border" for the median
            of each image's outermost pixels, or a dict of these by type. A label mask gets 0 unless
            a dict says otherwise, as `{tv_tensors.Mask: 255, "others": 0}` does. None is black.
        center: The (x, y) of the centre of rotation. By default it is the centre of the image.

    Example:
        >>> grey = torch.full((3, 48, 64), 200, dtype=torch.uint8)
        >>> RandomAffine(30, fill="border")(grey).unique().tolist()
        [200]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: InterpolationMode = InterpolationMode.NEAREST,
        fill: Fill | None = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(degrees, translate, scale, shear, interpolation, center=center)
        self.fill = None if fill is None else check_fill(fill)

    def transform(self, inpt: ImageOrTarget, params: dict[str, Any]) -> ImageOrTarget:
        """Warp one image or target by the drawn `params`."""
        kernel = partial(
            call_kernel,
            self,
            F.affine,
            **params,
            interpolation=self.interpolation,
            center=self.center,
        )
        return _warp(kernel, inpt, self.fill)


class RandomRotation(v2.RandomRotation):
    """Rotate an (..., H, W) image by a random angle, as `v2.RandomRotation` does.

    It draws the same random parameters. Unlike torchvision's class, it accepts `fill="border"`,
    never puts the image's fill into a label mask, and passes gradients with any fill.

    Args:
        degrees: The (min, max) of the angle. One number `d` means (-d, d).
        interpolation: How images are resampled. Label masks take the nearest pixel.
        expand: Whether the output grows to hold the whole rotated image.
        center: The (x, y) of the centre of rotation. By default it is the centre of the image.
        fill: What goes outside the image: a number, one for each channel, "border" for the median
            of each image's outermost pixels, or a dict of these by type. A label mask gets 0 unless
            a dict says otherwise, as `{tv_tensors.Mask: 255, "others": 0}` does. None is black.

    Example:
        >>> grey = torch.full((3, 48, 64), 200, dtype=torch.uint8)
        >>> RandomRotation(30, expand=True, fill="border")(grey).unique().tolist()
        [200]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: InterpolationMode = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill | None = 0,
    ) -> None:
        super().__init__(degrees, interpolation, expand, center)
        self.fill = None if fill is None else check_fill(fill)

    def transform(self, inpt: ImageOrTarget, params: dict[str, Any]) -> ImageOrTarget:
        """Rotate one image or target by the drawn `params`."""
        kernel = partial(
            call_kernel,
            self,
            F.rotate,
            **params,
            interpolation=self.interpolation,
            expand=self.expand,
            center=self.center,
        )
        return _warp(kernel, inpt, self.fill)


def _warp(kernel: _Kernel, inpt: ImageOrTarget, fill: CheckedFill | None) -> ImageOrTarget:
    """Apply the kernel to one image or target, with the part of `fill` that is meant for it."""
    if isinstance(inpt, tv_tensors.Mask):
        return kernel(inpt, fill=label_fill(fill))

    color = None if fill is None else image_fill(inpt, fill)
    if isinstance(inpt, PIL.Image.Image):
        return _warp_pil(kernel, inpt, color)
    if type(inpt) is torch.Tensor and inpt.ndim == 2:  # the kernel needs a channel dimension
        return _warp_tensor(kernel, inpt[None], color)[0]
    if F.is_pure_tensor(inpt) or isinstance(inpt, tv_tensors.Image | tv_tensors.Video):
        return _warp_tensor(kernel, inpt, color)
    return kernel(inpt, fill=None)


def _warp_pil(kernel: _Kernel, image: PIL.Image.Image, color: FillColor | None) -> PIL.Image.Image:
    if color == "border":
        bands = border_color_pil(image)
        color = bands if len(bands) > 1 else bands[0]
    return kernel(image, fill=color)


def _warp_tensor(kernel: _Kernel, image: torch.Tensor, color: FillColor | None) -> torch.Tensor:
    if color == "border":
        return wrap_like(image, _warp_on_border(kernel, image.as_subclass(torch.Tensor)))
    if image.requires_grad and color is not None:
        return wrap_like(image, _warp_with_gradient(kernel, image.as_subclass(torch.Tensor), color))
    return kernel(image, fill=color)


def _warp_with_gradient(kernel: _Kernel, pixels: torch.Tensor, color: FillColor) -> torch.Tensor:
    """Warp, and blend in the fill as torchvision does.

    torchvision does that blend in place, and so cannot differentiate it. The result is the same as
    its own, including the dark seam that `_warp_on_border` avoids.
    """
    background = pixels.new_tensor(color).view(-1, 1, 1)
    image_share = kernel(pixels.new_ones(1, *pixels.shape[-2:]), fill=None)
    warped = kernel(pixels, fill=None)
    return (warped - background) * image_share + background


def _warp_on_border(kernel: _Kernel, pixels: torch.Tensor) -> torch.Tensor:
    """Warp (..., C, H, W) pixels, filling each plane with the colour of its own border."""
    is_nearest = kernel.keywords["interpolation"] in (InterpolationMode.NEAREST, "nearest")
    if is_nearest and not pixels.requires_grad:
        # Nothing is blended, so there is no seam to avoid.
        # The kernel takes one fill for each channel, so every plane of a batch becomes a channel.
        planes = pixels.flatten(end_dim=-3)
        warped = kernel(planes, fill=border_color(planes).tolist())
        return warped.unflatten(0, pixels.shape[:-2])

    # torchvision blends an edge pixel with black before its fill, which draws a dark seam. So the
    # border colour is subtracted, which makes the border zero, and is added back afterwards.
    dtype = _float_dtype_for(pixels)
    background = border_color(pixels)[..., None, None].to(dtype)
    warped = kernel(pixels.to(dtype) - background, fill=None) + background
    if not pixels.is_floating_point():
        warped = warped.round()
    return warped.to(pixels.dtype)


def _float_dtype_for(pixels: torch.Tensor) -> torch.dtype:
    """Return a float dtype that represents these pixels exactly, if their device has one."""
    if pixels.is_floating_point():
        return pixels.dtype
    if pixels.element_size() > _MOST_BYTES_FOR_FLOAT32 and not pixels.is_mps:  # MPS has no float64
        return torch.float64
    return torch.float32
