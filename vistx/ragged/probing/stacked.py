"""Train on images of one size as the plain model does: on their stack."""

from collections.abc import Sequence
from enum import Enum
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from vistx.errors import VistxError
from vistx.ragged.arguments import Arguments
from vistx.ragged.probing.trials import NoiseBatch, Trials
from vistx.ragged.trees import form_of, leaves, map_leaves


class NoAxis(Enum):
    """Why an output has no dimension with one entry for each image."""

    SHARED = "it is one for the whole batch, as a loss is"
    FOLDED = "it grows with the batch in another way, as a row for each box found does"


def split_output(output: Any, arguments: Arguments, trials: Trials) -> list[Any] | None:
    """Return each image's part of the stack's output, or None if its shapes do not show that."""
    parts = leaves(output)
    lengths = tuple(_lengths_of_batch(part, trials.count) for part in parts)
    question = "axes", form_of(output), lengths
    axes = trials.recall(question, lambda: _batch_axes(output, arguments, trials))
    if NoAxis.FOLDED in axes:
        _check_no_loss(parts)
        return None
    columns = [_pieces(part, axis, trials.count) for part, axis in zip(parts, axes, strict=True)]
    return [_filled(output, [column[i] for column in columns]) for i in range(trials.count)]


def _lengths_of_batch(part: object, count: int) -> tuple[bool, ...]:
    return tuple(length == count for length in getattr(part, "shape", ()))


def _batch_axes(output: object, arguments: Arguments, trials: Trials) -> list[int | NoAxis]:
    """Compare with a batch of another size, since any side may be as long as this one by chance."""
    parts = leaves(output)
    twice = [*range(trials.count)] * 2  # for a model that takes its batch in groups
    for rows in trials.other_rows(), twice:
        outcome = trials.run(NoiseBatch(rows, arguments))
        if outcome is None or form_of(outcome.output) != form_of(output):
            continue
        pairs = zip(parts, leaves(outcome.output), strict=True)
        return [_batch_axis(part, trials.count, other, len(rows)) for part, other in pairs]
    return [NoAxis.SHARED if _is_loss(part) else NoAxis.FOLDED for part in parts]


def _batch_axis(part: object, count: int, other: object, other_count: int) -> int | NoAxis:
    if isinstance(part, Number | str | None):
        return NoAxis.SHARED
    if not isinstance(part, Tensor) or not isinstance(other, Tensor):
        return NoAxis.FOLDED
    if part.shape == other.shape:
        return NoAxis.SHARED
    for dim, lengths in enumerate(zip(part.shape, other.shape, strict=False)):
        if lengths == (count, other_count):
            return dim
    return NoAxis.FOLDED


def _is_loss(part: object) -> bool:
    return isinstance(part, Tensor) and part.ndim == 0


def _check_no_loss(parts: Sequence[object]) -> None:
    """Refuse to run the images apart where that would give other losses than the stack has."""
    if any(map(_is_loss, parts)):
        raise VistxError(
            "the model returns a loss of the batch beside an output that exact cannot split by "
            "image, since no side of it is the batch. Give that output a batch dimension, or "
            "pass alone=True for each image's own loss"
        )


def _pieces(part: Any, axis: int | NoAxis, count: int) -> Sequence[object]:
    """Return copies, since autograd lets nothing write to a view of a split."""
    if not isinstance(part, Tensor):
        return [part] * count
    if isinstance(axis, NoAxis):
        views = [part.squeeze(0)] * count
    elif axis == 0:
        views = list(part.unbind())
    else:
        views = list(part.split(1, axis))
    return [view.clone(memory_format=torch.contiguous_format) for view in views]


def _filled(tree: object, parts: Sequence[object]) -> object:
    remaining = iter(parts)
    return map_leaves(lambda _: next(remaining), tree)
