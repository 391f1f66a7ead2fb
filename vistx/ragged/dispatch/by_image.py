"""Run one operation on each image's own tensors, and join the results again."""

from collections.abc import Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

from torch import Tensor

from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.operations import Keywords, Operation
from vistx.ragged.dispatch.tensor import Memory, Ragged
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import PerImage, gather, varies
from vistx.ragged.packing.packed import Packed, shares_storage
from vistx.ragged.rules.pointwise import aligned
from vistx.ragged.trees import leaves, map_leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import Run


def split(tree: object, count: int, instead: dict[int, list[Tensor]] | None = None) -> list[Any]:
    """The tree as each image would see it alone. `instead` gives other pieces, by a leaf's id."""
    own = {
        id(leaf): leaf.values if varies(leaf) else leaf.pieces()
        for leaf in leaves(tree)
        if type(leaf) in (Ragged, PerImage) and id(leaf) not in (instead or ())
    } | (instead or {})

    def seen_by(image: int) -> object:
        return map_leaves(lambda leaf: own[id(leaf)][image] if id(leaf) in own else leaf, tree)

    return [seen_by(image) for image in range(count)]


def run_by_image(
    run: "Run", func: Operation, args: object, kwargs: Keywords, target: Ragged | None
) -> object:
    """`target` is the argument that `func` writes to, if any."""
    # The pieces of one tensor share a version, so autograd needs a single write to them all.
    packed = target.content if target is not None and isinstance(target.content, Packed) else None
    copies = {id(target): [piece.clone() for piece in packed.pieces()]} if packed else {}
    calls = split((args, kwargs), run.count, copies)
    results = [operations.on_piece(func)(*own_args, **own_kwargs) for own_args, own_kwargs in calls]
    if packed:
        written = Packed.pack(copies[id(target)], run.indices)
        packed.data.copy_(aligned(written, packed.shape, packed.varying))
    if target is not None:
        return None if results[0] is None else target

    rows = [leaves(result) for result in results]
    if len(set(map(len, rows))) > 1:
        raise CannotFollow(f"it calls {operations.name_of(func)}, whose results differ in number")
    inputs = [leaf for leaf in leaves(args, kwargs) if isinstance(leaf, Tensor)]
    may_copy = operations.may_copy(func, kwargs)
    joined = (_join(run, column, inputs, may_copy) for column in zip(*rows, strict=True))
    result = map_leaves(lambda _: next(joined), results[0])
    if varies(result) and func in operations.CONVERSIONS:
        raise CannotFollow("it branches on a size or value that differs between the images")
    return result


def _join(run: "Run", column: Sequence[Any], inputs: list[Tensor], may_copy: bool) -> object:
    """One value that stands for these, which are the images' results."""
    first = column[0]
    if not isinstance(first, Tensor):
        if isinstance(first, Number) or all((item == first) is True for item in column):
            return gather(column)
        raise CannotFollow(f"it turns a tensor into a {type(first).__name__}")
    if any(first is x for x in inputs):
        return first
    if any(item.ndim != first.ndim for item in column):
        raise CannotFollow("it makes tensors whose number of dimensions differs between the images")

    viewed = (x for x in inputs if shares_storage(first, x.first if type(x) is Ragged else x))
    source = inputs[0] if may_copy else next(viewed, None)
    if type(source) is not Ragged:
        return Ragged(list(column), Memory(is_shared=source is not None), run)
    if isinstance(source.content, Packed) and first.requires_grad:
        # Autograd lets nothing write to a view of a split, not even an in-place activation.
        return Ragged([item.clone() for item in column], source.memory.alias(), run)
    return Ragged(list(column), source.memory.alias() if may_copy else source.memory, run)
