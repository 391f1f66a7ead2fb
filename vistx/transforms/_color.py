"""Transforms that change values and leave every pixel in its place."""

from typing import Any

import PIL.Image
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from vistx._compat import transforms_only
from vistx.errors import VistxError
from vistx.transforms._functional import IMAGE_TYPES, ImageOrTarget, wrap_like

_UINT16_WHITE = torch.iinfo(torch.uint16).max


@transforms_only(*IMAGE_TYPES)
class Invert(v2.Transform):
    """Swap dark and light in a PIL image or an (..., H, W) tensor.

    Floats are assumed to be in 0..1. Label masks, boxes, key points and the alpha of a PIL image
    stay as they are.

    Example:
        >>> Invert()(torch.tensor([[[0, 55, 255]]], dtype=torch.uint8)).tolist()
        [[[255, 200, 0]]]
    """

    def transform(self, inpt: ImageOrTarget, params: dict[str, Any]) -> ImageOrTarget:
        """Invert one image."""
        if isinstance(inpt, PIL.Image.Image):
            return _invert_pil(inpt)
        if inpt.dtype == torch.uint16:  # not every torch has bitwise kernels for it
            inverted = _UINT16_WHITE - inpt.to(torch.int32)
            return wrap_like(inpt, inverted.to(torch.uint16))
        return F.invert(inpt)


def _invert_pil(image: PIL.Image.Image) -> PIL.Image.Image:
    if image.mode in ("1", "L", "RGB"):
        return F.invert(image)
    if image.mode in ("LA", "RGBA"):
        *bands, alpha = image.split()
        inverted = [F.invert(band) for band in bands]
        return PIL.Image.merge(image.mode, [*inverted, alpha])
    raise VistxError(
        "Invert takes grey and RGB PIL images; read the file with vistx.read_image or "
        f"vistx.read_tensor, got mode {image.mode!r}"
    )
