"""The rules of `vistx.exact` for elementwise operations: activations, arithmetic and casts.

A *rule* runs `func` once for all images, which it gets as a `Packed`. A *side* is the length of a
dimension, and is *varying* if it differs between the images. (1, C, H, W) images whose H and W vary
have the `data` (pixels, 1, C, 1, 1). By default only a rule's first argument may differ between the
images, and `may_vary` allows more. A *composite* is plain torch code for one image. If a `require`
fails, `exact` runs the call in a slower way.

With one operand, an elementwise operation is a single call on the packed data. With several, the
operands are first aligned, so that row `i` of each belongs to the same pixel. For images of 4 and 3
pixels, `x - x.mean((2, 3), keepdim=True)` repeats the two rows of the mean as rows 0 0 0 0 1 1 1.
Torch's own broadcasting does the rest, within each row.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, operations_named, writes_in_place
from vistx.ragged.packing.numbers import Side, is_same, is_varying, values_of
from vistx.ragged.packing.packed import Packed, varying_dims
from vistx.ragged.rules.table import (
    MayVary,
    apply_to_batch,
    composite,
    index_cache_of,
    require,
    require_maps,
    rule,
    spatial_count_of,
)
from vistx.ragged.trees import leaves, map_leaves


def _with_in_place_forms(names: str) -> list[Operation]:
    """Return the operations with these names, and those with an underscore after the name."""
    found = []
    for name in names.split():
        found += operations_named(f"{name} {name}_")
    return found


_ELEMENTWISE = [
    *_with_in_place_forms(
        """relu relu6 leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid hardtanh
        hardshrink softshrink tanhshrink sigmoid tanh softplus softsign logsigmoid threshold
        dropout alpha_dropout neg abs square sign sin cos tan asin acos atan atan2 sinh cosh erf
        floor ceil round trunc frac clamp clip clamp_min clamp_max maximum minimum lerp addcmul
        addcdiv hypot reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10 logit masked_fill
        nan_to_num bernoulli uniform zero fill copy logical_not logical_and logical_or
        logical_xor"""
    ),
    *operations_named(
        """where isnan isinf isfinite __and__ __or__ __xor__ __invert__ normal_ clone detach
        float double half bfloat16 bool int long
        zeros_like ones_like full_like empty_like rand_like randn_like"""
    ),
]

# These take a tensor wherever they take a number, so a per-image number can become a tensor.
_ARITHMETIC = [
    *_with_in_place_forms(
        "add sub mul div true_divide floor_divide remainder pow eq ne lt le gt ge"
    ),
    *operations_named(
        "__eq__ __rsub__ __rdiv__ __rtruediv__ __pow__ __rpow__ __floordiv__ __mod__"
    ),
]

# The packed data gives the same answers to these as each image's own tensor would.
_METADATA_PROPERTIES = (
    *("requires_grad", "layout", "is_nested", "is_sparse", "is_quantized"),
    *("is_cuda", "is_cpu", "is_meta", "is_mps"),
)
_METADATA = [
    *[getattr(Tensor, name).__get__ for name in _METADATA_PROPERTIES],
    *operations_named("is_floating_point is_complex element_size get_device"),
]


@rule(*_ELEMENTWISE, may_vary=MayVary.ANYTHING)
@rule(Tensor.data.__get__)  # type: ignore[attr-defined]
def elementwise(func: Operation, *args: object, **kwargs: object) -> Packed:
    """Call an elementwise operation on the data of its operands, which it aligns if need be."""
    kwargs.pop("memory_format", None)  # the packed data has a layout of its own
    arguments = leaves(args, kwargs)
    # With one argument, `torch.where` is not elementwise, but returns the positions that are true.
    require(len(arguments) > 1 or func is not torch.where, otherwise="it lists positions")
    has_varying_number = any(map(is_varying, arguments))
    require(not has_varying_number, otherwise="it takes a number that differs between the images")

    operands = [leaf for leaf in arguments if isinstance(leaf, Packed | Tensor)]
    if len(operands) == 1 and args and type(args[0]) is Packed:
        return args[0].with_data(func(args[0].data, *args[1:], **kwargs))

    _require_same_promotion(operands)
    shape = broadcast_shape([operand.shape for operand in operands])
    if writes_in_place(func, kwargs):
        written = args[0]
        fits = isinstance(written, Packed) and all(map(is_same, written.shape, shape))
        require(fits, otherwise="it writes to a tensor that is too small")
    order = common_row_order(operands, shape)

    def align(leaf: object) -> object:
        if isinstance(leaf, Packed):
            return aligned_data(leaf, shape, order)
        return leaf

    args, kwargs = map_leaves(align, (args, kwargs))
    return Packed(func(*args, **kwargs), shape, order, index_cache_of(operands))


@rule(*_ARITHMETIC, may_vary=MayVary.ANYTHING)
def arithmetic(func: Operation, *args: object, **kwargs: object) -> Packed:
    """Do as `elementwise` does, but also accept a per-image number, as in `x / x.shape[2]`."""
    if len(args) == 2 and isinstance(args[0], Packed) and is_varying(args[1]):
        x = args[0]
        numbers = np.array(values_of(args[1]))
        # The numbers are converted to the dtype of `x`, which must be able to hold them.
        is_wide_float = x.data.dtype in (torch.float32, torch.float64)
        are_both_integers = x.data.dtype == torch.int64 and numbers.dtype.kind == "i"
        holds_numbers = is_wide_float or are_both_integers
        require(holds_numbers, otherwise="it takes a number that differs between the images")
        args = (x, x.new_operand(numbers))
    return elementwise(func, *args, **kwargs)


def _require_same_promotion(operands: Sequence[Packed | Tensor]) -> None:
    """Decline a call whose result would get another dtype than it has in plain torch.

    A float64 scalar times a float32 tensor is float32, because torch's type promotion ranks a 0-D
    tensor lower. A packed scalar is 1-D, with a row for each image, so the result would be float64.
    """
    if not any(isinstance(operand, Packed) and not operand.shape for operand in operands):
        return
    dtypes = {operand.data.dtype for operand in operands} - {torch.bool}
    # The difference shows only between two floating dtypes, or between two integer ones.
    kinds = {dtype.is_floating_point for dtype in dtypes}
    require(len(kinds) == len(dtypes), otherwise="it mixes dtypes with a scalar of each image")


def broadcast_side(sides: Sequence[Side]) -> Side:
    """Return the side that these broadcast to, or decline the call if they do not in all images."""
    result = 1
    for side in sides:
        if is_same(side, 1):
            continue
        require(is_same(result, 1) or is_same(result, side), otherwise="its operands' sizes differ")
        result = side
    return result


def broadcast_shape(shapes: Sequence[Sequence[Side]]) -> list[Side]:
    """Return the shape that these broadcast to, or decline the call. Sides may vary."""
    # Shapes are aligned at their ends, and a shorter one counts as 1 in front.
    reversed_shapes = [shape[::-1] for shape in shapes]
    reversed_result = list(map(broadcast_side, zip_longest(*reversed_shapes, fillvalue=1)))
    return reversed_result[::-1]


def common_row_order(operands: Sequence[Packed | Tensor], shape: Sequence[Side]) -> Sequence[int]:
    """Return the order of the varying dimensions for a result of this shape.

    The rows of one operand may run through (H, W), and those of a transposed one through (W, H).
    The first operand that varies in all of the result's varying dimensions decides, so that it need
    not be copied.
    """
    dims = varying_dims(shape)
    for operand in operands:
        if isinstance(operand, Packed):
            order = with_ndim(operand, len(shape)).varying
            if sorted(order) == dims:
                return order
    return dims


def aligned_data(x: Packed, shape: Sequence[Side], order: Sequence[int]) -> Tensor:
    """Return the data of `x` with one row for each row of a result of this shape and row order."""
    x = with_ndim(x, len(shape))
    if x.varying == tuple(order):
        return x.data
    sides = list(x.shape)
    for dim in order:
        sides[dim] = shape[dim]
    return x.take(shape=sides, order=order).data  # this repeats and reorders rows


def with_ndim(x: Packed, ndim: int) -> Packed:
    """Return `x` with sides of 1 added in front, as broadcasting adds them."""
    if len(x.shape) >= ndim:
        return x
    new_axes = [None] * (ndim - len(x.shape))
    data = x.data[(slice(None), *new_axes)]
    old_dims = [*new_axes, *range(len(x.shape))]  # [None, None, 0, 1] from 2 dimensions to 4
    return x.with_dims(data, old_dims)


@rule(*operations_named("to type type_as cpu cuda"), may_vary=MayVary.ANYTHING)
def cast(func: Operation, x: Packed | Tensor, *args: object, **kwargs: object) -> object:
    """Convert `x` to a dtype or device, which another tensor may give, as in `mean.to(images)`."""
    kwargs.pop("memory_format", None)

    def unpack(leaf: object) -> object:
        return leaf.data if isinstance(leaf, Packed) else leaf

    args, kwargs = map_leaves(unpack, (args, kwargs))
    if not isinstance(x, Packed):
        return func(x, *args, **kwargs)
    result = func(x.data, *args, **kwargs)
    if not isinstance(result, Tensor):
        return result  # `x.type()` returns a name
    return x.with_data(result)


@rule(*_METADATA)
def metadata(func: Operation, x: Packed) -> object:
    """Answer a question such as `x.is_cuda` from the packed data."""
    return func(x.data)


@rule(*operations_named("prelu"), F.local_response_norm)
def along_channels(func: Operation, x: Packed, *args: object, **kwargs: object) -> Packed:
    """Run an operation that depends on the channel, but treats all pixels alike.

    Where the images' sizes differ, it gets each pixel as a 1x1 feature map.
    """
    require_maps(x)
    return apply_to_batch(x, lambda maps: func(maps, *args, **kwargs))


@composite(F.dropout1d, F.dropout2d, F.dropout3d)
def drop_channels(func: Operation, x: Tensor, *, p: float, training: bool, inplace: bool) -> Tensor:
    """Drop whole channels, by ordinary dropout of one factor for each channel."""
    spatial_count = spatial_count_of(func)
    require(x.ndim == spatial_count + 2, otherwise="its input is not laid out as (N, C, ...)")
    if not training:
        return x
    spatial_ones = [1] * spatial_count
    factors = F.dropout(x.new_ones(*x.shape[:2], *spatial_ones), p)
    if inplace:
        return x.mul_(factors)
    return x * factors
