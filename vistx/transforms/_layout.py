"""Transforms that reorder the axes of an image or a clip.

An axis is named by a letter: C for channels, T for time, H for height and W for width.
"""

from typing import Any, ClassVar

import torch
from torch import nn

from vistx.errors import VistxError


def layout_error(transform: nn.Module, received: object, axes: str) -> VistxError:
    """Return the error for an input that is not a tensor with these axes, such as "CTHW"."""
    name = type(transform).__name__
    layout = ", ".join(axes)
    return VistxError(f"{name} expects a ({layout}) tensor, got {describe_input(received)}")


def describe_input(received: object) -> str:
    """Return a tensor's shape, or anything else's type, for an error message."""
    if isinstance(received, torch.Tensor):
        return f"shape {tuple(received.shape)}"
    return f"a {type(received).__module__}.{type(received).__name__}"


def with_target(output: object, target: object) -> object:
    """Return `(output, target)`, or the output alone if there is no target, as v2 transforms do."""
    if target is None:
        return output
    return output, target


class ConvertLayout(nn.Module):
    """The base of the transforms that permute a tensor's axes.

    Attributes:
        source: The axes of the input, such as "HWC".
        target: The axes of the output, such as "CHW".
    """

    source: ClassVar[str]
    target: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self._order = tuple(self.source.index(axis) for axis in self.target)

    def forward(self, tensor: torch.Tensor, target: Any = None) -> Any:
        """Return a permuted view of `tensor`, and after it any labels in `target`, unchanged."""
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != len(self._order):
            raise layout_error(self, tensor, self.source)
        return with_target(tensor.permute(*self._order), target)


class ConvertHWCtoCHW(ConvertLayout):
    """Put the channels of an image first: (H, W, C) -> (C, H, W). The result is a view.

    Example:
        >>> ConvertHWCtoCHW()(torch.rand(48, 64, 3)).shape
        torch.Size([3, 48, 64])
    """

    source = "HWC"
    target = "CHW"


class ConvertTHWCtoCTHW(ConvertLayout):
    """Lay out decoded frames for a 3D convolution: (T, H, W, C) -> (C, T, H, W).

    The result is a view.

    Example:
        >>> ConvertTHWCtoCTHW()(torch.rand(8, 48, 64, 3)).shape
        torch.Size([3, 8, 48, 64])
    """

    source = "THWC"
    target = "CTHW"


class ConvertTHWCtoTCHW(ConvertLayout):
    """Lay out decoded frames for image transforms: (T, H, W, C) -> (T, C, H, W).

    The result is a view.

    Example:
        >>> ConvertTHWCtoTCHW()(torch.rand(8, 48, 64, 3)).shape
        torch.Size([8, 3, 48, 64])
    """

    source = "THWC"
    target = "TCHW"


class ConvertTCHWtoCTHW(ConvertLayout):
    """Lay out transformed frames for a 3D convolution: (T, C, H, W) -> (C, T, H, W).

    The result is a view.

    Example:
        >>> ConvertTCHWtoCTHW()(torch.rand(8, 3, 48, 64)).shape
        torch.Size([3, 8, 48, 64])
    """

    source = "TCHW"
    target = "CTHW"
