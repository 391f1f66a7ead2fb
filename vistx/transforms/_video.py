"""Transforms that bring a clip to the length and the form that a video model takes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torchvision import tv_tensors

from vistx._compat import tree_map
from vistx.errors import VistxError, check_choice, check_int
from vistx.transforms._functional import COORDINATE_TYPES, pad
from vistx.transforms._layout import describe_input, layout_error, with_target
from vistx.transforms._sizes import Padding, split_padding


class PadDimensions(nn.Module):
    """Pad each dimension of a tensor with zeros, on both sides, to at least a given length.

    It never crops. A target's `tv_tensors` masks, boxes and key points follow the padding of the
    last two dimensions, and of no other. A plain tensor in a target is left as it is.

    Args:
        dimension_sizes: The least length of each dimension. None leaves a dimension as it is.
        odd: Which side gets the extra element when the total padding is odd: "after", or "before"
            as in the zamba library's `PadDimensions`.

    Example:
        >>> clip = torch.rand(3, 11, 48, 64)  # (C, T, H, W)
        >>> PadDimensions((None, 16, None, None))(clip).shape
        torch.Size([3, 16, 48, 64])
    """

    def __init__(self, dimension_sizes: Sequence[int | None], odd: str = "after") -> None:
        super().__init__()
        if not isinstance(dimension_sizes, tuple | list):
            raise VistxError(
                f"dimension_sizes needs one int or None for each dimension, got {dimension_sizes!r}"
            )
        self.dimension_sizes = tuple(map(_check_dimension_size, dimension_sizes))
        self.odd = check_choice("odd", odd, ("after", "before"))

    @staticmethod
    def compute_left_and_right_pad(original_size: int, padded_size: int) -> tuple[int, int]:
        """Return the padding (left, right) of one dimension, with an odd element on the right.

        It is a helper for callers, and takes no account of `odd`.
        """
        return split_padding(original_size, padded_size)

    def forward(self, tensor: torch.Tensor, target: Any = None) -> Any:
        """Return the padded tensor, or `(tensor, target)` if a target is given."""
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != len(self.dimension_sizes):
            raise VistxError(
                f"PadDimensions expects a tensor of {len(self.dimension_sizes)} dimensions, one "
                f"for each of {self.dimension_sizes}, got {describe_input(tensor)}"
            )
        padding = self._padding_for(tensor.shape)
        padded = nn.functional.pad(tensor, padding)

        sides = [*padding, 0, 0]  # a tensor of one dimension has no top or bottom of its own
        left, right, top, bottom = sides[:4]
        pad_target = partial(_pad_if_spatial, Padding(left, top, right, bottom))
        return with_target(padded, tree_map(pad_target, target))

    def _padding_for(self, shape: Sequence[int]) -> list[int]:
        """Return [before, after, ...] from the last dimension to the first, for torch's pad."""
        padding: list[int] = []
        for length, least_length in zip(shape, self.dimension_sizes, strict=True):
            smaller, larger = split_padding(length, least_length or 0)
            if self.odd == "after":
                padding = [smaller, larger, *padding]
            else:
                padding = [larger, smaller, *padding]
        return padding

    def extra_repr(self) -> str:
        """Return the arguments, for `repr`."""
        return f"dimension_sizes={self.dimension_sizes}, odd={self.odd!r}"


def _check_dimension_size(size: object) -> int | None:
    if size is None:
        return None
    return check_int("dimension_sizes", size, minimum=0)


def _pad_if_spatial(padding: Padding, target: object) -> object:
    """Pad a label mask, or shift boxes or key points. Return any other target as it is."""
    if isinstance(target, (tv_tensors.Mask, *COORDINATE_TYPES)):
        return pad(target, padding, fill=0, mode="constant")
    return target


class PackSlowFastPathways(nn.Module):
    """Turn a (C, T, H, W) clip into the list `[slow, fast]` that a SlowFast model takes.

    The fast pathway is the clip itself. The slow one has `T // alpha` frames, evenly spaced from
    the first to the last, at positions that are rounded down.

    Args:
        alpha: How many times more frames the fast pathway has. A clip needs at least this many.

    Example:
        >>> clip = torch.arange(12).view(1, 12, 1, 1)  # each frame holds its own index
        >>> slow, fast = PackSlowFastPathways(alpha=4)(clip)
        >>> slow.flatten().tolist()
        [0, 5, 11]
    """

    def __init__(self, alpha: int = 4) -> None:
        super().__init__()
        self.alpha = check_int("alpha", alpha)

    def forward(self, clip: torch.Tensor, target: Any = None) -> Any:
        """Return `[slow, fast]`, and after it any `target`, unchanged."""
        if not isinstance(clip, torch.Tensor) or clip.ndim != 4:
            raise layout_error(self, clip, "CTHW")
        frames = clip.shape[1]
        if frames < self.alpha:
            raise VistxError(
                f"PackSlowFastPathways needs at least alpha={self.alpha} frames in (C, T, H, W); "
                f"pad the clip with PadDimensions first, got {describe_input(clip)}"
            )

        # In integers: a float linspace lands just under some whole positions and loses a frame.
        slow_frames = frames // self.alpha
        gaps = max(1, slow_frames - 1)
        positions = [index * (frames - 1) // gaps for index in range(slow_frames)]
        slow = clip.index_select(1, torch.tensor(positions, device=clip.device))
        return with_target([slow, clip], target)

    def extra_repr(self) -> str:
        """Return the arguments, for `repr`."""
        return f"alpha={self.alpha}"
