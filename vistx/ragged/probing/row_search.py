"""Find one image's values in a tensor that a model has computed from a whole batch.

`vistx.exact` uses this to check that a model does not mix the images of a batch. A *stack* is an
ordinary (N, C, H, W) batch, and a *row* is one image of a stack.

Inside a model, the batch need not be a dimension of its own. It may be merged with attention heads
or windows, or be repeated. So each place where the row's values may be is tried. Here the
last of three rows gave 5 and 6 alone, and is found in two layouts:

    >>> alone = torch.tensor([5, 6])
    >>> find_row(alone, torch.tensor([1, 2, 3, 4, 5, 6]), row=2, row_count=3)
    tensor([5, 6])
    >>> find_row(alone, torch.tensor([1, 3, 5, 2, 4, 6]), row=2, row_count=3).flatten()
    tensor([5, 6])

Only the first and the last row can be searched for. Each image's share of a result may have another
length, as with a box for each object, and only these two are at a known position.
"""

import math
from collections.abc import Iterator

import torch

from vistx.ragged.probing.rounding import is_close


def find_row(
    alone: torch.Tensor, stacked: torch.Tensor, row: int, row_count: int
) -> torch.Tensor | None:
    """Return the view of `stacked` that has the values of `alone`, or None if there is none.

    Args:
        alone: What the model computed from the row alone.
        stacked: What it computed at the same place from the stack.
        row: The row's position in the stack, which must be the first or the last.
        row_count: The number of rows in the stack.
    """
    for view in _candidate_views(alone, stacked, row, row_count):
        if is_close(view.reshape(alone.shape), alone):
            return view
    return None


def _candidate_views(
    alone: torch.Tensor, stacked: torch.Tensor, row: int, row_count: int
) -> Iterator[torch.Tensor]:
    """Yield each view of `stacked` that may contain the row's values."""
    if alone.shape == stacked.shape:
        yield stacked  # it does not grow with the batch, like a loss or a position embedding
        return
    if alone.numel() == 0:
        return

    if alone.ndim < stacked.ndim:  # `squeeze()` has dropped a batch of one
        if stacked.numel() != row_count * alone.numel():
            return
        for dim, side in enumerate(stacked.shape):
            if side == row_count:
                yield stacked.select(dim, row)
    elif alone.ndim == stacked.ndim:
        differing = [dim for dim in range(alone.ndim) if alone.shape[dim] != stacked.shape[dim]]
        if len(differing) == 1:
            [dim] = differing
            yield from _views_along(stacked, dim, alone.shape[dim], row, row_count)


def _views_along(
    stacked: torch.Tensor, dim: int, length: int, row: int, row_count: int
) -> Iterator[torch.Tensor]:
    """Yield each view that may be the row, given that it has `length` entries along `dim`."""
    if length > stacked.shape[dim]:
        return
    # The rows may follow one another, each with an entry for each of its heads, windows or boxes.
    start = 0 if row == 0 else -length
    yield stacked.narrow(dim, start, length)

    if stacked.shape[dim] != row_count * length:
        return
    # Or the batch is repeated several times, as after `cat([x, x.flip(-1)])`. That is the
    # second layout of the module's example. The number of repeats is unknown, so each is tried.
    for repeats in _divisors_above_one(length):
        by_repeat = stacked.unflatten(dim, (repeats, row_count, -1))
        yield by_repeat.select(dim + 1, row)


def _divisors_above_one(number: int) -> list[int]:
    divisors = set()
    for candidate in range(1, math.isqrt(number) + 1):
        if number % candidate == 0:
            divisors.add(candidate)
            divisors.add(number // candidate)
    return sorted(divisors - {1})
