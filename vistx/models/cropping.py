"""Where an image's own values lie in a padded output: in its corner, or among its tokens."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vistx.ragged.dispatch.operations import Operation


class Tokens(NamedTuple):
    """Maps of these sizes, with height and width flattened into one dimension."""

    own: tuple[int, int]
    padded: tuple[int, int]
    has_channels_first: bool = False

    def places(self, own: int, padded: int) -> Tensor | None:
        """The image's own positions along a dimension of these lengths, if it can hold them."""
        (height, width), area, whole = self.own, math.prod(self.own), math.prod(self.padded)
        if own - area == padded - whole >= 0:  # after class tokens, if there are any
            grid = torch.arange(own - area, padded).view(self.padded)
            return torch.cat([torch.arange(own - area), grid[:height, :width].flatten()])
        if own % area or own * whole != padded * area:
            return None
        shape = (-1, *self.padded, 1) if self.has_channels_first else (1, *self.padded, -1)
        return torch.arange(padded).view(shape)[:, :height, :width].flatten()


class MapSizes(TorchFunctionMode):
    """The sizes of all that may be a map in a model, with its channels first or last."""

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self.sizes = [image.shape[-2:]]

    def __torch_function__(
        self, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.ndim == 4:
            self.sizes += result.shape[2:], result.shape[1:3]
        return result

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that is not the model's."""
        count = len(self.sizes)
        yield
        del self.sizes[count:]

    def tokens(self, padded: "MapSizes") -> Iterable[Tokens]:
        """Every way in which they may have been flattened, where this saw the image alone."""
        for own, whole in dict.fromkeys(zip(self.sizes, padded.sizes, strict=False)):
            if own != whole and 0 < own[0] <= whole[0] and 0 < own[1] <= whole[1]:
                yield from (
                    Tokens((own[0], own[1]), (whole[0], whole[1]), x) for x in (False, True)
                )


def flattens(tokens: Tokens, own: Sequence[int], padded: Sequence[int]) -> bool:
    """Whether it accounts for every difference between two shapes."""
    differing = [pair for pair in zip(own, padded, strict=False) if pair[0] != pair[1]]
    fits = all(tokens.places(*pair) is not None for pair in differing)
    return len(own) == len(padded) and bool(differing) and fits


def crop(padded: Tensor, shape: Sequence[int], tokens: Tokens | None = None) -> Tensor:
    """All NaN if padding has made the output smaller, as it may in a model that branches."""
    for dim, (own, whole) in enumerate(zip(shape, padded.shape, strict=False)):
        if tokens and own != whole and (places := tokens.places(own, whole)) is not None:
            padded = padded.index_select(dim, places.to(padded.device))
    cropped = padded[tuple(map(slice, shape[: padded.ndim]))]
    return cropped if cropped.shape == shape else torch.full(shape, math.nan, device=padded.device)
