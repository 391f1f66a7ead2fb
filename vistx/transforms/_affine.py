"""torchvision's random affine transforms, with fill="border" added."""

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
    Fill,
    border_color,
    border_color_pil,
    check_fill,
    fill_for,
    label_fill,
)
from vistx.transforms._functional import like


class RandomAffine(v2.RandomAffine):
    """`v2.RandomAffine`, whose `fill` may also be "border": each image's own border colour."""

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

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        options = {"interpolation": self.interpolation, "center": self.center}
        return _warp(partial(call_kernel, self, F.affine, **params, **options), inpt, self.fill)


class RandomRotation(v2.RandomRotation):
    """`v2.RandomRotation`, whose `fill` may also be "border": each image's own border colour."""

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

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        options = {
            "interpolation": self.interpolation,
            "expand": self.expand,
            "center": self.center,
        }
        return _warp(partial(call_kernel, self, F.rotate, **params, **options), inpt, self.fill)


def _warp(kernel: partial[Any], inpt: Any, fill: Any) -> Any:
    if isinstance(inpt, tv_tensors.Mask):
        return kernel(inpt, fill=label_fill(fill) or 0)
    if type(inpt) is torch.Tensor and inpt.ndim == 2:
        return _warp(kernel, inpt[None], fill)[0]

    color = fill_for(inpt, fill)
    if isinstance(inpt, PIL.Image.Image):
        if color == "border":
            bands = border_color_pil(inpt)
            color = bands if len(bands) > 1 else bands[0]
        return kernel(inpt, fill=color)
    if not (F.is_pure_tensor(inpt) or isinstance(inpt, tv_tensors.Image | tv_tensors.Video)):
        return kernel(inpt, fill=None)
    if color == "border":
        return like(inpt, _warp_on_border(kernel, inpt.as_subclass(torch.Tensor)))
    if inpt.requires_grad and color is not None:
        # torchvision's own blend, which it does in place and so cannot differentiate.
        pixels = inpt.as_subclass(torch.Tensor)
        ground = pixels.new_tensor(color).view(-1, 1, 1)
        share = kernel(pixels.new_ones(1, *pixels.shape[-2:]), fill=None)
        return like(inpt, (kernel(pixels, fill=None) - ground) * share + ground)
    return kernel(inpt, fill=color)


def _warp_on_border(kernel: partial[Any], pixels: torch.Tensor) -> torch.Tensor:
    is_nearest = kernel.keywords["interpolation"] in (InterpolationMode.NEAREST, "nearest")
    if is_nearest and not pixels.requires_grad:
        # The kernel takes one fill for each channel, so every plane of a batch becomes a channel.
        planes = pixels.flatten(end_dim=-3)
        return kernel(planes, fill=border_color(planes).tolist()).unflatten(0, pixels.shape[:-2])
    # torchvision blends an edge pixel with black before its fill, which draws a dark seam.
    precise = torch.float64 if pixels.element_size() > 2 else torch.float32
    dtype = pixels.dtype if pixels.is_floating_point() else precise
    ground = border_color(pixels)[..., None, None].to(dtype)
    warped = kernel(pixels.to(dtype) - ground, fill=None) + ground
    return (warped if pixels.is_floating_point() else warped.round()).to(pixels.dtype)
