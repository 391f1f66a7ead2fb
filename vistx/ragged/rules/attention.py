"""The rules of `vistx.exact` for attention, over sequences of different lengths.

A *rule* runs `func` once for all images, which it gets as a `Packed`. For 2 and 3 tokens, the shape
of the queries is (1, heads, 2|3, E), where the length 2|3 *varies*. A *composite* is plain torch
code for one image, whose operations find their own rules. If a `require` fails, `exact` runs the
call in a slower way.

Sequences of different lengths are copied into *blocks*, which are ordinary padded batches of images
of similar size. A mask hides the padded keys. With 2 and 3 tokens, the masks of the keys are [True,
True, False] and [True, True, True]. The results of padded queries are dropped.
"""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.blocks import BlockInput, run_in_blocks
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import Side, is_same, is_varying
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.pointwise import with_ndim
from vistx.ragged.rules.products import apply_to_rows
from vistx.ragged.rules.table import MayVary, as_packed, composite, index_cache_of, require, rule


@rule(F.scaled_dot_product_attention, may_vary=MayVary.ANYTHING)
def scaled_dot_product_attention(
    func: Operation,
    query: Packed | Tensor,
    key: Packed | Tensor,
    value: Packed | Tensor,
    attn_mask: Packed | Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **kwargs: object,
) -> Packed:
    """Attend from (N, ..., L, E) queries to (N, ..., S, E) keys. N, L and S may vary."""
    tensors = [query, key, value]
    if attn_mask is not None:
        tensors.append(attn_mask)
    indices = index_cache_of(tensors)
    require(not any(map(is_varying, kwargs.values())), otherwise="its scale varies")
    operands = [as_packed(tensor, indices) for tensor in tensors]
    _require_attention_shapes(query.shape, key.shape, value.shape)
    is_square = is_same(query.shape[-2], key.shape[-2])
    require(not is_causal or is_square, otherwise="its keys are not its queries")

    shape = [*query.shape[:-1], value.shape[-1]]
    operands = [with_ndim(operand, len(shape)) for operand in operands]

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        # `q` is (images, N, ..., L, E), or (windows, 1, ..., L, E) if only N varies. Torch's fast
        # kernels take one batch dimension, so the first two are merged.
        batch_shape = q.shape[:2]
        if mask is not None:
            mask = mask.expand(*batch_shape, *mask.shape[2:]).flatten(0, 1)
        merged = (q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1))
        return func(*merged, mask, dropout_p, is_causal, **kwargs).unflatten(0, batch_shape)

    def attend_to_real_keys(
        is_real: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | bool = True
    ) -> Tensor:
        if isinstance(mask, Tensor) and mask.is_floating_point():  # it is added to the scores
            return attend(q, k, v, mask.where(is_real, -math.inf))
        return attend(q, k, v, is_real & mask)

    # Swin cuts each image into N windows of one size. Only N varies then, so nothing is padded.
    if not any(map(_has_varying_matrix, operands)):
        return apply_to_rows(attend, operands, shape)
    padded_operands = [BlockInput(operand, fill=0) for operand in operands]
    if is_causal or not is_varying(key.shape[-2]):
        return run_in_blocks(attend, padded_operands, shape)  # no real query sees a padded key
    is_real = BlockInput(_all_true_mask(operands[0], key.shape[-2]), fill=False)
    return run_in_blocks(attend_to_real_keys, [is_real, *padded_operands], shape)


def _require_attention_shapes(
    query: Sequence[Side], key: Sequence[Side], value: Sequence[Side]
) -> None:
    """Decline the call unless these shapes fit together, with the same heads in all images."""
    reason = "its operands' sizes differ"
    require(len(query) == len(key) == len(value) > 2, otherwise=reason)
    require(is_same(key[0], query[0]) and is_same(value[0], query[0]), otherwise=reason)
    require(not is_varying(query[-1]) and is_same(key[-2], value[-2]), otherwise=reason)
    head_sides = (*query[1:-2], *key[1:-2])
    require(not any(map(is_varying, head_sides)), otherwise="its heads vary")


def _has_varying_matrix(x: Packed) -> bool:
    return is_varying(x.shape[-2]) or is_varying(x.shape[-1])


def _all_true_mask(query: Packed, key_count: Side) -> Packed:
    """Return a (1, ..., 1, S) mask that is True for each key of each image."""
    shape = [1] * len(query.shape)
    shape[-1] = key_count
    grid = Grid(shape, dims=[len(shape) - 1], image_count=query.indices.image_count)
    table = query.data.new_ones(grid.total_rows, dtype=torch.bool)
    return Packed.from_table(table, grid, query.indices)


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
    *,
    training: bool,
    key_padding_mask: Tensor | None,
    need_weights: bool,
    attn_mask: Tensor | None,
    use_separate_proj_weight: bool,
    q_proj_weight: Tensor,
    k_proj_weight: Tensor,
    v_proj_weight: Tensor,
    static_k: Tensor | None,
    static_v: Tensor | None,
    average_attn_weights: bool,
    **unused_hints: object,  # `is_causal`, which only describes `attn_mask`
) -> tuple[Tensor, Tensor | None]:
    """Spell out `nn.MultiheadAttention` for (L, N, E) inputs. Return its output and weights."""
    has_own_keys = bias_k is not None or static_k is not None or static_v is not None
    require(not has_own_keys and not add_zero_attn, otherwise="it adds keys of its own")
    require(query.ndim == 3, otherwise="its input has no batch dimension")

    if not use_separate_proj_weight:
        q_proj_weight, k_proj_weight, v_proj_weight = in_weight.chunk(3)
    q_bias = k_bias = v_bias = None
    if in_bias is not None:
        q_bias, k_bias, v_bias = in_bias.chunk(3)
    q = _split_heads(F.linear(query, q_proj_weight, q_bias), heads)
    k = _split_heads(F.linear(key, k_proj_weight, k_bias), heads)
    v = _split_heads(F.linear(value, v_proj_weight, v_bias), heads)

    mask = _merge_masks(attn_mask, key_padding_mask, heads)
    if not training:
        dropout = 0.0
    weights = None
    if need_weights:
        scores = (q / math.sqrt(q.shape[-1])) @ k.mT
        if mask is not None:
            scores = scores + mask
        weights = F.dropout(scores.softmax(-1), dropout)
        attended = weights @ v
        if average_attn_weights:
            weights = weights.mean(1)
    else:
        attended = F.scaled_dot_product_attention(q, k, v, mask, dropout)

    merged_heads = attended.permute(2, 0, 1, 3).flatten(2)  # (L, N, E)
    return F.linear(merged_heads, out_weight, out_bias), weights


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """Rearrange (L, N, E) to (N, heads, L, E / heads)."""
    return x.unflatten(2, (heads, -1)).permute(1, 2, 0, 3)


def _merge_masks(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, heads: int
) -> Tensor | None:
    """Return the sum of two float masks, in a shape that broadcasts to (N, heads, L, S)."""
    masks = []
    if attn_mask is not None:
        if attn_mask.ndim == 3:  # (N * heads, L, S)
            attn_mask = attn_mask.unflatten(0, (-1, heads))
        masks.append(attn_mask)
    if key_padding_mask is not None:  # (N, S)
        masks.append(key_padding_mask[:, None, None])
    # nn.MultiheadAttention has already turned a bool mask into floats.
    require(all(mask.is_floating_point() for mask in masks), otherwise="its mask is not a bias")
    if not masks:
        return None
    return reduce(torch.add, masks)
