"""Explain a step that cannot be replayed, by comparing the values of its input and its result.

This finds changes of colour, flips and quarter turns, a crop, and a pad that keeps the values.

Each of the eight orientations of the input is tried in turn, on a sample of the pixels. For
`image[:, ::-1] / 255`, the row [0, 51, 255] becomes [1.0, 0.2, 0.0]. Unchanged, the old row does
not explain the new one by any line or rising curve. Mirrored, it is [255, 51, 0], and a gain of
1/255 fits exactly. If the sizes differ, the smaller image is searched for within the larger one.
"""

from dataclasses import replace
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import colors
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.searching import Window, find_within
from vistx.records.layout import is_one_color
from vistx.records.sample import Sample
from vistx.records.source_map import SourceMap
from vistx.records.warp import shift
from vistx.transforms._sizes import Size

# This many pixels are compared along the shorter side. A few rule out most orientations quickly,
# and a full trace then confirms the match on many.
_FEW_PIXELS = 14
_MANY_PIXELS = 100


class _Orientation(NamedTuple):
    """An orientation is an optional transposition, followed by optional flips.

    Attributes:
        transposes: Whether rows and columns are swapped.
        row_step: -1 for a vertical flip, or else 1.
        column_step: -1 for a horizontal flip, or else 1.
    """

    transposes: bool
    row_step: int
    column_step: int

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return a view of (..., H, W) values in this orientation."""
        if self.transposes:
            values = values.swapaxes(-1, -2)
        return values[..., :: self.row_step, :: self.column_step]

    def matrix(self, input_size: Size) -> np.ndarray:
        """Return the affine matrix that does the same as `apply`."""
        height, width = input_size
        if self.transposes:
            width, height = input_size
        left = width if self.column_step < 0 else 0
        top = height if self.row_step < 0 else 0
        matrix = shift(left, top) @ np.diag([self.column_step, self.row_step, 1])
        if self.transposes:
            return matrix[:, [1, 0, 2]]
        return matrix


_ORIENTATIONS = list(starmap(_Orientation, product((False, True), (1, -1), (1, -1))))
_IDENTITY, _MIRROR = _ORIENTATIONS[:2]


def match_values(
    before: Sample, after: Sample, *, full_trace: bool, may_move: bool = True
) -> Explanation | None:
    """Explain a result by the values of its input, or return None if they do not tell.

    Args:
        before: The input.
        after: The result.
        full_trace: Whether to compare many pixels, and to try the rarer kinds of crop.
        may_move: Whether to try more than a change of colour.
    """
    if not are_stills(before, after):
        return None
    if not may_move and before.size != after.size:
        return None
    old = before.values()
    new = after.values()

    orientations = _ORIENTATIONS if may_move else [_IDENTITY]
    for orientation in orientations:
        matcher = _Matcher(before, after, orientation.apply(old), new, orientation)
        explanation = matcher.match_whole(full_trace=full_trace)
        if explanation:
            return explanation
    if before.size == after.size:
        return None

    if len(old) == len(new):
        may_be_any_crop = full_trace and new.size < old.size
        orientations = _ORIENTATIONS if may_be_any_crop else [_IDENTITY, _MIRROR]
        for orientation in orientations:
            matcher = _Matcher(before, after, orientation.apply(old), new, orientation)
            explanation = matcher.match_crop_or_pad()
            if explanation:
                return explanation
    if full_trace:
        for orientation in (_IDENTITY, _MIRROR):
            matcher = _Matcher(before, after, orientation.apply(old), new, orientation)
            explanation = matcher.match_recolored_crop()
            if explanation:
                return explanation
    return None


class _Matcher(NamedTuple):
    """A matcher compares a result with its input in one orientation.

    Attributes:
        before: The input.
        after: The result.
        old: (C, H, W), the values of the input, with `orientation` applied.
        new: (C, H, W), the values of the result.
        orientation: The orientation that is being tried.
    """

    before: Sample
    after: Sample
    old: np.ndarray
    new: np.ndarray
    orientation: _Orientation

    def match_whole(self, *, full_trace: bool) -> Explanation | None:
        """Explain the result as the whole input, perhaps in other colours."""
        before, after, old, new, orientation = self
        if old.shape[1:] != new.shape[1:]:
            return None
        counts = (_FEW_PIXELS, _MANY_PIXELS) if full_trace else (_FEW_PIXELS,)
        for count in counts:
            stride = max(1, min(after.size) // count)
            old_table = colors.as_table(old[:, ::stride, ::stride])
            new_table = colors.as_table(new[:, ::stride, ::stride])
            may_skip_fit = orientation is not _IDENTITY and count == _FEW_PIXELS
            if may_skip_fit and colors.are_unrelated(old_table, new_table):
                return None
            sample = colors.match_colors(before, after, old_table, new_table)
            if sample is None:
                return None
        assert sample

        source_map = SourceMap.of_matrix(before.size, after.size, orientation.matrix(before.size))
        if orientation is not _IDENTITY:
            return Explanation(with_padding(sample, self._oriented_mask()), source_map)
        is_same = np.array_equal(old_table, new_table) and np.array_equal(old, new)
        return Explanation(replace(sample, padding_mask=before.padding_mask), source_map, is_same)

    def match_crop_or_pad(self) -> Explanation | None:
        """Explain the result as a crop or a pad that has kept the values."""
        crop = find_within(self.new, self.old)
        if crop:
            return self._explain_crop(self._with_same_colors(), crop)
        content = find_within(self.old, self.new)
        if content is None:
            return None

        was_real = self._oriented_mask()
        is_real = None
        # Anything but one colour around the input may be other images, as in a mosaic.
        if was_real is not None and _is_plain_around(self.new, content):
            is_real = np.zeros(self.after.size, bool)
            is_real[content] = was_real
        rows, columns = content
        source_map = self._shifted_map(columns.start, rows.start)
        return Explanation(with_padding(self._with_same_colors(), is_real), source_map)

    def match_recolored_crop(self) -> Explanation | None:
        """Explain a statement such as `image[top:bottom, left:right, ::-1] / 255`."""
        before, after, old, new, _ = self
        height, width = after.size
        if min(height, width) < _FEW_PIXELS or height > before.size[0] or width > before.size[1]:
            return None
        window = find_within(_slopes(new), _slopes(old))
        if window is None:
            return None
        top = window[0].start
        left = window[1].start
        rows = slice(top, top + height)
        columns = slice(left, left + width)

        stride = max(1, min(height, width) // _MANY_PIXELS)
        old_table = colors.as_table(old[:, rows, columns][:, ::stride, ::stride])
        new_table = colors.as_table(new[:, ::stride, ::stride])
        sample = colors.match_colors(before, after, old_table, new_table)
        if sample is None:
            return None
        return self._explain_crop(sample, (rows, columns))

    def _explain_crop(self, sample: Sample, crop: Window) -> Explanation:
        is_real = self._oriented_mask()
        if is_real is not None:
            is_real = is_real[crop]
        rows, columns = crop
        source_map = self._shifted_map(-columns.start, -rows.start)
        return Explanation(with_padding(sample, is_real), source_map)

    def _with_same_colors(self) -> Sample:
        """Return the result with the input's normalisations and order of channels."""
        before = self.before
        return replace(self.after, normalizations=before.normalizations, is_bgr=before.is_bgr)

    def _oriented_mask(self) -> np.ndarray | None:
        """Return the input's padding mask in this orientation, or None if it is unknown."""
        was_real = self.before.is_real()
        if was_real is None:
            return None
        return self.orientation.apply(was_real)

    def _shifted_map(self, left: int, top: int) -> SourceMap:
        """Return the map that orients the input, and then puts its corner at (left, top)."""
        matrix = shift(left, top) @ self.orientation.matrix(self.before.size)
        return SourceMap.of_matrix(self.before.size, self.after.size, matrix)


def _is_plain_around(values: np.ndarray, window: Window) -> bool:
    """Return whether everything outside the window has one and the same colour."""
    rows, columns = window
    margins = [
        values[:, : rows.start],
        values[:, rows.stop :],
        values[:, rows, : columns.start],
        values[:, rows, columns.stop :],
    ]
    margins = [margin for margin in margins if margin.size]
    colours = {margin[:, 0, 0].tobytes() for margin in margins}
    return len(colours) <= 1 and all(map(is_one_color, margins))


def _slopes(values: np.ndarray) -> np.ndarray:
    """Return (1, H, W - 1): 1, 0 or -1 where the middle channel rises, stays or falls along a row.

    Slopes stay the same under any rising curve, and if red and blue are swapped.
    """
    plane = values[len(values) // 2]
    rises = plane[:, 1:] > plane[:, :-1]
    falls = plane[:, 1:] < plane[:, :-1]
    return (rises.astype(np.int8) - falls)[None]
