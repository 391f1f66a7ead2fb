"""The rules of `vistx.exact` for splitting, concatenating and padding.

A *rule* runs `func` once for all images, which it gets as a `Packed`. Images of (1, C, 2, 2) and
(1, C, 1, 3) have the `data` (7, 1, C, 1, 1): the *varying* sides, which differ, become rows, and
dimension `d` becomes `d + 1`. The other sides are *uniform*. If a `require` fails, the operation's
*composite* is tried, which is plain torch code for one image, and then a slower way.

Along a uniform side, such as the channels, each operation is one call on the packed data. Along a
varying side, the parts are copied into a new table, so that each image gets a border at its own
edge:

    >>> from vistx.ragged.packing.grids import IndexCache
    >>> x = Packed.pack([torch.tensor([1, 2]), torch.tensor([5, 6, 7])], IndexCache(image_count=2))
    >>> pad(F.pad, x, (1, 2)).pieces()
    [tensor([0, 1, 2, 0, 0]), tensor([0, 5, 6, 7, 0, 0])]
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vistx.ragged.dispatch.operations import Operation, operations_named
from vistx.ragged.packing.numbers import Side, is_same, is_varying, values_of
from vistx.ragged.packing.packed import Packed, paste
from vistx.ragged.rules.layout import unsqueeze
from vistx.ragged.rules.pointwise import aligned_data
from vistx.ragged.rules.resampling import ResampledDim
from vistx.ragged.rules.table import (
    Ints,
    MayVary,
    NotBatched,
    as_packed,
    composite,
    index_cache_of,
    require,
    require_nonempty,
    require_uniform,
    resolve_dims,
    rule,
)


@rule(*operations_named("chunk split split_with_sizes tensor_split"), is_view=True)
def split(func: Operation, x: Packed, parts: Ints, dim: int = 0) -> tuple[Packed, ...]:
    """Split a uniform side, into views of the packed data."""
    [dim] = require_uniform(x, dim)
    results = func(x.data, parts, dim + 1)
    require_nonempty(result.numel() for result in results)
    return tuple(map(x.with_data, results))


@composite(*operations_named("split split_with_sizes"))
def split_by_narrowing(func: Operation, x: Tensor, parts: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Split any side into parts of given lengths, which may differ between the images."""
    if not isinstance(parts, Sequence) or not is_same(sum(parts), x.shape[dim]):
        raise NotBatched("the number of its parts may differ between the images")
    results = []
    start = 0
    for length in parts:
        results.append(x.narrow(dim, start, length))
        start = start + length
    return tuple(results)


@rule(*operations_named("unbind"), is_view=True)
def unbind(func: Operation, x: Packed, dim: int = 0) -> tuple[Packed, ...]:
    """Return a view for each position along a uniform side."""
    [dim] = require_uniform(x, dim)
    kept_dims = [d for d in range(len(x.shape)) if d != dim]
    return tuple(x.with_dims(part, kept_dims) for part in x.data.unbind(dim + 1))


@rule(*operations_named("cat concat concatenate"), may_vary=MayVary.ANYTHING)
def concatenate(func: Operation, tensors: Sequence[Packed | Tensor], dim: int = 0) -> Packed:
    """Concatenate within each row along a uniform side, and as more rows along a varying one."""
    parts = _pack_all(tensors)
    first = parts[0]
    [dim] = resolve_dims(dim, len(first.shape))
    for part in parts[1:]:
        require(_match_apart_from(first, part, dim), otherwise="its operands' sizes differ")

    if not any(dim in part.varying for part in parts):
        aligned = [aligned_data(part, part.shape, first.varying) for part in parts]
        return first.with_data(torch.cat(aligned, dim + 1))

    dtypes = {part.data.dtype for part in parts}
    require(len(dtypes) == 1, otherwise="it joins tensors of several dtypes")
    lengths = [part.shape[dim] for part in parts]
    *starts, total_length = accumulate(lengths, initial=0)
    shape = [*first.shape[:dim], total_length, *first.shape[dim + 1 :]]
    placed_parts = []
    for part, start in zip(parts, starts, strict=True):
        placed_parts.append((part, {dim: start}))
    return paste(shape, placed_parts, fill=0)


