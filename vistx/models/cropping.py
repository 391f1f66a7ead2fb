"""Take an image's own values out of the output that a model gives for the padded image.

Batch padding goes right and below, so in a feature map the image's values are the top left corner.
Once a model has flattened its maps into tokens, they are scattered. Here a 2x2 map is padded to
3x3:

    0 1 .
    3 4 .      flattened:  0 1 . 3 4 . . . .
    . . .

    >>> layout = TokenLayout(own_size=(2, 2), padded_size=(3, 3))
    >>> crop_output(torch.arange(9), shape=(4,), layout=layout)
    tensor([0, 1, 3, 4])

The tokens do not show which maps they came from. So `MapSizes` records the size of every map in a
run of the image alone and in a padded run, and each pair of sizes gives a possible layout.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.transforms._sizes import Size


class TokenLayout(NamedTuple):
    """How a map's height and width were flattened into one dimension.

    Attributes:
        own_size: The map's (height, width) for the image alone.
        padded_size: Its (height, width) for the padded image.
        has_channels_first: True for the order (C, H, W), and False for (H, W, C). It is ignored if
            there is one token for each position.
    """

    own_size: Size
    padded_size: Size
    has_channels_first: bool = False

    def own_positions(self, own_length: int, padded_length: int) -> Tensor | None:
        """Return where the image's tokens are along a dimension of the padded output.

        Return None if this layout cannot give a dimension with these two lengths.
        """
        height, width = self.own_size
        own_area = math.prod(self.own_size)
        padded_area = math.prod(self.padded_size)

        # There may be one token for each position, after any number of class tokens.
        class_tokens = own_length - own_area
        if class_tokens >= 0 and class_tokens == padded_length - padded_area:
            grid = torch.arange(class_tokens, padded_length).view(self.padded_size)
            return torch.cat([torch.arange(class_tokens), grid[:height, :width].flatten()])

        # Or each position has several values, such as its channels or anchors.
        channels, remainder = divmod(own_length, own_area)
        if remainder != 0 or padded_length != channels * padded_area:
            return None
        positions = torch.arange(padded_length)
        if self.has_channels_first:
            return positions.view(-1, *self.padded_size)[:, :height, :width].flatten()
        return positions.view(*self.padded_size, -1)[:height, :width].flatten()

    def explains(self, own_shape: Sequence[int], padded_shape: Sequence[int]) -> bool:
        """Return whether two shapes differ, and this layout accounts for every difference."""
        if len(own_shape) != len(padded_shape):
            return False
        differs = False
        for own_length, padded_length in zip(own_shape, padded_shape, strict=True):
            if own_length == padded_length:
                continue
            if self.own_positions(own_length, padded_length) is None:
                return False
            differs = True
        return differs


class MapSizes(TorchFunctionMode):
    """A mode that records the (height, width) of every tensor in a model that may be a map.

    Args:
        image: The model's input, whose size is recorded first.
    """

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self._sizes = [image.shape[-2:]]

    def __torch_function__(
        self, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.ndim == 4:
            self._sizes.append(result.shape[2:])  # if it is (N, C, H, W)
            self._sizes.append(result.shape[1:3])  # if it is (N, H, W, C)
        return result

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """Leave out the tensors that are made in this block, for work that is not the model's."""
        count = len(self._sizes)
        yield
        del self._sizes[count:]

    def possible_layouts(self, padded: "MapSizes") -> list[TokenLayout]:
        """Return each way in which maps may have been flattened so far.

        This object must have seen the image alone, and `padded` the padded image. Sizes are paired
        in the order of recording, as both runs should make the same tensors. The padded run may
        still be under way, and then has fewer.
        """
        size_pairs = dict.fromkeys(zip(self._sizes, padded._sizes, strict=False))  # each pair once
        layouts = []
        for (height, width), (padded_height, padded_width) in size_pairs:
            own_size = (height, width)
            padded_size = (padded_height, padded_width)
            fits_inside = 0 < height <= padded_height and 0 < width <= padded_width
            if fits_inside and own_size != padded_size:
                layouts.append(TokenLayout(own_size, padded_size, has_channels_first=False))
                layouts.append(TokenLayout(own_size, padded_size, has_channels_first=True))
        return layouts


def crop_output(padded: Tensor, shape: Sequence[int], layout: TokenLayout | None = None) -> Tensor:
    """Return the image's own part of a padded output.

    The result is all NaN if padding has made the output smaller, as it may if a model's code
    depends on the size, or has changed its number of dimensions. NaN then shows as a difference.

    Args:
        padded: The output for the padded image.
        shape: The shape of the output for the image alone.
        layout: How the output's tokens are ordered. Without one, each dimension is cut off at its
            end.
    """
    if layout is not None:
        padded = _select_own_tokens(padded, shape, layout)
    corner = tuple(slice(length) for length in shape[: padded.ndim])
    cropped = padded[corner]
    if cropped.shape != shape:
        return torch.full(shape, math.nan, device=padded.device)
    return cropped


def _select_own_tokens(padded: Tensor, shape: Sequence[int], layout: TokenLayout) -> Tensor:
    for dim, (own_length, padded_length) in enumerate(zip(shape, padded.shape, strict=False)):
        if own_length == padded_length:
            continue
        positions = layout.own_positions(own_length, padded_length)
        if positions is not None:
            padded = padded.index_select(dim, positions.to(padded.device))
    return padded
