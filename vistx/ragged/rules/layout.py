"""The rules of `vistx.exact` for changes of shape, such as `permute`, `reshape` and `expand`.

A *rule* stands in for the operation `func` on all images, which it gets as a `Packed`. Images of
(1, C, 2, 2) and (1, C, 1, 3) have the shape (1, C, 2|1, 2|3), whose *varying* sides count as ints.
Their `data` is (7, 1, C, 1, 1): the varying sides become rows, and dimension `d` becomes `d + 1`.
`varying` lists those dimensions in the order of the rows. A *composite* is plain torch code for one
image. If a `require` fails, `exact` runs the call in a slower way.

Most of these rules move no values. A transpose only changes which dimensions the rows run through.
Here a 2x2 and a 1x3 image are transposed, and their data stays in its order:

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> images = [torch.tensor([[1, 2], [3, 4]]), torch.tensor([[5, 6, 7]])]
    >>> x = Packed.pack(images, IndexCache(image_count=2))
    >>> transposed = permute(torch.permute, x, (1, 0))
    >>> x.varying, transposed.varying, transposed.data.flatten()
    ((0, 1), (1, 0), tensor([1, 2, 3, 4, 5, 6, 7]))

The rows move only once an operation needs them in another order:

    >>> flatten(torch.flatten, transposed).data.flatten()
    tensor([1, 3, 2, 4, 5, 6, 7])
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, operations_named
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import Side, is_same, is_varying, values_of
from vistx.ragged.packing.packed import Packed, row_shape, varying_dims
from vistx.ragged.rules.pointwise import with_ndim
from vistx.ragged.rules.table import (
    Ints,
    MayVary,
    composite,
    require,
    require_nonempty,
    resolve_dims,
    rule,
)
from vistx.ragged.trees import leaves


@rule(*operations_named("permute"), is_view=True)
def permute(func: Operation, x: Packed, *positional_dims: Ints, dims: Ints = ()) -> Packed:
    """Permute the dimensions within each row, and renumber the varying ones. No row moves."""
    # `leaves` gives one flat list for `permute(1, 0)`, `permute((1, 0))` and `permute(dims=...)`.
    order = resolve_dims(leaves(positional_dims, dims), len(x.shape))
    data = x.data.permute(0, *[dim + 1 for dim in order])
    return x.with_dims(data, order)


@rule(*operations_named("transpose swapaxes swapdims movedim moveaxis t"), is_view=True)
@rule(Tensor.mT.__get__, Tensor.T.__get__, is_view=True)  # type: ignore[attr-defined]
def reorder(func: Operation, x: Packed, *args: Ints, **kwargs: Ints) -> Packed:
    """Run any other operation that reorders dimensions as the permutation that it amounts to."""
    # On an empty tensor of shape (0, 1, 2, ...), the shape of the result is that permutation.
    numbered = torch.empty(tuple(range(len(x.shape))), device="cpu")
    order = tuple(func(numbered, *args, **kwargs).shape)
    return permute(torch.permute, x, order)


@rule(*operations_named("unsqueeze"), is_view=True)
def unsqueeze(func: Operation, x: Packed, dim: int) -> Packed:
    """Insert a side of 1 at a dimension."""
    ndim = len(x.shape)
    [dim] = resolve_dims(dim, ndim + 1)
    return x.with_dims(x.data.unsqueeze(dim + 1), [*range(dim), None, *range(dim, ndim)])


@rule(*operations_named("squeeze"), is_view=True)
def squeeze(func: Operation, x: Packed, dim: Ints | None = None) -> Packed:
    """Drop each of the given dimensions whose side is 1."""
    ndim = len(x.shape)
    dropped = [d for d in resolve_dims(dim, ndim) if 1 in values_of(x.shape[d])]
    require(set(dropped).isdisjoint(x.varying), otherwise="a side is 1 in only some of the images")
    kept = [d for d in range(ndim) if d not in dropped]
    return x.with_dims(x.data.squeeze([d + 1 for d in dropped]), kept)


@rule(Tensor.contiguous, is_view=True)
def contiguous(func: Operation, x: Packed, memory_format: object = None) -> Packed:
    """Return `x` as it is, since no rule depends on an image's own strides."""
    return x


