"""What the model is given: a tensor that stands for each image's own, a batch of one."""

from typing import TYPE_CHECKING, Any, NoReturn

import torch

from vistx._compat import tensor_without_storage
from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import BatchOfOne, as_size, same, varies
from vistx.ragged.packing.packed import Packed, shape_of
from vistx.ragged.rules.table import require
from vistx.ragged.trees import leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import Run


class Memory:
    """Shared by tensors that are views of one another.

    Whether `reshape` or `contiguous` copies depends on strides, which packing changes, and a crop
    is a copy here. So these get an alias of the memory, and a write to one alias makes the others
    unreadable.
    """

    __slots__ = ("aliases", "is_shared", "is_stale")

    def __init__(self, is_shared: bool = False) -> None:
        self.is_shared = is_shared  # whether every image's tensor is a view of the same plain one
        self.is_stale = False
        self.aliases = [self]

    def alias(self) -> "Memory":
        alias = Memory(self.is_shared)
        alias.aliases = self.aliases
        self.aliases.append(alias)
        return alias

    def write(self) -> None:
        for alias in self.aliases:
            alias.is_stale = alias is not self


class Ragged(torch.Tensor):
    """It has no storage of its own, so nothing can mix the images by going round its run."""

    content: Packed | list[torch.Tensor]
    """A list after an operation that ran image by image, until a rule needs it packed."""
    memory: Memory
    run: "Run"

    def __new__(cls, content: Packed | list[torch.Tensor], memory: Memory, run: "Run") -> "Ragged":
        first = content.data if isinstance(content, Packed) else content[0]
        self = tensor_without_storage(cls, like=first)
        self.content, self.memory, self.run = content, memory, run
        return self

    @property
    def first(self) -> torch.Tensor:
        """A real tensor with its dtype, device and storage."""
        return self.content.data if isinstance(self.content, Packed) else self.content[0]

    @property
    def is_packed(self) -> bool:
        return isinstance(self.content, Packed)

    @property
    def has_one_shape(self) -> bool:
        return not any(map(varies, self.shape))

    def packed(self) -> Packed:
        if isinstance(self.content, Packed):
            return self.content
        require(Packed.can_pack(self.content), "its input is empty")
        # Not kept: the pieces may be views, which a later write would change.
        return Packed.pack(self.content, self.run.indices)

    def pieces(self) -> list[torch.Tensor]:
        return self.content.pieces() if isinstance(self.content, Packed) else self.content

    @property
    def shape(self) -> Any:  # type: ignore[override]
        sides = self.content.shape if isinstance(self.content, Packed) else shape_of(self.content)
        return as_size((BatchOfOne(1), *sides[1:]) if sides and same(sides[0], 1) else sides)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return self.shape.numel()

    def dim(self) -> int:
        return self.first.ndim - self.is_packed

    ndim = property(dim)
    dtype = property(lambda self: self.first.dtype)
    device = property(lambda self: self.first.device)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"

    @classmethod
    def __torch_function__(
        cls, func: Operation, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        ragged = next(leaf for leaf in leaves(args, kwargs) if type(leaf) is cls)
        return ragged.run.call_late(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Operation, *_: object, **__: object) -> NoReturn:  # type: ignore[override]
        raise CannotFollow("it passes a tensor to code that is not Python")
