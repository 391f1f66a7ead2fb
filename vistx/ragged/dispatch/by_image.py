"""Run one operation in a loop over the images, and merge the results again.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. An operation that cannot run on all
images at once runs here, on each image's own tensor, its *piece*. A Ragged stores either a list of
pieces, or a `Packed`: one table for all images, which `torch.split` cuts into pieces. A `PerImage`
is a number that differs between the images, such as the height.

If the results cannot be merged, `CannotFollow` makes `exact` run the whole model on each image
alone. The "it" of its reasons is the model.
"""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

from torch import Tensor

from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.tensor import Ragged, RaggedCall, ViewGroup
from vistx.ragged.interruptions import CannotFollow
from vistx.ragged.packing.numbers import PerImage, is_varying, merge_values
from vistx.ragged.packing.packed import Packed, shares_storage
from vistx.ragged.rules.pointwise import aligned_data
from vistx.ragged.trees import leaves, map_leaves, with_leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun


def split_by_image(
    tree: object, image_count: int, replacements: Mapping[int, list[Tensor]] | None = None
) -> list[Any]:
    """Return a copy of the tree for each image, with that image's own tensors and numbers.

    Args:
        tree: The arguments or the output of a call, as nested tuples, lists and dicts.
        image_count: The number of images.
        replacements: The pieces to use for some leaves in place of their own, by the leaf's `id`.
    """
    replacements = replacements or {}
    values_by_id: dict[int, Sequence[object]] = dict(replacements)
    for leaf in leaves(tree):
        if id(leaf) in replacements:
            continue
        if type(leaf) is Ragged:
            values_by_id[id(leaf)] = leaf.pieces()
        elif type(leaf) is PerImage:
            values_by_id[id(leaf)] = leaf.values

    def tree_of(image: int) -> object:
        def own_value(leaf: object) -> object:
            if id(leaf) in values_by_id:
                return values_by_id[id(leaf)][image]
            return leaf

        return map_leaves(own_value, tree)

    return [tree_of(image) for image in range(image_count)]


def run_by_image(run: "BatchRun", call: RaggedCall) -> object:
    """Call the operation once for each image, and return one result that represents them all."""
    if call.written is not None:
        return _write_by_image(run, call, call.written)

    results = _call_for_each_image(run, call)
    leaves_by_image = [leaves(result) for result in results]
    if len(set(map(len, leaves_by_image))) > 1:
        name = operations.name_of(call.func)
        raise CannotFollow(f"it calls {name}, whose results differ in number")

    inputs = [leaf for leaf in leaves(call.args, call.kwargs) if isinstance(leaf, Tensor)]
    is_view_or_copy = operations.is_view_or_copy(call.func, call.kwargs)
    merged: list[object] = []
    for values in zip(*leaves_by_image, strict=True):
        if isinstance(values[0], Tensor):
            merged.append(_merge_tensors(run, values, inputs, is_view_or_copy=is_view_or_copy))
        else:
            merged.append(_merge_other_values(values))

    result = with_leaves(results[0], merged)
    if is_varying(result) and call.func in operations.CONVERSIONS:  # as `if x > 0` calls `bool`
        raise CannotFollow("it branches on a size or value that differs between the images")
    return result


def _call_for_each_image(
    run: "BatchRun", call: RaggedCall, replacements: Mapping[int, list[Tensor]] | None = None
) -> list[object]:
    calls = split_by_image((call.args, call.kwargs), run.image_count, replacements)
    func = operations.adapt_to_pieces(call.func)
    return [func(*args, **kwargs) for args, kwargs in calls]


def _write_by_image(run: "BatchRun", call: RaggedCall, written: Ragged) -> Ragged | None:
    """Run a call that changes the tensor `written` in place."""
    content = written.content
    if isinstance(content, Packed):
        # The pieces of a Packed share one version counter, so autograd needs a single write to
        # them all. The operation changes copies, which are then written back together.
        copies = [piece.clone() for piece in content.pieces()]
        results = _call_for_each_image(run, call, {id(written): copies})
        changed = Packed.pack(copies, run.indices)
        content.data.copy_(aligned_data(changed, content.shape, content.varying))
    else:
        results = _call_for_each_image(run, call)
    # `__setitem__` returns None, and other writes return the tensor that they changed.
    return None if results[0] is None else written


def _merge_other_values(values: Sequence[object]) -> object:
    """Merge results that are not tensors. Only numbers may differ between the images."""
    first = values[0]
    # `==` gives an array for NumPy arrays, so these never count as equal.
    if isinstance(first, Number) or all((value == first) is True for value in values):
        return merge_values(values)
    raise CannotFollow(f"it turns a tensor into a {type(first).__name__}")


def _merge_tensors(
    run: "BatchRun", pieces: Sequence[Tensor], inputs: list[Tensor], *, is_view_or_copy: bool
) -> Tensor:
    """Return one tensor that represents the images' results.

    Its `ViewGroup` says which other tensors a write to it reaches. Views of one another are in one
    group. A tensor that might miss such a write gets a *linked* group, and reading it after the
    write raises CannotFollow.

    Args:
        run: The active run.
        pieces: Each image's result.
        inputs: The tensors among the call's arguments.
        is_view_or_copy: Whether the operation may give either of these, as `reshape` does.
    """
    first = pieces[0]
    if any(first is tensor for tensor in inputs):
        return first  # a plain tensor, such as a weight, that the operation has passed through
    if any(piece.ndim != first.ndim for piece in pieces):
        raise CannotFollow("it makes tensors whose number of dimensions differs between the images")

    source = inputs[0] if is_view_or_copy else _find_viewed_input(first, inputs)
    if source is None:  # a new tensor
        return Ragged(list(pieces), ViewGroup(), run)
    if type(source) is not Ragged:  # a view of a plain tensor, which all images share
        return Ragged(list(pieces), ViewGroup(is_shared=True), run)
    if source.is_packed and first.requires_grad:
        # Autograd lets nothing write to a view of a split, not even an in-place activation.
        copies = [piece.clone() for piece in pieces]
        return Ragged(copies, source.view_group.new_linked(), run)
    if is_view_or_copy:  # packing changes strides, so plain torch may have chosen the other
        return Ragged(list(pieces), source.view_group.new_linked(), run)
    return Ragged(list(pieces), source.view_group, run)


def _find_viewed_input(result: Tensor, inputs: list[Tensor]) -> Tensor | None:
    """Return the input of which the first image's result is a view, if there is one."""
    for tensor in inputs:
        real_tensor = tensor.real_tensor if type(tensor) is Ragged else tensor
        if shares_storage(result, real_tensor):
            return tensor
    return None
