"""Read from the values of two images what happened between them, where nothing can be replayed.

It knows changes of colour, flips and quarter turns, a crop, and a pad that keeps the values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import tone
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.searching import Window, find_within
from vistx.records.layout import is_plain
from vistx.records.sample import Sample
from vistx.records.source_map import SourceMap
from vistx.records.warp import shift
from vistx.transforms._sizes import Size

# How many pixels along the shorter side are compared: first a few, and in a full trace then more.
_FEW = 14
_MANY = 100


class _Turn(NamedTuple):
    """A transposition or none, and then flips. Each step is 1 or -1."""

    transposes: bool
    row_step: int
    column_step: int

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.transposes:
            values = values.swapaxes(-1, -2)
        return values[..., :: self.row_step, :: self.column_step]

    def matrix(self, input_size: Size) -> np.ndarray:
        height, width = input_size[::-1] if self.transposes else input_size
        matrix = shift(width if self.column_step < 0 else 0, height if self.row_step < 0 else 0)
        matrix = matrix @ np.diag([self.column_step, self.row_step, 1])
        return matrix[:, [1, 0, 2]] if self.transposes else matrix


_TURNS = [_Turn(x, rows, columns) for x in (False, True) for rows in (1, -1) for columns in (1, -1)]
_STILL, _MIRROR = _TURNS[:2]


def match(
    before: Sample, after: Sample, *, full_trace: bool, may_move: bool = True
) -> Explanation | None:
    """Explain a result by the values of its input, or return None if they do not tell.

    Args:
        before: The input.
        after: The result.
        full_trace: Whether to compare many pixels, and not few.
        may_move: Whether to try more than a change of colour.
    """
    if not are_stills(before, after) or (not may_move and before.size != after.size):
        return None
    old = before.values()
    new = after.values()
    for turn in _TURNS if may_move else [_STILL]:
        explanation = _as_turn(before, after, turn.apply(old), new, turn, full_trace)
        if explanation:
            return explanation
    if before.size == after.size:
        return None
    may_be_any_crop = full_trace and new.size < old.size
    turns = _TURNS if may_be_any_crop else [_STILL, _MIRROR]
    for turn in turns if len(old) == len(new) else ():
        explanation = _as_crop_or_pad(before, after, turn.apply(old), new, turn)
        if explanation:
            return explanation
    for turn in (_STILL, _MIRROR) if full_trace else ():
        explanation = _as_recolored_crop(before, after, turn.apply(old), new, turn)
        if explanation:
            return explanation
    return None


def _as_turn(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray, turn: _Turn, full_trace: bool
) -> Explanation | None:
    if old.shape[1:] != new.shape[1:]:
        return None
    for count in (_FEW, _MANY) if full_trace else (_FEW,):
        stride = max(1, min(after.size) // count)
        some_old = tone.as_table(old[:, ::stride, ::stride])
        some_new = tone.as_table(new[:, ::stride, ::stride])
        if turn is not _STILL and count == _FEW and tone.are_unrelated(some_old, some_new):
            return None
        sample = tone.recolored(before, after, some_old, some_new)
        if sample is None:
            return None
    assert sample
    source_map = SourceMap.of_matrix(before.size, after.size, turn.matrix(before.size))
    if turn is _STILL:
        is_same = np.array_equal(some_old, some_new) and np.array_equal(old, new)
        return Explanation(replace(sample, padding_mask=before.padding_mask), source_map, is_same)
    was_real = before.is_real()
    is_real = None if was_real is None else turn.apply(was_real)
    return Explanation(with_padding(sample, is_real), source_map)


def _as_crop_or_pad(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray, turn: _Turn
) -> Explanation | None:
    was_real = before.is_real()
    is_real = None
    if crop := find_within(new, old):
        move = shift(-crop[1].start, -crop[0].start)
        if was_real is not None:
            is_real = turn.apply(was_real)[crop]
    elif content := find_within(old, new):
        move = shift(content[1].start, content[0].start)
        # Anything but one colour around it may be other images, as in a mosaic.
        if was_real is not None and _is_plain_around(new, content):
            is_real = np.zeros(after.size, bool)
            is_real[content] = turn.apply(was_real)
    else:
        return None
    sample = replace(after, normalizations=before.normalizations, is_bgr=before.is_bgr)
    source_map = SourceMap.of_matrix(before.size, after.size, move @ turn.matrix(before.size))
    return Explanation(with_padding(sample, is_real), source_map)


def _is_plain_around(values: np.ndarray, window: Window) -> bool:
    rows, columns = window
    margins = [
        values[:, : rows.start],
        values[:, rows.stop :],
        values[:, rows, : columns.start],
        values[:, rows, columns.stop :],
    ]
    margins = [margin for margin in margins if margin.size]
    colours = {margin[:, 0, 0].tobytes() for margin in margins}
    return len(colours) <= 1 and all(map(is_plain, margins))


def _as_recolored_crop(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray, turn: _Turn
) -> Explanation | None:
    """Explain a statement such as `image[top:bottom, left:right, ::-1] / 255`."""
    if min(after.size) < _FEW or after.size[0] > before.size[0] or after.size[1] > before.size[1]:
        return None
    window = find_within(_slopes(new), _slopes(old))
    if window is None:
        return None
    top = window[0].start
    left = window[1].start
    crop = np.s_[top : top + after.size[0], left : left + after.size[1]]
    stride = max(1, min(after.size) // _MANY)
    some_old = tone.as_table(old[:, crop[0], crop[1]][:, ::stride, ::stride])
    sample = tone.recolored(before, after, some_old, tone.as_table(new[:, ::stride, ::stride]))
    if sample is None:
        return None
    was_real = before.is_real()
    is_real = None if was_real is None else turn.apply(was_real)[crop]
    matrix = shift(-left, -top) @ turn.matrix(before.size)
    return Explanation(
        with_padding(sample, is_real), SourceMap.of_matrix(before.size, after.size, matrix)
    )


def _slopes(values: np.ndarray) -> np.ndarray:
    """Return whether the middle channel rises or falls along each row.

    That stays the same under any rising curve, and if red and blue are swapped.
    """
    plane = values[len(values) // 2]
    rises = plane[:, 1:] > plane[:, :-1]
    falls = plane[:, 1:] < plane[:, :-1]
    return (rises.astype(np.int8) - falls)[None]