@rule(torch.stack, may_vary=MayVary.ANYTHING)
def stack(func: Operation, tensors: Sequence[Packed | Tensor], dim: int = 0) -> Packed:
    """Concatenate tensors along a new dimension."""
    parts = [unsqueeze(torch.unsqueeze, part, dim) for part in _pack_all(tensors)]
    return concatenate(torch.cat, parts, dim)


def _pack_all(tensors: Sequence[Packed | Tensor]) -> list[Packed]:
    """Return each tensor as a Packed, the shared ones too."""
    require(isinstance(tensors, Sequence), otherwise="it takes no list")
    for tensor in tensors:
        require_nonempty(tensor.shape)
    indices = index_cache_of(tensors)
    return [as_packed(tensor, indices) for tensor in tensors]


def _match_apart_from(first: Packed, second: Packed, dim: int) -> bool:
    """Return whether two tensors have the same sides in all dimensions except `dim`."""
    if len(first.shape) != len(second.shape):
        return False
    for other_dim, side in enumerate(first.shape):
        if other_dim != dim and not is_same(side, second.shape[other_dim]):
            return False
    return True


@rule(F.pad, may_vary=MayVary.INPUT_AND_NUMBERS)
def pad(
    func: Operation,
    x: Packed,
    pad: Sequence[Side],
    mode: str = "constant",
    value: float | None = None,
) -> Packed:
    """Add a border around each image. Its widths may differ between the images."""
    ndim = len(x.shape)
    require(len(pad) > 0, otherwise="it pads nothing")
    require(len(pad) <= 2 * ndim, otherwise="it pads too many sides")
    require(not is_varying(value), otherwise="its value differs between the images")
    # A width that differs between the images counts as an int too.
    require(all(isinstance(width, int) for width in pad), otherwise="it pads by a tensor")
    require(all(min(values_of(width)) >= 0 for width in pad), otherwise="it crops")

    # `pad` holds the widths before and after the last dimension, then the one before it, and so on.
    width_pairs = zip(pad[::2], pad[1::2], strict=True)
    borders = dict(zip(reversed(range(ndim)), width_pairs, strict=False))
    if mode != "constant":
        require(ndim - len(borders) in (1, 2), otherwise="its input is not laid out as (N, C, ...)")
        for dim, (before, after) in borders.items():
            x = _pad_from_image(x, dim, before, after, mode)
        return x

    padded_sides = [x.shape[dim] for dim in borders]
    if not any(map(is_varying, (*pad, *padded_sides))):
        return x.with_data(func(x.data, pad, mode, value))
    shape = list(x.shape)
    starts = {}
    for dim, (before, after) in borders.items():
        shape[dim] = before + x.shape[dim] + after
        starts[dim] = before
    return paste(shape, [(x, starts)], fill=value or 0)


def _pad_from_image(x: Packed, dim: int, before: Side, after: Side, mode: str) -> Packed:
    """Pad one dimension with the image's own values, by replicating, reflecting or wrapping.

    Each new position picks an old one. To replicate a side of 3 by 1 at each end, the positions
    -1 0 1 2 3 pick 0 0 1 2 2.
    """
    resampled = ResampledDim(x, dim, new_side=before + x.shape[dim] + after)
    positions = resampled.positions - resampled.as_column(before)  # negative before the image
    last = resampled.old_lengths - 1
    if mode == "replicate":
        return resampled.pick(positions.clip(0, last))

    require(mode in ("reflect", "circular"), otherwise=f"it pads in {mode} mode")
    # Torch reflects or wraps an image only once.
    distances_outside = np.maximum(-positions, positions - last)
    if mode == "circular":
        require(
            (distances_outside <= resampled.old_lengths).all(),
            otherwise="an image is too small for it",
        )
        return resampled.pick(positions % resampled.old_lengths)
    require((distances_outside <= last).all(), otherwise="an image is too small for it")
    # With `last` at 2, the positions -1 0 1 2 3 become 1 0 1 2 3, and then 1 0 1 2 1.
    reflected_at_start = abs(positions)
    return resampled.pick(last - abs(last - reflected_at_start))
