"""Operations that rearrange values and leave each image in its corner."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from vistx.ragged.numbers import Side, each, same, values_of, varies
from vistx.ragged.operations import Operation, spellings
from vistx.ragged.padded import Padded
from vistx.ragged.rules.table import Ints, even_dims, inner_dims, require, rule
from vistx.ragged.trees import leaves


@rule(*spellings("cat concat concatenate"), is_variadic=True)
def concatenate(func: Operation, tensors: Sequence[Padded], dim: int = 0) -> Padded:
    require(all(isinstance(x, Padded) for x in tensors), "it joins a tensor that all images share")
    [dim] = even_dims(tensors[0], dim)
    _require_alike(
        [[1 if d == dim and not varies(s) else s for d, s in enumerate(x.shape)] for x in tensors]
    )
    return tensors[0].like(func([x.data for x in tensors], dim))


@rule(torch.stack, is_variadic=True)
def stack(func: Operation, tensors: Sequence[Padded], dim: int = 0) -> Padded:
    require(all(isinstance(x, Padded) for x in tensors), "it joins a tensor that all images share")
    return concatenate(torch.cat, [unsqueeze(torch.unsqueeze, x, dim) for x in tensors], dim)


def _require_alike(shapes: Sequence[Sequence[Side]]) -> None:
    keys = {tuple(map(values_of, shape)) for shape in shapes}
    require(len(keys) == 1, "its operands' sizes differ")


@rule(*spellings("chunk split"), is_view=True)
def split(func: Operation, x: Padded, parts: Ints, dim: int = 0) -> tuple[Padded, ...]:
    even_dims(x, dim)
    return tuple(x.like(part) for part in func(x.data, parts, dim))


@rule(*spellings("permute"), is_view=True)
def permute(func: Operation, x: Padded, *given: Ints, dims: Ints = ()) -> Padded:
    order = tuple(leaves(given, dims))
    require(order[0] in (0, -len(x.shape)), "it moves the batch dimension")
    return x.like(x.data.permute(order), [x.shape[dim] for dim in order])


@rule(*spellings("transpose"), is_view=True)
def transpose(func: Operation, x: Padded, dim0: int, dim1: int) -> Padded:
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(func, x, order)


@rule(*spellings("unsqueeze"), is_view=True)
def unsqueeze(func: Operation, x: Padded, dim: int) -> Padded:
    [dim] = inner_dims(dim, len(x.shape) + 1)
    return x.like(func(x.data, dim), [*x.shape[:dim], 1, *x.shape[dim:]])


@rule(*spellings("squeeze"), is_view=True)
def squeeze(func: Operation, x: Padded, dim: Ints | None = None) -> Padded:
    dims = even_dims(x, dim)
    sides = [side for d, side in enumerate(x.shape) if not (d in dims and side == 1)]
    return x.like(func(x.data, dims), sides)


@rule(torch.Tensor.__getitem__, is_view=True)
def index(func: Operation, x: Padded, key: Any) -> Padded:
    items = list(key) if isinstance(key, tuple) else [key]
    is_basic = all(item is None or item is ... or type(item) in (int, slice) for item in items)
    require(is_basic, "it indexes with a tensor or a list")
    at = items.index(...) if ... in items else len(items)
    skipped = len(x.shape) - sum(type(item) in (int, slice) for item in items)
    items[at : at + 1] = [slice(None)] * skipped
    require(skipped >= 0 and items[0] == slice(None), "it indexes the batch dimension")

    shape, sides = [], iter(x.shape)
    for item in items:
        side = 1 if item is None else next(sides)
        # In a crop, one image's padding would be another tensor's real pixels.
        reaches_end = isinstance(item, slice) and item.stop is None and (item.start or 0) >= 0
        require(reaches_end or not varies(side), "it crops height or width")
        if not isinstance(item, int):
            shape.append(each(_sliced_length, side, item or slice(None)))
    require(all(min(values_of(side)) for side in shape), "its result is empty")
    return x.like(x.data[key], shape)


def _sliced_length(length: int, part: slice) -> int:
    return len(range(length)[part])


@rule(*spellings("view reshape"), is_variadic=True, is_view=True)
def reshape(func: Operation, x: Padded, *sides: object, shape: object = ()) -> Padded:
    new = leaves(sides, shape)
    require(isinstance(x, Padded) and all(isinstance(s, int) for s in new), "it takes no shape")
    known = math.prod(side for side in new if not same(side, -1))
    new = [math.prod(x.shape) // known if same(side, -1) else side for side in new]  # type: ignore[arg-type]
    require(new and same(new[0], 1), "it reshapes the batch dimension")
    require(_skeleton(new) == _skeleton(x.shape), "it merges or splits height or width")
    longest = [max(values_of(side)) for side in new]
    return x.like(x.data.reshape(len(x.data), *longest[1:]), [1, *new[1:]])


def _skeleton(shape: Sequence[Side]) -> list[Any]:
    """The sides that vary, with the product of the others between them."""
    skeleton: list[Any] = [1]
    for side in shape:
        if varies(side):
            skeleton += [values_of(side), 1]
        else:
            skeleton[-1] *= side
    return skeleton


@rule(*spellings("flatten"), is_view=True)
def flatten(func: Operation, x: Padded, start_dim: int = 0, end_dim: int = -1) -> Padded:
    start, end = inner_dims((start_dim, end_dim), len(x.shape))
    return reshape(func, x, x.shape[:start], -1, x.shape[end + 1 :])


@rule(torch.Tensor.contiguous, is_view=True)
def contiguous(func: Operation, x: Padded, memory_format: object = None) -> Padded:
    return x


@rule(torch.Tensor.expand, torch.Tensor.expand_as, is_variadic=True)
def expand(func: Operation, x: Padded, *sides: object) -> Padded:
    new = leaves(sides[0].shape if isinstance(sides[0], Padded | torch.Tensor) else sides)
    require(isinstance(x, Padded) and len(new) == len(x.shape), "it adds dimensions")
    new = [old if same(side, -1) else side for old, side in zip(x.shape, new, strict=True)]
    fits = all(same(old, 1) or same(old, side) for old, side in zip(x.shape, new, strict=True))
    require(fits and same(new[0], 1), "it expands the batch dimension")
    # A copy, because padding is written in place and a view would share it with real pixels.
    data = x.data.expand(-1, *(max(values_of(side)) for side in new[1:])).clone()
    return x.like(data, [1, *new[1:]])
