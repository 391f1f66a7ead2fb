"""Operations that treat each position by itself: activations, arithmetic and casts."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, spellings, writes
from vistx.ragged.packing.numbers import Side, same, values_of, varies
from vistx.ragged.packing.packed import Packed, varying_in
from vistx.ragged.rules.table import Takes, as_batch, composite, require, require_maps, rule
from vistx.ragged.trees import leaves, map_leaves

# These take a tensor wherever they take a number.
_ARITHMETIC = "add sub mul div true_divide floor_divide remainder pow eq ne lt le gt ge"
_OPERATORS = "__eq__ __rsub__ __rdiv__ __rtruediv__ __pow__ __rpow__ __floordiv__ __mod__"
_WITH_IN_PLACE = """relu relu6 leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid
    hardtanh hardshrink softshrink tanhshrink sigmoid tanh softplus softsign logsigmoid threshold
    dropout alpha_dropout neg abs square sign sin cos tan asin acos atan atan2 sinh cosh erf floor
    ceil round trunc frac clamp clip clamp_min clamp_max maximum minimum lerp addcmul addcdiv hypot
    reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10 logit masked_fill nan_to_num bernoulli
    uniform zero fill copy logical_not logical_and logical_or logical_xor"""
_OTHERS = """where isnan isinf isfinite __and__ __or__ __xor__ __invert__ normal_ clone detach float
    double half bfloat16 bool int long zeros_like ones_like full_like empty_like rand_like
    randn_like"""


def _with_in_place(names: str) -> list[Operation]:
    return spellings(" ".join(f"{name} {name}_" for name in names.split()))


@rule(*_with_in_place(_WITH_IN_PLACE), *spellings(_OTHERS), takes=Takes.ANY)
@rule(Tensor.data.__get__)  # type: ignore[attr-defined]
def elementwise(func: Operation, *args: Any, **kwargs: Any) -> Packed:
    kwargs.pop("memory_format", None)
    given = leaves(args, kwargs)
    require(len(given) > 1 or func is not torch.where, "it lists positions")
    require(not any(map(varies, given)), "it takes a number that differs between the images")
    operands = [x for x in given if isinstance(x, Packed | Tensor)]
    if len(operands) == 1 and args and type(args[0]) is Packed:
        return args[0].like(func(args[0].data, *args[1:], **kwargs))

    _require_one_dtype_for_scalars(operands)
    shape = broadcast_shape([x.shape for x in operands])
    fits = not writes(func, kwargs) or all(map(same, args[0].shape, shape))
    require(fits, "it writes to a tensor that is too small")
    order = shared_order(operands, shape)
    args, kwargs = map_leaves(lambda x: aligned(x, shape, order), (args, kwargs))
    first = next(x for x in operands if isinstance(x, Packed))
    return Packed(func(*args, **kwargs), shape, order, first.indices)


@rule(*_with_in_place(_ARITHMETIC), *spellings(_OPERATORS), takes=Takes.ANY)
def arithmetic(func: Operation, *args: Any, **kwargs: Any) -> Packed:
    if len(args) == 2 and isinstance(args[0], Packed) and varies(args[1]):
        x, numbers = args[0], np.array(values_of(args[1]))
        dtype = x.data.dtype
        holds_them = dtype in (torch.float32, torch.float64) or (dtype, numbers.dtype.kind) == (
            torch.int64,
            "i",
        )
        require(holds_them, "it takes a number that differs between the images")
        args = x, x.beside(numbers)
    return elementwise(func, *args, **kwargs)


def _require_one_dtype_for_scalars(operands: Sequence[Packed | Tensor]) -> None:
    """A tensor of no dimensions gives way when dtypes are promoted, and a packed one has one."""
    if any(isinstance(x, Packed) and not x.shape for x in operands):
        dtypes = {x.data.dtype for x in operands} - {torch.bool}
        kinds = {dtype.is_floating_point for dtype in dtypes}
        require(len(kinds) == len(dtypes), "it mixes dtypes with a scalar of each image")


def broadcast_shape(shapes: Sequence[Sequence[Side]]) -> list[Side]:
    shape = []
    for sides in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        longer = [side for side in sides if not same(side, 1)] or [1]
        require(all(same(side, longer[0]) for side in longer), "its operands' sizes differ")
        shape.append(longer[0])
    return shape[::-1]


def shared_order(operands: Sequence[object], shape: Sequence[Side]) -> Sequence[int]:
    """That of the first operand which has all the rows, so that it need not be copied."""
    dims = varying_in(shape)
    orders = (with_ndim(x, len(shape)).varying for x in operands if isinstance(x, Packed))
    return next((order for order in orders if sorted(order) == dims), dims)


def aligned(x: Any, shape: Sequence[Side], order: Sequence[int]) -> Any:
    """A packed operand's data, with a row for each of the result's."""
    if not isinstance(x, Packed):
        return x
    x = with_ndim(x, len(shape))
    if x.varying == tuple(order):
        return x.data
    sides = [shape[dim] if dim in order else side for dim, side in enumerate(x.shape)]
    return x.take(sides, order=order).data


def with_ndim(x: Packed, ndim: int) -> Packed:
    """With sides of 1 in front, as broadcasting adds them."""
    if not (added := [None] * (ndim - len(x.shape))):
        return x
    return x.moved(x.data[(slice(None), *added)], [*added, *range(len(x.shape))])


@rule(*spellings("to type type_as cpu cuda"), takes=Takes.ANY)
def cast(func: Operation, x: Packed | Tensor, *args: object, **kwargs: object) -> object:
    kwargs.pop("memory_format", None)
    args, kwargs = map_leaves(lambda a: a.data if isinstance(a, Packed) else a, (args, kwargs))
    if not isinstance(x, Packed):
        return func(x, *args, **kwargs)
    result = func(x.data, *args, **kwargs)
    return x.like(result) if isinstance(result, Tensor) else result


_FACTS = "requires_grad is_cuda is_cpu is_meta is_mps is_nested is_sparse is_quantized layout"


@rule(*(getattr(Tensor, name).__get__ for name in _FACTS.split()))
@rule(*spellings("is_floating_point is_complex element_size get_device"))
def fact(func: Operation, x: Packed) -> object:
    return func(x.data)


@rule(*spellings("prelu"), F.local_response_norm)
def across_channels(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    require_maps(x)
    return as_batch(x, lambda maps: func(maps, *args, **kwargs))


@composite(F.dropout1d, F.dropout2d, F.dropout3d)
def drop_channels(func: Operation, x: Tensor, *, p: float, training: bool, inplace: bool) -> Tensor:
    spatial = int(func.__name__[-2])
    require(x.ndim == spatial + 2, "its input is not laid out as (N, C, ...)")
    if not training:
        return x
    kept = F.dropout(x.new_ones(*x.shape[:2], *[1] * spatial), p)
    return x.mul_(kept) if inplace else x * kept
