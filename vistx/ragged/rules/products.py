"""Matrix products and attention."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx._compat import reshaped
from vistx.ragged.dispatch.operations import Operation, spellings
from vistx.ragged.packing.blocks import in_blocks
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import Side, same, varies
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.pointwise import aligned, broadcast_shape, shared_order, with_ndim
from vistx.ragged.rules.table import Takes, composite, even_dims, require, rule


@rule(F.linear)
def linear(func: Operation, x: Packed, weight: Tensor, bias: Tensor | None = None) -> Packed:
    even_dims(x, -1)
    require(weight.ndim == 2, "its weight is no matrix")
    rows = func(x.data.flatten(0, -2), weight, bias)
    return x.like(reshaped(rows, (*x.data.shape[:-1], len(weight))))


@composite(F.linear)
def linear_of_each(func: Operation, x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    require(weight.ndim == 2, "its weight is no matrix")
    product = x @ weight.mT
    return product if bias is None else product + bias.to(product.dtype)


@rule(*spellings("matmul __matmul__ bmm mm"), takes=Takes.ANY)
def matmul(func: Operation, a: Any, b: Any) -> Packed:
    require(min(len(a.shape), len(b.shape)) > 1, "it multiplies a vector")
    require(same(a.shape[-1], b.shape[-2]), "its operands' sizes differ")
    shape = [*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]]
    # Against a matrix that all share, each row or column is multiplied by itself.
    is_direct = Tensor in (_kind(a), _kind(b)) or not any(map(varies, (*shape[-2:], a.shape[-1])))
    if not is_direct:
        return in_blocks(torch.matmul, [(with_ndim(x, len(shape)), 0) for x in (a, b)], shape)
    return _on_rows(torch.matmul, [a, b], shape)


def _kind(x: object) -> type:
    return Tensor if isinstance(x, Tensor) else Packed


def _on_rows(function: Callable[..., Tensor], operands: Sequence[Any], shape: list[Side]) -> Packed:
    order = shared_order(operands, shape)
    indices = next(x.indices for x in operands if isinstance(x, Packed))
    return Packed(function(*(aligned(x, shape, order) for x in operands)), shape, order, indices)


@rule(torch.einsum, takes=Takes.ANY)
def einsum(func: Operation, equation: Any, *given: Any) -> Packed:
    operands = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    is_spelt_out = isinstance(equation, str) and "->" in equation and "." not in equation
    require(is_spelt_out, "its equation does not name every dimension")
    inputs, output = equation.replace(" ", "").split("->")
    terms = list(zip(inputs.split(","), operands, strict=True))
    found = [pair for term, x in terms for pair in zip(term, x.shape, strict=True)]
    sides = {name: broadcast_shape([[s] for n, s in found if n == name])[0] for name, _ in found}
    batch = next(name for name in "ZYXWVUzyxwvu" if name not in sides)
    spelt = ",".join(batch * isinstance(x, Packed) + term for term, x in terms)

    def product(*blocks: Tensor) -> Tensor:
        left = iter(blocks)
        tensors = (next(left) if isinstance(x, Packed) else x for x in operands)
        return func(f"{spelt}->{batch}{output}", *tensors)

    packed = [(x, 0) for x in operands if isinstance(x, Packed)]
    return in_blocks(product, packed, [sides[name] for name in output])


@rule(F.scaled_dot_product_attention, takes=Takes.ANY)
def attention(
    func: Operation,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **kwargs: Any,
) -> Packed:
    given = [query, key, value] + [attn_mask] * (attn_mask is not None)
    indices = next(x.indices for x in given if isinstance(x, Packed))
    require(not any(map(varies, kwargs.values())), "its scale varies")
    operands = [x if isinstance(x, Packed) else Packed.shared(x, indices) for x in given]
    is_alike = all(len(x.shape) > 2 and same(x.shape[0], query.shape[0]) for x in given[:3])
    is_alike &= len({len(x.shape) for x in given[:3]}) == 1 and not varies(query.shape[-1])
    require(is_alike and same(key.shape[-2], value.shape[-2]), "its operands' sizes differ")
    require(not any(map(varies, query.shape[1:-2] + key.shape[1:-2])), "its heads vary")
    require(not is_causal or same(query.shape[-2], key.shape[-2]), "its keys are not its queries")
    shape = [*query.shape[:-1], value.shape[-1]]
    operands = [with_ndim(x, len(shape)) for x in operands]

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        """Torch's quick kernels take one batch dimension."""
        if mask is not None:
            mask = mask.expand(*q.shape[:2], *mask.shape[2:]).flatten(0, 1)
        heads = (x.flatten(0, 1) for x in (q, k, v))
        return func(*heads, mask, dropout_p, is_causal, **kwargs).unflatten(0, q.shape[:2])

    if not any(varies(side) for x in operands for side in x.shape[-2:]):
        return _on_rows(attend, operands, shape)
    blocks = [(x, 0) for x in operands]
    if is_causal or not varies(key.shape[-2]):  # no real query looks at padding
        return in_blocks(attend, blocks, shape)

    def attend_to_real(real: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Any = True) -> Tensor:
        is_bias = isinstance(mask, Tensor) and mask.is_floating_point()
        return attend(q, k, v, mask.where(real, -math.inf) if is_bias else real & mask)

    keys = [*[1] * (len(shape) - 1), key.shape[-2]]
    rows = Grid(keys, [len(keys) - 1], indices.count)
    real = Packed.of(operands[0].data.new_ones(rows.total, dtype=torch.bool), rows, indices)
    return in_blocks(attend_to_real, [(real, 0), *blocks], shape)


@composite(F.multi_head_attention_forward)
def multi_head_attention(
    func: Operation,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    extras = bias_k, options["static_k"], options["static_v"]
    is_plain = all(extra is None for extra in extras) and not add_zero_attn and query.ndim == 3
    require(is_plain, "it adds keys of its own")
    separate = [options[f"{name}_proj_weight"] for name in "qkv"]
    weights = separate if options["use_separate_proj_weight"] else in_weight.chunk(3)
    biases = [None] * 3 if in_bias is None else in_bias.chunk(3)
    q, k, v = (  # (L, N, E) -> (N, heads, L, E / heads)
        F.linear(*each).unflatten(2, (heads, -1)).permute(1, 2, 0, 3)
        for each in zip((query, key, value), weights, biases, strict=True)
    )

    masks = []
    if (mask := options["attn_mask"]) is not None:
        masks.append(mask.unflatten(0, (-1, heads)) if mask.ndim == 3 else mask)
    if (mask := options["key_padding_mask"]) is not None:
        masks.append(mask[:, None, None])
    require(all(mask.is_floating_point() for mask in masks), "its mask is not a bias")
    bias, dropout = reduce(torch.add, masks) if masks else None, dropout * options["training"]
    if options["need_weights"]:
        scores = q / math.sqrt(q.shape[-1]) @ k.mT
        shares = F.dropout((scores if bias is None else scores + bias).softmax(-1), dropout)
        mixed, shares = shares @ v, shares.mean(1) if options["average_attn_weights"] else shares
    else:
        mixed, shares = F.scaled_dot_product_attention(q, k, v, bias, dropout), None
    return F.linear(mixed.permute(2, 0, 1, 3).flatten(2), out_weight, out_bias), shares
