"""Transforms that fit an image to a size: resize it, pad it, or both."""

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
from vistx.transforms import _functional
from vistx.transforms._fill import Fill, check_fill
from vistx.transforms._sizes import (
    Region,
    Size,
    padding_between,
    round_up,
    scale_to_fit,
    shrink_to_fit,
)

POSITIONS = ("center", "top-left")


class Placement(NamedTuple):
    """The image is resized to `resized`, then padded to `canvas`."""

    resized: Size
    canvas: Size


@transforms_only(*_functional.IMAGES, tv_tensors.Mask, *_functional.COORDINATES)
class Fit(v2.Transform):
    """Resize, then pad. A subclass only says where an image of a given size goes."""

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
        self.padding_mode = check_choice("padding_mode", padding_mode, _functional.PADDING_MODES)
        self.position = check_choice("position", position, POSITIONS)
        name = getattr(interpolation, "value", interpolation)
        check_choice("interpolation", name, [mode.value for mode in InterpolationMode])
        self.interpolation = InterpolationMode(name)

    def _place(self, size: Size) -> Placement:
        raise NotImplementedError

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        if not flat_inputs:
            return {}
        size = self._common_size(flat_inputs)
        resized, canvas = self._place(size)
        padding = padding_between(resized, canvas, self.position) if canvas != resized else None
        return {"size": resized if resized != size else None, "padding": padding}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if params["size"]:
            inpt = _functional.resize(inpt, params["size"], self.interpolation)
        if params["padding"]:
            inpt = _functional.pad(inpt, params["padding"], self.fill, self.padding_mode)
        return inpt

    def output_size(self, size: Size) -> Size:
        """The (height, width) that an image of `size` comes out with."""
        return self._place(check_size("size", size)).canvas

    def restore(self, output: Any, original_size: Sequence[int]) -> Any:
        """Map an image, mask, boxes or key points from output coordinates to the original's.

        `original_size` is the (height, width) that went into this transform. A plain bool or
        int64 tensor, such as an argmax, is taken for a mask.
        """
        if not isinstance(output, PIL.Image.Image | torch.Tensor):
            raise VistxError(f"restore takes one image or target, got {type(output).__name__}")
        size = check_size("original_size", original_size)
        resized, canvas = self._place(size)
        if (received := tuple(F.get_size(output))) != canvas:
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
            return _functional.resize_labels(content, size)
        return _functional.resize(content, size, self.interpolation)

    def _common_size(self, flat_inputs: list[Any]) -> Size:
        size, *others = [F.get_size(inpt) for inpt in flat_inputs]
        if 0 in size or any(other != size for other in others):
            raise VistxError(
                f"{type(self).__name__} needs an image and its targets to share one size that is "
                f"not empty, got {', '.join(str(tuple(each)) for each in [size, *others])}"
            )
        return size[0], size[1]

    def extra_repr(self) -> str:
        """The arguments of the subclass, then the shared ones that are not at their default."""
        defaults = Fit.__init__.__kwdefaults__ or {}
        state = {k: v for k, v in vars(self).items() if k != "training" and k[0] != "_"}
        own = {k: v for k, v in state.items() if k not in defaults}
        changed = {k: state[k] for k in defaults if state[k] != defaults[k]}
        return ", ".join(f"{k}={getattr(v, 'value', v)!r}" for k, v in (own | changed).items())


def content_region(step: Fit, size: Size) -> Region:
    """Return where the step puts an image of this size."""
    resized, canvas = step._place(size)
    padding = padding_between(resized, canvas, step.position)
    return Region(padding.top, padding.left, resized)


class SmartResizePad(Fit):
    """Pad an image that fits, untouched, and resize a larger one: (..., H, W) -> (..., *size).

    Args:
        keep_aspect: Shrink a larger image to fit and then pad it, rather than squash it.
        size, fill, padding_mode, position, interpolation: As for `Letterbox`.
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

    def _place(self, size: Size) -> Placement:
        shrunk = shrink_to_fit(size, self.size)
        return Placement(shrunk if self.keep_aspect or shrunk == size else self.size, self.size)


class Letterbox(Fit):
    """Scale up or down to fit, keeping the aspect, then pad: (..., H, W) -> (..., *size).

    Args:
        size: A (height, width), or one side for both.
        fill: A number, one for each channel, "border" (each image's own), or a dict by type.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
        position: Of the image: "center", which puts an odd pixel after, or "top-left".
        interpolation: For images. Label masks take the nearest pixel.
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

    def _place(self, size: Size) -> Placement:
        return Placement(scale_to_fit(size, self.size), self.size)


class ResizeToFit(Fit):
    """Shrink an (..., H, W) image that is too large, keeping the aspect. Never enlarges or pads.

    Args:
        size, interpolation: As for `Letterbox`.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        interpolation: InterpolationMode | str = InterpolationMode.BILINEAR,
    ) -> None:
        super().__init__(interpolation=interpolation)
        self.size = check_size("size", size)

    def _place(self, size: Size) -> Placement:
        resized = shrink_to_fit(size, self.size)
        return Placement(resized, resized)


class PadToSize(Fit):
    """Pad an (..., H, W) image to at least a size. A side that is longer stays as it is.

    Args:
        size, fill, padding_mode, position: As for `Letterbox`.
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

    def _place(self, size: Size) -> Placement:
        return Placement(size, (max(size[0], self.size[0]), max(size[1], self.size[1])))


class PadToSquare(Fit):
    """Pad the shorter side: (..., H, W) -> (..., max(H, W), max(H, W)).

    Args:
        fill, padding_mode, position: As for `Letterbox`.
    """

    def __init__(
        self, *, fill: Fill = 0, padding_mode: str = "constant", position: str = "center"
    ) -> None:
        super().__init__(fill=fill, padding_mode=padding_mode, position=position)

    def _place(self, size: Size) -> Placement:
        return Placement(size, (max(size), max(size)))


class PadToMultiple(Fit):
    """Pad each side of an (..., H, W) image up to the next multiple.

    Args:
        multiple: Such as a network's total stride.
        fill, padding_mode, position: As for `Letterbox`.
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

    def _place(self, size: Size) -> Placement:
        return Placement(size, (round_up(size[0], self.multiple), round_up(size[1], self.multiple)))
