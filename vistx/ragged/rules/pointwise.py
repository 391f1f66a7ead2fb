"""Operations that treat each position by itself: activations, arithmetic and channel mixing."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.numbers import Side, same, varies
from vistx.ragged.operations import Operation, spellings, writes
from vistx.ragged.padded import Padded
from vistx.ragged.rules.table import even_dims, require, require_maps, rule
from vistx.ragged.trees import leaves, map_leaves

# Finite values give finite results and slopes.
_TAME = """relu relu6 leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid hardtanh
    sigmoid tanh softplus softsign logsigmoid threshold dropout dropout2d add sub mul neg abs square
    sign sin cos erf floor ceil round clamp clip clamp_min clamp_max maximum minimum lerp addcmul
    bernoulli uniform zero fill copy"""
_TAME_OTHERS = """eq ne lt le gt ge logical_not logical_and logical_or __eq__ __and__ __or__
    __invert__ __rsub__ normal_ clone detach float double half bfloat16 bool zeros_like ones_like
    rand_like randn_like"""
_WILD = """div true_divide __rdiv__ __rtruediv__ reciprocal pow __pow__ __rpow__ sqrt rsqrt exp
    expm1 log log1p log2 log10 where masked_fill"""


def _with_in_place(names: str) -> list[Operation]:
    return spellings(" ".join(f"{name} {name}_" for name in names.split()))


@rule(*_with_in_place(_TAME), *spellings(_TAME_OTHERS), is_variadic=True)
def elementwise(func: Operation, *args: object, **kwargs: object) -> Padded:
    return _broadcast(func, (args, kwargs), lambda x: x.data)


@rule(*_with_in_place(_WILD), is_variadic=True)
def guarded(func: Operation, *args: object, **kwargs: object) -> Padded:
    """Padding could give an infinity here, and its zero gradient times that is NaN."""
    require(len(args) + len(kwargs) > 1 or func is not torch.where, "it lists positions")
    if func.__name__ in ("div", "div_") and not isinstance(kwargs.get("other", args[-1]), Padded):
        return elementwise(func, *args, **kwargs)
    operands = [leaf for leaf in leaves(args, kwargs) if isinstance(leaf, Padded)]
    require(not (writes(func, kwargs) and any(x.varying for x in operands)), "it works in place")
    result = _broadcast(func, (args, kwargs), lambda x: x.filled(1))
    return result.like(result.filled(0))


def _broadcast(func: Operation, call: object, data_of: Callable[[Padded], Tensor]) -> Padded:
    given = leaves(call)
    require(not any(map(varies, given)), "it takes a number that differs between the images")
    padded = [leaf for leaf in given if isinstance(leaf, Padded)]
    shapes: list[Sequence[Side]] = [x.shape for x in given if isinstance(x, Padded | Tensor)]
    shape = shapes[0] if len(shapes) == 1 else _broadcast_shape(shapes)
    keeps_batch = same(shape[0], 1) and all(len(x.shape) == len(shape) for x in padded)
    require(keeps_batch, "it broadcasts over the batch dimension")
    args, kwargs = map_leaves(lambda x: data_of(x) if isinstance(x, Padded) else x, call)
    return padded[0].like(func(*args, **kwargs), shape)


def _broadcast_shape(shapes: list[Sequence[Side]]) -> list[Side]:
    shape = []
    for sides in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        longer = [side for side in sides if not same(side, 1)] or [1]
        require(all(same(side, longer[0]) for side in longer), "its operands' sizes differ")
        shape.append(longer[0])
    return shape[::-1]


@rule(Tensor.to, Tensor.type_as, is_variadic=True)
def cast(func: Operation, x: Padded | Tensor, *args: object, **kwargs: object) -> Padded | Tensor:
    args, kwargs = map_leaves(lambda a: a.data if isinstance(a, Padded) else a, (args, kwargs))
    if isinstance(x, Padded):
        return x.like(func(x.data, *args, **kwargs))
    return func(x, *args, **kwargs)


@rule(F.linear)
def linear(func: Operation, x: Padded, weight: Tensor, bias: Tensor | None = None) -> Padded:
    even_dims(x, -1)
    require(weight.ndim == 2, "its weight is no matrix")
    return x.like(func(x.data, weight, bias))


@rule(*spellings("prelu"))
def prelu(func: Operation, x: Padded, weight: Tensor) -> Padded:
    require_maps(x)
    return x.like(func(x.data, weight))


@rule(*spellings("softmax log_softmax glu"))
def along_channels(func: Operation, x: Padded, dim: int | None = None, **kwargs: object) -> Padded:
    even_dims(x, dim)
    return x.like(func(x.data, dim, **kwargs))


@rule(F.normalize)
def normalize(func: Operation, x: Padded, *, dim: int, **kwargs: object) -> Padded:
    even_dims(x, dim)
    return x.like(func(x.filled(1), dim=dim, **kwargs))