@rule(*operations_named("view reshape"), may_vary=MayVary.INPUT_AND_NUMBERS, is_view=True)
def reshape(func: Operation, x: Packed, *sides: Ints, shape: Ints = ()) -> Packed:
    """Reshape each image, and rearrange the rows only if the new shape requires it.

    Both shapes are written as (leading, ..., trailing). `leading` is the largest count that divides
    what comes before the varying sides in both shapes, and `trailing` likewise after them. These
    two stay within a row. All between them becomes the rows of a (rows, leading, trailing) table,
    in the order of a contiguous tensor, and that table is the same for both shapes.

    From (1, 8, H, W) to (1, 2, 4, H * W), `leading` is 8 and `trailing` is 1. The rows are the
    pixels in both shapes, so nothing moves. To (1, 8 * H * W), `leading` is 1, and the channels
    must move into the rows.
    """
    new_shape = _resolve_shape(leaves(sides, shape), math.prod(x.shape))
    varying_shapes = filter(varying_dims, (x.shape, new_shape))
    ends = list(map(_uniform_ends, varying_shapes))
    if not ends:  # all images have one shape, and each is one row
        return Packed(
            x.data.reshape(len(x.data), *new_shape), new_shape, varying=(), indices=x.indices
        )

    leading_counts, trailing_counts = zip(*ends, strict=True)
    leading = math.gcd(*leading_counts)
    trailing = math.gcd(*trailing_counts)
    old_grid = _middle_grid(x.shape, leading, trailing, x.indices.image_count)
    new_grid = _middle_grid(new_shape, leading, trailing, x.indices.image_count)
    # The comments follow the first example, with P pixels in all.
    before = _reshape_rows(x, old_grid.shape)  # its shape is (8, 1, H, W, 1, 1)
    table = before.to_table(old_grid)  # (P, 8, 1)
    after = Packed.from_table(table, new_grid, x.indices)  # its shape is (8, 1, H * W, 1, 1)
    return _reshape_rows(after, new_shape)


def _resolve_shape(sides: list[Side], numel: Side) -> list[Side]:
    """Return the shape with its -1 filled in, or decline the call if its size is not `numel`."""
    is_shape = all(isinstance(side, int) for side in sides)  # and not a dtype, as `view` may take
    require(is_shape, otherwise="it takes no shape")
    known = [side for side in sides if not is_same(side, -1)]
    require_nonempty(known)
    shape = list(sides)
    for dim, side in enumerate(sides):
        if is_same(side, -1):
            shape[dim] = numel // math.prod(known)
    require(is_same(math.prod(shape), numel), otherwise="the shape does not fit every image")
    return shape


def _uniform_ends(shape: Sequence[Side]) -> tuple[int, int]:
    """Return the product of the sides before the first varying one, and after the last."""
    dims = varying_dims(shape)
    return math.prod(shape[: dims[0]]), math.prod(shape[dims[-1] + 1 :])


