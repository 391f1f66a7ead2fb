"""Transforms that change values and leave every pixel in its place."""

from typing import Any

import PIL.Image
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from vistx._compat import transforms_only
from vistx.errors import VistxError
from vistx.transforms._functional import IMAGES, like


@transforms_only(*IMAGES)
class Invert(v2.Transform):
    """Swap dark and light in an (..., H, W) image. Targets and PIL's alpha stay as they are."""

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, PIL.Image.Image):
            return _invert_pil(inpt)
        if inpt.dtype == torch.uint16:  # not every torch has bitwise kernels for it
            return like(inpt, (65535 - inpt.to(torch.int32)).to(torch.uint16))
        return F.invert(inpt)


def _invert_pil(image: PIL.Image.Image) -> PIL.Image.Image:
    if image.mode in ("1", "L", "RGB"):
        return F.invert(image)
    if image.mode in ("LA", "RGBA"):
        *colors, alpha = image.split()
        return PIL.Image.merge(image.mode, [*map(F.invert, colors), alpha])
    raise VistxError(
        "Invert takes grey and RGB PIL images; read the file with vistx.read_image or "
        f"vistx.read_tensor, got mode {image.mode!r}"
    )
