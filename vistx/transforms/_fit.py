"""Transforms that fit an image to a size: they resize it, pad it, or both.

All share one implementation, `ResizeAndPad`. Each says only which sizes an image goes through.
For an image of (100, 200), `Letterbox(64)` plans a resize to (32, 64) and a canvas of (64, 64).
The padding follows from that plan, 16 rows above and 16 below, and so does `restore`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from vistx._compat import transforms_only
from vistx.errors import VistxError, check_choice, check_int, check_size
from vistx.transforms._fill import Fill, check_fill
from vistx.transforms._functional import (
    COORDINATE_TYPES,
    IMAGE_TYPES,
    PADDING_MODES,
    ImageOrTarget,
    pad,
    resize,
    resize_labels,
)
from vistx.transforms._sizes import (
    ContentRegion,
    Size,
    padding_between,
    round_up,
    scale_to_fit,
    shrink_to_fit,
)

POSITIONS = ("center", "top-left")


class SizePlan(NamedTuple):
    """The size that an image is resized to, and the size that it is then padded to."""

    resized: Size
    canvas: Size


# Inputs of any other type are passed through.
@transforms_only(*IMAGE_TYPES, tv_tensors.Mask, *COORDINATE_TYPES)
class ResizeAndPad(v2.Transform):
    """The base of the transforms that resize an image and then pad it.

    A subclass implements `_plan`. It keeps each of its own arguments in an attribute of the same
    name, from which `repr` and the web app's pipeline editor read it.

    Args:
        fill, padding_mode, position, interpolation: See `Letterbox`.
    """

    def __init__(
        self,
        *,
        fill: Fill = 0,
        padding_mode: str = "constant",
        position: str = "center",
        interpolation: InterpolationMode | str = InterpolationMode.BILINEAR,
    ) -> None:
        super().__init__()
        self.fill = check_fill(fill)
        self.padding_mode = check_choice("padding_mode", padding_mode, PADDING_MODES)
        self.position = check_choice("position", position, POSITIONS)
        mode_name = getattr(interpolation, "value", interpolation)
        check_choice("interpolation", mode_name, [mode.value for mode in InterpolationMode])
        self.interpolation = InterpolationMode(mode_name)

    def _plan(self, size: Size) -> SizePlan:
        """Return the sizes that an image of `size` is resized to and padded to."""
        raise NotImplementedError

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """Return the "size" to resize to and the "padding" to add. Each is None if not needed."""
        if not flat_inputs:
            return {}
        size = self._common_size(flat_inputs)
        resized, canvas = self._plan(size)

        params: dict[str, object] = {"size": None, "padding": None}
        if resized != size:
            params["size"] = resized
        if canvas != resized:
            params["padding"] = padding_between(resized, canvas, self.position)
        return params

    def transform(self, inpt: ImageOrTarget, params: dict[str, Any]) -> ImageOrTarget:
        """Resize and pad one image or target."""
        if params["size"]:
            inpt = resize(inpt, params["size"], self.interpolation)
        if params["padding"]:
            inpt = pad(inpt, params["padding"], self.fill, self.padding_mode)
        return inpt

    def output_size(self, size: Size) -> Size:
        """Return the (height, width) that an image of `size` comes out with."""
        return self._plan(check_size("size", size)).canvas

    def restore(self, output: Any, original_size: Sequence[int]) -> Any:
        """Map an image, mask, boxes or key points from output coordinates to the original's.

        Args:
            output: One image or target of the size that this transform gives. A plain bool or
                int64 tensor, such as an argmax, is treated as a label mask.
            original_size: The (height, width) that went into this transform.

        Example:
            >>> prediction = torch.zeros(64, 64, dtype=torch.int64)
            >>> Letterbox(64).restore(prediction, (100, 200)).shape
            torch.Size([100, 200])
        """
        if not isinstance(output, PIL.Image.Image | torch.Tensor):
            raise VistxError(f"restore takes one image or target, got {type(output).__name__}")
        size = check_size("original_size", original_size)
        resized, canvas = self._plan(size)
        received = tuple(F.get_size(output))
        if received != canvas:
            raise VistxError(
                f"{type(self).__name__} turns {size} into {canvas}, so restore needs an output of "
                f"that size (boxes as tv_tensors.BoundingBoxes), got {received}"
            )

        padding = padding_between(resized, canvas, self.position)
        content = F.crop(output, padding.top, padding.left, *resized)
        if resized == size:
            return content
        is_prediction = F.is_pure_tensor(content) and content.dtype in (torch.bool, torch.int64)
        if is_prediction or isinstance(output, tv_tensors.Mask):
            return resize_labels(content, size)
        return resize(content, size, self.interpolation)

    def _common_size(self, flat_inputs: list[ImageOrTarget]) -> Size:
        """Return the size that all inputs share. Raise if they differ, or if it is empty."""
        sizes = [F.get_size(inpt) for inpt in flat_inputs]
        first = sizes[0]
        if 0 in first or any(size != first for size in sizes):
            received = ", ".join(str(tuple(size)) for size in sizes)
            raise VistxError(
                f"{type(self).__name__} needs an image and its targets to share one size that is "
                f"not empty, got {received}"
            )
        return first[0], first[1]

    def extra_repr(self) -> str:
        """Return the subclass's own arguments, and the shared ones that are not the default."""
        shared_defaults = ResizeAndPad.__init__.__kwdefaults__ or {}
        arguments = {}
        for name, value in vars(self).items():
            is_nn_module_state = name == "training" or name.startswith("_")
            if not is_nn_module_state and name not in shared_defaults:
                arguments[name] = value
        for name, default in shared_defaults.items():
            if getattr(self, name) != default:
                arguments[name] = getattr(self, name)

        texts = []
        for name, value in arguments.items():
            shown = getattr(value, "value", value)  # an enum as its string
            texts.append(f"{name}={shown!r}")
        return ", ".join(texts)


