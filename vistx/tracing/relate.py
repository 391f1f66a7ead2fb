"""What happened between two images, read from their values, where no step can be run again.

It knows changes of colour, flips and quarter turns, and a crop or a pad that keeps the values.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from vistx.data.sample import Normalization, Sample

STILLS = {"CHW", "HWC", "HW"}
_MOST_MISSES = 64
"""Each costs a pass over the image, and rules out at least one place."""

Fit = tuple[Normalization, ...] | None
"""The normalisations that an image has after a change of colour, or None if it is not that."""
Turn = Callable[[np.ndarray], np.ndarray]
_FLIPS: list[Turn] = [
    lambda x: x,
    lambda x: x[..., ::-1],
    lambda x: x[..., ::-1, :],
    lambda x: x[..., ::-1, ::-1],
]
_TURNS = _FLIPS + [lambda x, flip=flip: flip(x.swapaxes(-1, -2)) for flip in _FLIPS]


class Relation(NamedTuple):
    sample: Sample
    is_same: bool = False  # whether it has the very values, each in its place


def relate(
    before: Sample, after: Sample, *, is_thorough: bool, may_move: bool = True
) -> Relation | None:
    """`after`, with all that follows from `before`. Unless thorough, few pixels are compared."""
    if not {before.axes, after.axes} <= STILLS or before.several or after.several:
        return None
    if not may_move and before.size != after.size:
        return None
    old, new, mask = before.values(), after.values(), before.is_real()
    for turn in _TURNS if may_move else _TURNS[:1]:
        sample = after if turn(old).shape[1:] == new.shape[1:] else None
        for side in (14, 100) if is_thorough else (14,):
            stride = max(1, min(new.shape[1:]) // side)
            if sample:
                x, y = (_table(each[:, ::stride, ::stride]) for each in (turn(old), new))
                sample = _recolored(before, after, x, y)
        if sample and turn is _TURNS[0]:
            is_same = np.array_equal(x, y) and np.array_equal(old, new)
            return Relation(replace(sample, padding_mask=before.padding_mask), is_same)
        if sample:
            return Relation(_with_mask(sample, None if mask is None else turn(mask)))
    kept = replace(after, normalizations=before.normalizations, is_bgr=before.is_bgr)
    for turn in _FLIPS[:2] if len(old) == len(new) and before.size != after.size else ():
        if box := find_within(new, turn(old)):
            return Relation(_with_mask(kept, None if mask is None else turn(mask)[box]))
        if box := find_within(turn(old), new):
            is_real = np.zeros(new.shape[1:], bool)
            is_real[box] = True
            # Anything but one colour around it may be other images, as in a mosaic.
            if mask is None or np.ptp(new[:, ~is_real].astype(float), axis=1).any():
                return Relation(kept)
            is_real[box] = turn(mask)
            return Relation(_with_mask(kept, is_real))
    return None


def _with_mask(sample: Sample, mask: np.ndarray | None) -> Sample:
    return sample if mask is None else replace(sample, padding_mask=torch.from_numpy(mask.copy()))


def _table(values: np.ndarray) -> np.ndarray:
    """(C, N)."""
    table = values.reshape(len(values), -1).astype(float)
    return table if np.isfinite(table).all() else np.nan_to_num(table, posinf=0, neginf=0)


def _recolored(before: Sample, after: Sample, x: np.ndarray, y: np.ndarray) -> Sample | None:
    """If each value of `y` follows from the pixel of `x` in its place."""
    is_swapped = None if before.is_bgr is None else not before.is_bgr
    orders = [(x[: len(y)], before.is_bgr)] if len(x) >= len(y) > 1 or len(x) == 1 else []
    orders += [(x[2::-1], is_swapped)] if len(x) >= len(y) == 3 else []
    for fit in (_as_copy, _as_line, _as_curve):
        tried = ((fit(before, after, source, y), is_bgr) for source, is_bgr in orders)
        if fits := [(found, is_bgr) for found, is_bgr in tried if found is not None]:
            # Both orders fit a grey image.
            return replace(
                after, normalizations=fits[0][0], is_bgr=None if fits[1:] else fits[0][1]
            )
    return after if _is_mix(after, x, y) else None


def _as_copy(before: Sample, after: Sample, x: np.ndarray, y: np.ndarray) -> Fit:
    is_one_scale = before.is_float or not after.is_float
    return before.normalizations if is_one_scale and (x == y).all() else None


def _as_line(before: Sample, after: Sample, x: np.ndarray, y: np.ndarray) -> Fit:
    centred = x - x.mean(1, keepdims=True)
    gain = (centred * y).sum(1) / np.maximum((centred**2).sum(1), 1e-12)
    offset = y.mean(1) - gain * x.mean(1)
    if np.abs(gain[:, None] * x + offset[:, None] - y).max() > _rounding(after, y):
        return None
    return _normalizations(before, x, y, gain, offset) if after.is_float else ()


def _as_curve(before: Sample, after: Sample, x: np.ndarray, y: np.ndarray) -> Fit:
    """Such as a gamma or a clip."""
    rises = np.diff(np.take_along_axis(y, np.broadcast_to(x.argsort(1), y.shape), 1))
    return () if (rises >= 0).all() and not (rises * (np.diff(np.sort(x)) == 0)).any() else None


def _is_mix(after: Sample, x: np.ndarray, y: np.ndarray) -> bool:
    """Of the channels, such as grey."""
    inputs = np.vstack([x, np.ones(x.shape[1])]).T
    mixed = inputs @ np.linalg.lstsq(inputs, y.T, rcond=None)[0]
    return np.abs(mixed.T - y).max() <= _rounding(after, y) < np.ptp(y) / 8


def _rounding(after: Sample, y: np.ndarray) -> float:
    return 2e-3 * np.abs(y).max() if after.is_float else 1.01


def _normalizations(
    before: Sample, x: np.ndarray, y: np.ndarray, gain: np.ndarray, offset: np.ndarray
) -> tuple[Normalization, ...]:
    """Normalising moves black far below zero, which a change of brightness does not."""
    if (gain <= 0).any():
        return ()
    unit = 1 if before.is_float else 255
    mean, std = -offset / gain / unit, 1 / gain / unit
    found = tuple(mean.tolist()), tuple(std.tolist())
    white = 255 if before.is_float and x.max() > 8 and not before.normalizations else 1
    is_stretched = abs(y.min()) < 0.02 and abs(y.max() - 1) < 0.02  # from its least to its most
    is_centred = mean.mean() > (0.2 if (std > 0.7).any() or white > 1 else 0.05) * white
    if is_centred and not is_stretched:
        return *before.normalizations, found
    if before.normalizations and not is_stretched and np.abs(mean).max() < 0.05:
        return before.normalizations + (() if np.allclose(std, 1) else (((0.0,), found[1]),))
    return ()


def find_within(small: np.ndarray, large: np.ndarray) -> tuple[slice, slice] | None:
    """Where `large` holds `small`."""
    height, width = small.shape[1:]
    down, across = large.shape[1] - height + 1, large.shape[2] - width + 1
    if min(down, across) < 1:
        return None
    # From the pixel that is least like the rest, so that a plain background leaves few places.
    plane, whole = small[0], large[0]
    row, column = divmod(int(np.abs(plane - float(plane[0, 0])).argmax()), width)
    window = whole[row : row + down, column : column + across]
    tops, lefts = (window == plane[row, column]).nonzero()
    for row, column in np.random.default_rng(0).integers((height, width), size=(48, 2)):
        if len(tops) > 1:
            is_alike = whole[tops + row, lefts + column] == plane[row, column]
            tops, lefts = tops[is_alike], lefts[is_alike]
    # A label mask agrees with many places at random pixels, so each miss supplies the next one.
    for _ in range(_MOST_MISSES):
        if not len(tops):
            break
        box = np.s_[tops[0] : tops[0] + height, lefts[0] : lefts[0] + width]
        differs = large[:, box[0], box[1]] != small
        if not differs.any():
            return box
        channel, row, column = np.unravel_index(differs.argmax(), differs.shape)
        is_alike = large[channel, tops + row, lefts + column] == small[channel, row, column]
        tops = tops[is_alike]
        lefts = lefts[is_alike]
    return None
