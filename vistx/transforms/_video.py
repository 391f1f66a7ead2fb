"""Transforms that bring a clip to the length and form that a video model takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torchvision import tv_tensors

from vistx._compat import tree_map
from vistx.errors import VistxError, check_choice, check_int
from vistx.transforms._functional import COORDINATES, pad
from vistx.transforms._layout import describe, layout_error, with_target
from vistx.transforms._sizes import Padding, split_padding


class PadDimensions(nn.Module):
    """Zero-pad each dimension of a tensor, such as (C, T, H, W), on both sides. Never crops.

    A target moves with its last two dimensions.

    Args:
        dimension_sizes: The least length of each dimension; None leaves it.
        odd: Where an odd element goes: "after", or "before" as in zamba's class of this name.
    """

    def __init__(self, dimension_sizes: Sequence[int | None], odd: str = "after") -> None:
        super().__init__()
        if not isinstance(dimension_sizes, tuple | list):
            raise VistxError(
                f"dimension_sizes needs one int or None for each dimension, got {dimension_sizes!r}"
            )
        self.dimension_sizes = tuple(
            None if size is None else check_int("dimension_sizes", size, minimum=0)
            for size in dimension_sizes
        )
        self.odd = check_choice("odd", odd, ("after", "before"))

    @staticmethod
    def compute_left_and_right_pad(original_size: int, padded_size: int) -> tuple[int, int]:
        """(left, right), with an odd element on the right."""
        return split_padding(original_size, padded_size)

    def forward(self, tensor: torch.Tensor, target: Any = None) -> Any:
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != len(self.dimension_sizes):
            raise VistxError(
                f"PadDimensions expects a tensor of {len(self.dimension_sizes)} dimensions, one "
                f"for each of {self.dimension_sizes}, got {describe(tensor)}"
            )
        padding: list[int] = []
        for length, size in zip(tensor.shape, self.dimension_sizes, strict=True):
            sides = split_padding(length, size or 0)
            padding[:0] = sides if self.odd == "after" else sides[::-1]  # last dimension first
        left, right, top, bottom = [*padding, 0, 0][:4]

        def moved(leaf: Any) -> Any:
            is_spatial = isinstance(leaf, (tv_tensors.Mask, *COORDINATES))
            return (
                pad(leaf, Padding(left, top, right, bottom), 0, "constant") if is_spatial else leaf
            )

        return with_target(nn.functional.pad(tensor, padding), tree_map(moved, target))

    def extra_repr(self) -> str:
        return f"dimension_sizes={self.dimension_sizes}, odd={self.odd!r}"


class PackSlowFastPathways(nn.Module):
    """(C, T, H, W) -> [slow, fast], of which fast is the input.

    Args:
        alpha: Slow has T // alpha evenly spaced frames.
    """

    def __init__(self, alpha: int = 4) -> None:
        super().__init__()
        self.alpha = check_int("alpha", alpha)

    def forward(self, clip: torch.Tensor, target: Any = None) -> Any:
        if not isinstance(clip, torch.Tensor) or clip.ndim != 4:
            raise layout_error(self, clip, "CTHW")
        frames = clip.shape[1]
        if frames < self.alpha:
            raise VistxError(
                f"PackSlowFastPathways needs at least alpha={self.alpha} frames in (C, T, H, W); "
                f"pad the clip with PadDimensions first, got {describe(clip)}"
            )
        # In integers: a float linspace lands just under some whole positions and loses a frame.
        count = frames // self.alpha
        positions = [i * (frames - 1) // max(1, count - 1) for i in range(count)]
        slow = clip.index_select(1, torch.tensor(positions, device=clip.device))
        return with_target([slow, clip], target)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"
