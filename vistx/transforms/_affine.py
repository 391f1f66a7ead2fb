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
from vistx.transforms import _fill
from vistx.transforms._fill import Fill, check_fill
from vistx.transforms._functional import like


class RandomAffine(v2.RandomAffine):
    """`v2.RandomAffine` for (..., H, W) images, with one more fill.

    Args:
        degrees, translate, scale, shear, interpolation, center: As in torchvision.
        fill: May also be "border": each image's own border colour.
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

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        options = {"interpolation": self.interpolation, "center": self.center}
        return _warp(partial(call_kernel, self, F.affine, **params, **options), inpt, self.fill)


class RandomRotation(v2.RandomRotation):
    """`v2.RandomRotation` for (..., H, W) images, with one more fill.

    Args:
        degrees, interpolation, expand, center: As in torchvision.
        fill: May also be "border": each image's own border colour.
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

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        options = {name: getattr(self, name) for name in ("interpolation", "expand", "center")}
        return _warp(partial(call_kernel, self, F.rotate, **params, **options), inpt, self.fill)


def _warp(kernel: partial[Any], inpt: Any, fill: Any) -> Any:
    if isinstance(inpt, tv_tensors.Mask):
        return kernel(inpt, fill=_fill.label_fill(fill) or 0)
    if type(inpt) is torch.Tensor and inpt.ndim == 2:
        return _warp(kernel, inpt[None], fill)[0]

    color = _fill.fill_for(inpt, fill)
    if isinstance(inpt, PIL.Image.Image):
        if color == "border":
            bands = _fill.border_color_pil(inpt)
            color = bands if len(bands) > 1 else bands[0]
        return kernel(inpt, fill=color)
    if not (F.is_pure_tensor(inpt) or isinstance(inpt, tv_tensors.Image | tv_tensors.Video)):
        return kernel(inpt, fill=None)
    if color == "border":
        return like(inpt, _warp_on_border(kernel, inpt.as_subclass(torch.Tensor)))
    if inpt.requires_grad and color is not None:
        # torchvision's own blend, which it does in place and so cannot differentiate.
        pixels = inpt.as_subclass(torch.Tensor)
        background = pixels.new_tensor(color).view(-1, 1, 1)
        share = kernel(pixels.new_ones(1, *pixels.shape[-2:]), fill=None)
        return like(inpt, (kernel(pixels, fill=None) - background) * share + background)
    return kernel(inpt, fill=color)


def _warp_on_border(kernel: partial[Any], pixels: torch.Tensor) -> torch.Tensor:
    is_nearest = kernel.keywords["interpolation"] in (InterpolationMode.NEAREST, "nearest")
    if is_nearest and not pixels.requires_grad:
        # The kernel takes one fill for each channel, so every plane of a batch becomes a channel.
        planes = pixels.flatten(end_dim=-3)
        return kernel(planes, fill=_fill.border_color(planes).tolist()).unflatten(
            0, pixels.shape[:-2]
        )
    # torchvision blends an edge pixel with black before its fill, which draws a dark seam.
    needs_double = pixels.element_size() > 2 and not pixels.is_mps  # which has no float64
    precise = torch.float64 if needs_double else torch.float32
    dtype = pixels.dtype if pixels.is_floating_point() else precise
    background = _fill.border_color(pixels)[..., None, None].to(dtype)
    warped = kernel(pixels.to(dtype) - background, fill=None) + background
    return (warped if pixels.is_floating_point() else warped.round()).to(pixels.dtype)