def _middle_grid(shape: Sequence[Side], leading: int, trailing: int, image_count: int) -> Grid:
    """Return a grid of the shape as (leading, ..., trailing), with rows for all in between."""
    dims = varying_dims(shape)
    if dims:
        own_leading, own_trailing = _uniform_ends(shape)
        varying_span = shape[dims[0] : dims[-1] + 1]
        middle = [own_leading // leading, *varying_span, own_trailing // trailing]
    else:
        middle = [math.prod(shape) // (leading * trailing)]
    middle_dims = range(1, len(middle) + 1)
    return Grid([leading, *middle, trailing], middle_dims, image_count)


def _reshape_rows(x: Packed, shape: Sequence[Side]) -> Packed:
    """Reshape within each row, to a shape that differs only outside the span of varying sides."""
    new_dim_of = dict(zip(varying_dims(x.shape), varying_dims(shape), strict=True))
    data = x.data.reshape(len(x.data), *row_shape(shape))
    return Packed(data, shape, [new_dim_of[dim] for dim in x.varying], x.indices)


@rule(*operations_named("flatten"), is_view=True)
def flatten(func: Operation, x: Packed, start_dim: int = 0, end_dim: int = -1) -> Packed:
    """Merge a range of dimensions, by a reshape."""
    start, end = resolve_dims((start_dim, end_dim), len(x.shape))
    return reshape(torch.reshape, x, x.shape[:start], -1, x.shape[end + 1 :])


@rule(*operations_named("unflatten"), may_vary=MayVary.INPUT_AND_NUMBERS, is_view=True)
def unflatten(func: Operation, x: Packed, dim: int, sizes: Sequence[Side]) -> Packed:
    """Split one dimension into several, by a reshape."""
    [dim] = resolve_dims(dim, len(x.shape))
    return reshape(torch.reshape, x, x.shape[:dim], sizes, x.shape[dim + 1 :])


@rule(Tensor.expand, torch.broadcast_to, may_vary=MayVary.INPUT_AND_NUMBERS, is_view=True)
def expand(func: Operation, x: Packed, *sides: Ints) -> Packed:
    """Expand sides of 1: to a varying side by repeating rows, and to any other as a view."""
    requested = leaves(sides)
    require(len(requested) >= len(x.shape), otherwise="the shape does not fit")
    x = with_ndim(x, len(requested))

    new_shape = []
    shape_with_new_rows = []  # with only the varying sides expanded, since these need a copy
    for old, side in zip(x.shape, requested, strict=True):
        new = old if is_same(side, -1) else side
        require(
            is_same(old, 1) or is_same(old, new), otherwise="the shape does not fit every image"
        )
        new_shape.append(new)
        shape_with_new_rows.append(new if is_varying(new) else old)
    require_nonempty(new_shape)

    if len(varying_dims(new_shape)) > len(x.varying):
        x = x.take(shape=shape_with_new_rows)  # this repeats rows
    return x.with_data(x.data.expand(-1, *row_shape(new_shape)))


@composite(Tensor.view_as, Tensor.reshape_as, Tensor.expand_as)
def shape_as(func: Operation, x: Tensor, other: Tensor) -> Tensor:
    """Rewrite `x.view_as(other)` as `x.view(other.shape)`, and the other two likewise."""
    method = getattr(x, func.__name__.removesuffix("_as"))
    return method(other.shape)


@composite(Tensor.repeat)
def repeat(func: Operation, x: Tensor, *repeats: Ints) -> Tensor:
    """Put a side of 1 before each side, expand it to the number of repeats, and merge the two."""
    counts = leaves(repeats)
    sides = [1] * (len(counts) - x.ndim) + list(x.shape)
    spaced_shape = []
    expanded_shape = []
    merged_shape = []
    for count, side in zip(counts, sides, strict=True):
        spaced_shape += [1, side]
        expanded_shape += [count, side]
        merged_shape.append(count * side)
    # `repeat` never returns a view, where `reshape` may.
    return x.reshape(spaced_shape).expand(expanded_shape).reshape(merged_shape).clone()


@composite(torch.meshgrid)
def meshgrid(
    func: Operation, *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Lay each 1-D tensor along its own dimension, and expand it along the others."""
    axes = leaves(tensors)
    dims = list(range(len(axes)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = [axes[dim].numel() for dim in dims]

    grids = []
    for axis, dim in zip(axes, dims, strict=True):
        line_shape = [1] * len(axes)
        line_shape[dim] = -1
        grids.append(axis.reshape(line_shape).expand(shape))
    return tuple(grids)


@composite(F.pixel_shuffle)
def pixel_shuffle(func: Operation, x: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    *batch_sides, _, height, width = x.shape
    cells = x.unflatten(-3, (-1, upscale_factor, upscale_factor))  # (..., C, r, r, H, W)
    cells = cells.movedim((-4, -3), (-3, -1))  # (..., C, H, r, W, r)
    return cells.reshape(*batch_sides, -1, height * upscale_factor, width * upscale_factor).clone()


@composite(F.pixel_unshuffle)
def pixel_unshuffle(func: Operation, x: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange (..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    cell_sides = (-1, downscale_factor)
    cells = x.unflatten(-2, cell_sides).unflatten(-1, cell_sides)  # (..., C, H, r, W, r)
    cells = cells.movedim((-3, -1), (-4, -3))  # (..., C, r, r, H, W)
    return cells.flatten(-5, -3).clone()
