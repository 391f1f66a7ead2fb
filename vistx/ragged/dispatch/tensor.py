"""Define `Ragged`, the tensor that `vistx.exact` passes to the model.

A Ragged looks like a batch of one image, and represents all the images of a call, whose sizes may
differ. It stores its values either as a `Packed`, one table for all images with no padding,
or as a list of *pieces*, one tensor for each image.

For a 2x2 image and a 1x3 image, the model sees one tensor whose height and width are `PerImage`
numbers, which have a value for each image and print as `2|1`. The values are in `content`,
whose table has a row for each of the 7 pixels:

    >>> import torch
    >>> from vistx.ragged.dispatch.run import BatchRun
    >>> run = BatchRun(image_count=2)
    >>> pieces = [torch.tensor([[[[1, 2], [3, 4]]]]), torch.tensor([[[[5, 6, 7]]]])]
    >>> x = Ragged(Packed.pack(pieces, run.indices), ViewGroup(), run)
    >>> x.shape
    (1, 1, 2|1, 2|3)
    >>> x.content.data.shape  # (rows, 1, C, 1, 1)
    torch.Size([7, 1, 1, 1, 1])
    >>> x.content.data.flatten()
    tensor([1, 2, 3, 4, 5, 6, 7])

A Ragged answers questions about its shape, dtype and device. Every other operation goes to its
`BatchRun`, the mode that is active during the forward pass.
"""

from typing import TYPE_CHECKING, NamedTuple, NoReturn

from torch import Tensor

from vistx._compat import tensor_without_storage
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import (
    BatchOfOne,
    PerImage,
    Shape,
    Side,
    as_size,
    is_same,
    is_varying,
)
from vistx.ragged.packing.packed import Packed, shape_of
from vistx.ragged.rules.table import require
from vistx.ragged.trees import leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun


class ViewGroup:
    """A marker shared by Ragged tensors that are certainly views of one another.

    A write to a tensor must show in its views. But what is a view in plain torch may be a copy
    here, and the reverse: a crop gathers rows, and whether `reshape` copies depends on strides,
    which packing changes. Such a result gets a linked group. A write to one group makes the linked
    groups stale, and the whole model runs again on each image alone if it reads a stale tensor:

        crop = x[..., 1:, :]  # a view in torch and a copy here, so it gets a linked group
        crop.mul_(2)          # x misses this write, and is now stale
        return x              # raises CannotFollow

    Attributes:
        is_shared: Whether every image's tensor is a view of the same plain tensor.
        is_stale: Whether the last write went to a linked group.
    """

    __slots__ = ("_linked", "is_shared", "is_stale")

    def __init__(self, *, is_shared: bool = False) -> None:
        self.is_shared = is_shared
        self.is_stale = False
        self._linked = [self]  # all linked groups share this one list

    def new_linked(self) -> "ViewGroup":
        """Return a group for a tensor that may be either a view or a copy of this group's."""
        group = ViewGroup(is_shared=self.is_shared)
        group._linked = self._linked
        self._linked.append(group)
        return group

    def record_write(self) -> None:
        """Mark the other linked groups as stale. The run has checked that this one is not."""
        for group in self._linked:
            group.is_stale = group is not self


class Ragged(Tensor):
    """A tensor that looks like a single image's, and represents one tensor for each image.

    It has no storage of its own, so no code can mix the images by bypassing the run.

    Attributes:
        content: The values. They are a list of pieces after an operation that ran image by image,
            until a rule packs them into its own result.
        view_group: Tracks writes to this tensor and to its views.
        run: The run that made this tensor.
    """

    content: Packed | list[Tensor]
    view_group: ViewGroup
    run: "BatchRun"

    def __new__(
        cls, content: Packed | list[Tensor], view_group: ViewGroup, run: "BatchRun"
    ) -> "Ragged":
        real_tensor = content.data if isinstance(content, Packed) else content[0]
        self = tensor_without_storage(cls, like=real_tensor)
        self.content = content
        self.view_group = view_group
        self.run = run
        return self

    @property
    def real_tensor(self) -> Tensor:
        """Return the packed data or the first piece, which has the dtype, device and storage."""
        if isinstance(self.content, Packed):
            return self.content.data
        return self.content[0]

    @property
    def is_packed(self) -> bool:
        """Return whether the content is a Packed, and not a list of pieces."""
        return isinstance(self.content, Packed)

    @property
    def has_one_shape(self) -> bool:
        """Return whether all images' tensors have the same shape."""
        return not any(map(is_varying, self.shape))

    def packed(self) -> Packed:
        """Return the content as a Packed, for the rule of an operation.

        Raises:
            NotBatched: It cannot be packed, mostly because a piece is empty. The operation, which
                is the "it" of the reason, then runs in another way.
        """
        if isinstance(self.content, Packed):
            return self.content
        require(Packed.can_pack(self.content), otherwise="its input is empty")
        # The copy is not cached: the pieces may be views, which a later write would change.
        return Packed.pack(self.content, self.run.indices)

    def pieces(self) -> list[Tensor]:
        """Return each image's own tensor, without copying."""
        if isinstance(self.content, Packed):
            return self.content.pieces()
        return self.content

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        sides = self.content.shape if isinstance(self.content, Packed) else shape_of(self.content)
        if sides and is_same(sides[0], 1):
            # Any leading 1 is taken for the batch. Its type shows the run that a tensor such as
            # `torch.zeros(x.shape[0], 4)` belongs to one image.
            sides = (BatchOfOne(1), *sides[1:])
        return as_size(sides)

    def size(self, dim: int | None = None) -> Shape | Side:  # type: ignore[override]
        if dim is None:
            return self.shape
        return self.shape[dim]

    def numel(self) -> Side:
        return self.shape.numel()

    def dim(self) -> int:
        if isinstance(self.content, Packed):
            return self.content.data.ndim - 1  # without the rows
        return self.content[0].ndim

    ndim = property(dim)
    dtype = property(lambda self: self.real_tensor.dtype)
    device = property(lambda self: self.real_tensor.device)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"

    @classmethod
    def __torch_function__(
        cls, func: Operation, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        # An active mode takes precedence, so torch gets here only when the run's mode is off.
        ragged = next(leaf for leaf in leaves(args, kwargs) if type(leaf) is cls)
        return ragged.run.call_outside_mode(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Operation, *_: object, **__: object) -> NoReturn:  # type: ignore[override]
        raise CannotFollow("it passes a tensor to code that is not Python")


Operand = Ragged | PerImage
"""An argument that differs between the images."""


class RaggedCall(NamedTuple):
    """A call of a torch operation in which some argument differs between the images.

    Attributes:
        func: The operation.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        operands: Every Ragged and PerImage among the arguments, however deeply nested, in order.
        written: The tensor that the call changes in place, if any.
    """

    func: Operation
    args: Positionals
    kwargs: Keywords
    operands: list[Operand]
    written: Ragged | None