def content_region(transform: ResizeAndPad, size: Size) -> ContentRegion:
    """Return where on its canvas the transform puts an image of this size."""
    resized, canvas = transform._plan(size)
    padding = padding_between(resized, canvas, transform.position)
    return ContentRegion(padding.top, padding.left, resized)


class SmartResizePad(ResizeAndPad):
    """Pad an image that fits in `size`, and resize a larger one: (..., H, W) -> (..., *size).

    The pixels of an image that fits stay untouched.

    Args:
        size: The (height, width) of the output, or one side for both.
        keep_aspect: Whether a larger image is shrunk to fit and then padded. By default it is
            squashed to `size`.
        fill, padding_mode, position, interpolation: See `Letterbox`.

    Example:
        >>> small = torch.ones(1, 2, 2, dtype=torch.uint8)
        >>> SmartResizePad((2, 4))(small).tolist()
        [[[0, 1, 1, 0], [0, 1, 1, 0]]]
    """

    def __init__(
        self,
        size: int | Sequence[int],
        keep_aspect: bool = False,
        *,
        fill: Fill = 0,
        padding_mode: str = "constant",
        position: str = "center",
        interpolation: InterpolationMode | str = InterpolationMode.BILINEAR,
    ) -> None:
        super().__init__(
            fill=fill, padding_mode=padding_mode, position=position, interpolation=interpolation
        )
        self.size = check_size("size", size)
        self.keep_aspect = check_choice("keep_aspect", keep_aspect, (False, True))

    def _plan(self, size: Size) -> SizePlan:
        shrunk = shrink_to_fit(size, self.size)
        fits_already = shrunk == size
        if self.keep_aspect or fits_already:
            return SizePlan(resized=shrunk, canvas=self.size)
        return SizePlan(resized=self.size, canvas=self.size)


