"""Transforms that reorder the axes of an image or a clip."""

from typing import Any, ClassVar

import torch
from torch import nn

from vistx.errors import VistxError


def layout_error(step: nn.Module, value: Any, axes: str) -> VistxError:
    name, layout = type(step).__name__, ", ".join(axes)
    return VistxError(f"{name} expects a ({layout}) tensor, got {describe(value)}")


def describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"shape {tuple(value.shape)}"
    return f"a {type(value).__module__}.{type(value).__name__}"


def with_target(output: object, target: object) -> Any:
    """As a v2 transform returns them."""
    return output if target is None else (output, target)


class ConvertLayout(nn.Module):
    """Permute the axes from `source` to `target`. It gives a view, and leaves a target alone."""

    source: ClassVar[str]
    target: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self._order = tuple(self.source.index(axis) for axis in self.target)

    def forward(self, tensor: torch.Tensor, target: Any = None) -> Any:
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != len(self._order):
            raise layout_error(self, tensor, self.source)
        return with_target(tensor.permute(*self._order), target)


class ConvertHWCtoCHW(ConvertLayout):
    """(H, W, C) -> (C, H, W)."""

    source, target = "HWC", "CHW"


class ConvertTHWCtoCTHW(ConvertLayout):
    """(T, H, W, C) -> (C, T, H, W): from decoded frames to what a 3D convolution takes."""

    source, target = "THWC", "CTHW"


class ConvertTHWCtoTCHW(ConvertLayout):
    """(T, H, W, C) -> (T, C, H, W): from decoded frames to what image transforms take."""

    source, target = "THWC", "TCHW"


class ConvertTCHWtoCTHW(ConvertLayout):
    """(T, C, H, W) -> (C, T, H, W): from image transforms to what a 3D convolution takes."""

    source, target = "TCHW", "CTHW"
