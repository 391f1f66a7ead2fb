"""What the rules compute with: the images' tensors in one, and each image's own shape."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from vistx.ragged.numbers import PerImage, Side, gather, values_of, varies


class Places(NamedTuple):
    """Positions in the batch dimension and those that vary, counted through all of them."""

    mask: torch.Tensor
    real: torch.Tensor
    padding: torch.Tensor


class Padded:
    """`data[i]` holds image i's tensor in its first corner. Every rule keeps two things true:

    - each dimension of `data` is as long as the longest image's;
    - the padding holds finite values, which get no gradient. Otherwise they are arbitrary.
    """

    __slots__ = ("_places", "data", "shape", "varying")

    def __init__(self, data: torch.Tensor, shape: Sequence[Side], places: dict[Hashable, Places]):
        self.data = data
        self.shape = tuple(shape)  # what each image would see alone, so it starts with 1
        self.varying = [dim for dim, side in enumerate(shape) if type(side) is PerImage]
        """The dimensions that differ between the images."""
        self._places = places

    @staticmethod
    def can_pack(pieces: Sequence[torch.Tensor]) -> bool:
        return all(p.shape[:1] == (1,) and p.numel() and p.layout == torch.strided for p in pieces)

    @classmethod
    def pack(cls, pieces: Sequence[torch.Tensor], places: dict[Hashable, Places]) -> "Padded":
        """A copy of tensors that each start with a dimension of 1."""
        shape = shape_of(pieces)
        return cls(_Pack.apply([max(values_of(side)) for side in shape], *pieces), shape, places)

    def pieces(self) -> list[torch.Tensor]:
        """Each image's own tensor, as a view."""
        pieces = list(self.data.split(1))
        for dim in self.varying:
            lengths = values_of(self.shape[dim])
            pieces = [piece.narrow(dim, 0, n) for piece, n in zip(pieces, lengths, strict=True)]
        return pieces

    def like(self, data: torch.Tensor, shape: Sequence[Side] | None = None) -> "Padded":
        """Another tensor of this batch; by default, one that varies as this one does."""
        if shape is None:
            sides = zip(self.shape[1:], data.shape[1:], strict=True)
            shape = [1, *(old if varies(old) else new for old, new in sides)]
        return Padded(data, shape, self._places)

    def counts(self, dims: Sequence[int]) -> torch.Tensor:
        """How many values each image has along these dimensions, to broadcast over `data`."""
        counts = values_of(math.prod(self.shape[dim] for dim in dims))
        return torch.tensor(counts, device=self.data.device).view(-1, *[1] * (self.data.ndim - 1))

    @property
    def places(self) -> Places:
        lengths = tuple(values_of(self.shape[dim]) for dim in self.varying)
        key = lengths, self.data.device
        if key not in self._places:
            self._places[key] = Places(*(t.to(self.data.device) for t in _find_places(lengths)))
        return self._places[key]

    @property
    def mask(self) -> torch.Tensor:
        """True at real positions, to broadcast over `data`."""
        shape = [n if varies(s) else 1 for s, n in zip(self.shape, self.data.shape, strict=True)]
        return self.places.mask.view(len(self.data), *shape[1:])

    def filled(self, value: float) -> torch.Tensor:
        """A copy of `data` whose padding is `value`."""
        if not self.varying:
            return self.data
        return self.data.where(self.mask, self.data.new_full((), value))

    def zeroed(self) -> torch.Tensor:
        """`data`, with zeros written over its padding and nowhere else."""
        if not self.varying:
            return self.data
        self._write_padding(0)
        if not (self.data.requires_grad and torch.is_grad_enabled()):
            return self.data
        alias, mask = self.data.view_as(self.data), self.mask
        alias.register_hook(lambda grad: grad if grad is None else grad.where(mask, 0))
        return alias

    @contextmanager
    def lowest(self) -> Iterator[torch.Tensor]:
        """`data`, with padding that wins no maximum for as long as the block lasts."""
        try:
            self._write_padding(-math.inf)
            yield self.data
        finally:
            self._write_padding(0)

    def _write_padding(self, value: float) -> None:
        if not (varying := self.varying):
            return
        # Through .data, since an earlier operation may have saved this tensor for its backward
        # pass. There the padding either meets zero gradients, or was zero and is so again. A rule
        # whose slope could then be infinite works on a `filled` copy.
        data = self.data.data.movedim(varying, list(range(1, len(varying) + 1)))
        if data.is_contiguous():
            data.flatten(0, len(varying)).index_fill_(0, self.places.padding, value)
        else:
            self.data.data.masked_fill_(~self.mask, value)


def shape_of(pieces: Sequence[torch.Tensor]) -> tuple[Side, ...]:
    return tuple(map(gather, zip(*(piece.shape for piece in pieces), strict=True)))


def _find_places(lengths: tuple[tuple[int, ...], ...]) -> Places:
    mask = torch.ones(len(lengths[0]), dtype=torch.bool, device="cpu")
    for sides in lengths:
        ends = torch.tensor(sides, device="cpu")[:, None]
        is_real = torch.arange(max(sides), device="cpu") < ends
        mask = mask[..., None] & is_real.view(len(sides), *[1] * (mask.ndim - 1), -1)
    return Places(mask, mask.view(-1).nonzero()[:, 0], (~mask).view(-1).nonzero()[:, 0])


class _Pack(torch.autograd.Function):
    """Left to autograd, each image's copy would clone the gradient of the whole batch."""

    @staticmethod
    def forward(ctx: Any, longest: list[int], *pieces: torch.Tensor) -> torch.Tensor:
        first = pieces[0]
        # Convolutions are quickest with channels last, where a padded pixel is one run of memory.
        is_image = first.ndim == 4 and first.device.type != "mps"
        data = torch.empty(
            [len(pieces), *longest[1:]],
            dtype=first.dtype,
            device=first.device,
            memory_format=torch.channels_last if is_image else torch.contiguous_format,
        ).zero_()
        ctx.corners = [(slice(i, i + 1), *map(slice, p.shape[1:])) for i, p in enumerate(pieces)]
        for corner, piece in zip(ctx.corners, pieces, strict=True):
            data[corner] = piece
        return data

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(grad[corner] for corner in ctx.corners)