class Letterbox(ResizeAndPad):
    """Scale an image up or down to fit, keeping its aspect, and pad: (..., H, W) -> (..., *size).

    Args:
        size: The (height, width) of the output, or one side for both.
        fill: The value of constant padding: a number, one for each channel, or "border" for the
            median of each image's outermost pixels. A dict gives a fill for each type, as in
            `{tv_tensors.Mask: 255, "others": 114}`. Without a dict, a label mask is padded with 0.
        padding_mode: "constant" pads with `fill`, and "edge" repeats the outermost pixels.
            "reflect" mirrors the image without repeating those pixels, and "symmetric" with them.
        position: Where the image goes: "center", which puts an odd pixel of padding at the right
            or the bottom, or "top-left".
        interpolation: How images are resampled. Label masks take the nearest pixel.

    Example:
        >>> Letterbox(64, fill="border")(torch.rand(3, 100, 200)).shape
        torch.Size([3, 64, 64])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fill: Fill = 0,
        padding_mode: str = "constant",
        position: str = "center",
        interpolation: InterpolationMode | str = InterpolationMode.BILINEAR,
    ) -> None:
        super().__init__(
            fill=fill, padding_mode=padding_mode, position=position, interpolation=interpolation
        )
        self.size = check_size("size", size)

    def _plan(self, size: Size) -> SizePlan:
        return SizePlan(resized=scale_to_fit(size, self.size), canvas=self.size)


class ResizeToFit(ResizeAndPad):
    """Shrink an (..., H, W) image that is too large, keeping its aspect.

    It never enlarges or pads.

    Args:
        size: The largest (height, width) of the output, or one side for both.
        interpolation: See `Letterbox`.

    Example:
        >>> ResizeToFit(64)(torch.rand(3, 100, 200)).shape
        torch.Size([3, 32, 64])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        interpolation: InterpolationMode | str = InterpolationMode.BILINEAR,
    ) -> None:
        super().__init__(interpolation=interpolation)
        self.size = check_size("size", size)

    def _plan(self, size: Size) -> SizePlan:
        shrunk = shrink_to_fit(size, self.size)
        return SizePlan(resized=shrunk, canvas=shrunk)


class PadToSize(ResizeAndPad):
    """Pad an (..., H, W) image to at least a size. A side that is longer stays as it is.

    Args:
        size: The least (height, width) of the output, or one side for both.
        fill, padding_mode, position: See `Letterbox`.

    Example:
        >>> PadToSize(128)(torch.rand(3, 100, 200)).shape
        torch.Size([3, 128, 200])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fill: Fill = 0,
        padding_mode: str = "constant",
        position: str = "center",
    ) -> None:
        super().__init__(fill=fill, padding_mode=padding_mode, position=position)
        self.size = check_size("size", size)

    def _plan(self, size: Size) -> SizePlan:
        height = max(size[0], self.size[0])
        width = max(size[1], self.size[1])
        return SizePlan(resized=size, canvas=(height, width))


class PadToSquare(ResizeAndPad):
    """Pad the shorter side of an image: (..., H, W) -> (..., max(H, W), max(H, W)).

    Args:
        fill, padding_mode, position: See `Letterbox`.

    Example:
        >>> PadToSquare()(torch.rand(3, 100, 200)).shape
        torch.Size([3, 200, 200])
    """

    def __init__(
        self, *, fill: Fill = 0, padding_mode: str = "constant", position: str = "center"
    ) -> None:
        super().__init__(fill=fill, padding_mode=padding_mode, position=position)

    def _plan(self, size: Size) -> SizePlan:
        side = max(size)
        return SizePlan(resized=size, canvas=(side, side))


class PadToMultiple(ResizeAndPad):
    """Pad each side of an (..., H, W) image up to the next multiple of a number.

    Args:
        multiple: What each side must be divisible by, such as a network's total stride.
        fill, padding_mode, position: See `Letterbox`.

    Example:
        >>> PadToMultiple(32)(torch.rand(3, 100, 200)).shape
        torch.Size([3, 128, 224])
    """

    def __init__(
        self,
        multiple: int,
        *,
        fill: Fill = 0,
        padding_mode: str = "constant",
        position: str = "center",
    ) -> None:
        super().__init__(fill=fill, padding_mode=padding_mode, position=position)
        self.multiple = check_int("multiple", multiple)

    def _plan(self, size: Size) -> SizePlan:
        height = round_up(size[0], self.multiple)
        width = round_up(size[1], self.multiple)
        return SizePlan(resized=size, canvas=(height, width))
