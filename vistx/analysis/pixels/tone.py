"""Read from values what a step has done to them: normalisations, and the order of the channels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels.prober import are_same, as_unit
from vistx.records.sample import Normalization, Sample

Normalizations = tuple[Normalization, ...]

# Normalising moves black below zero by at least this share of white, which brightness does not.
_MIN_SHIFT = 0.05
_MIN_SHIFT_UNSCALED = 0.2  # without a division by the std, it could be a change of brightness
_MAX_STD = 0.7  # no set of images has a larger one
_MAX_UNIT_VALUE = 8  # floats that reach further are on the scale of 255
_SAME_GAIN = 0.02
_STRETCHED = 0.02  # how near to 0 and to 1 the ends of a stretched image lie
_SAMPLE_SIZE = 999
# The details of an image correlate better than this with those of any recoloured copy.
_MIN_CORRELATION = 0.25


class GainOffset(NamedTuple):
    """A linear change of each channel, in units where 8-bit white is 1."""

    gain: np.ndarray
    offset: np.ndarray


def with_tone(before: Sample, after: Sample, tone: GainOffset | None) -> Sample:
    """Return `after` with the normalisations that it has after a change that probes have found."""
    if tone is None or (tone.gain <= 0).any():
        return replace(after, normalizations=())
    gain, offset = tone
    if np.allclose(gain, 1, atol=_SAME_GAIN) and np.allclose(offset, 0, atol=_MIN_SHIFT):
        return replace(after, normalizations=before.normalizations)
    mean = -offset / gain
    if mean.mean() <= _MIN_SHIFT:
        return replace(after, normalizations=())
    found = tuple(mean.tolist()), tuple((1 / gain).tolist())
    return replace(after, normalizations=(*before.normalizations, found))


def fit_tone(image: np.ndarray, output: np.ndarray) -> GainOffset | None:
    """Return the linear change that makes one (C, H, W) array of the other, if there is one."""
    if output.dtype.kind != "f":  # whole numbers are never normalised
        return None
    stride = max(1, min(image.shape[1:]) // 32)
    old = as_unit(image[:, ::stride, ::stride]).reshape(len(image), -1)
    new = as_unit(output[:, ::stride, ::stride]).reshape(len(output), -1)
    if len(old) not in (1, len(new)) or not old.var(1).all():
        return None
    tone = _least_squares(old, new)
    return tone if are_same(tone.gain[:, None] * old + tone.offset[:, None], new) else None


def median_tone(reach: np.ndarray, black: np.ndarray, where: np.ndarray) -> GainOffset:
    """Return the usual change at some pixels, from the result for black and what white adds."""
    places = np.flatnonzero(where)
    rows, columns = np.divmod(places[:: len(places) // _SAMPLE_SIZE + 1], where.shape[1])
    return GainOffset(np.median(reach[:, rows, columns], 1), np.median(black[:, rows, columns], 1))


def recolored(before: Sample, after: Sample, old: np.ndarray, new: np.ndarray) -> Sample | None:
    """Return `after` with its tone, if each new value follows from the old pixel in its place.

    Args:
        before: The input.
        after: The result.
        old: Some pixels of the input, as (C, N).
        new: The same pixels of the result.
    """
    orders = []
    if len(old) >= len(new) > 1 or len(old) == 1:
        orders.append((old[: len(new)], before.is_bgr))
    if len(old) >= len(new) == 3:
        orders.append((old[2::-1], None if before.is_bgr is None else not before.is_bgr))

    for fit in (_as_copy, _as_line, _as_curve):
        fitting = []
        for channels, is_bgr in orders:
            normalizations = fit(before, after, channels, new)
            if normalizations is not None:
                fitting.append(replace(after, normalizations=normalizations, is_bgr=is_bgr))
        if len(fitting) > 1:  # both orders fit a grey image
            return replace(fitting[0], is_bgr=None)
        if fitting:
            return fitting[0]
    return after if channel_weights(after, old, new) is not None else None


def are_unrelated(old: np.ndarray, new: np.ndarray) -> bool:
    """Return whether two (C, N) tables have no details in common. It is far quicker than a fit."""
    old = old[:, 1:] - old[:, :-1]
    new = new[:, 1:] - new[:, :-1]
    products = np.square(old @ new.T)
    limits = _MIN_CORRELATION**2 * np.square(old).sum(1)[:, None] * np.square(new).sum(1)
    return bool(limits.any() and (products <= limits).all())


def channel_weights(after: Sample, old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """Return how much each old channel adds to each new one, if they are mixed, as for grey."""
    inputs = np.vstack([old, np.ones(old.shape[1])]).T
    weights = np.linalg.lstsq(inputs, new.T, rcond=None)[0]
    error = np.abs((inputs @ weights).T - new).max()
    return weights[:-1] if error <= _rounding(after, new) < np.ptp(new) / 8 else None


def as_table(values: np.ndarray) -> np.ndarray:
    """Return (C, H, W) values as finite (C, N) floats."""
    table = values.reshape(len(values), -1).astype(float)
    return table if np.isfinite(table).all() else np.nan_to_num(table, posinf=0, neginf=0)


def _as_copy(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray
) -> Normalizations | None:
    is_one_scale = before.is_float or not after.is_float
    return before.normalizations if is_one_scale and (old == new).all() else None


def _as_line(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray
) -> Normalizations | None:
    gain, offset = _least_squares(old, new)
    if np.abs(gain[:, None] * old + offset[:, None] - new).max() > _rounding(after, new):
        return None
    is_stretched = abs(new.min()) < _STRETCHED and abs(new.max() - 1) < _STRETCHED
    if not after.is_float or (gain <= 0).any() or is_stretched:
        return ()

    unit = 1 if before.is_float else 255
    mean = -offset / gain / unit
    std = 1 / gain / unit
    is_of_255 = before.is_float and old.max() > _MAX_UNIT_VALUE and not before.normalizations
    white = 255 if is_of_255 else 1
    is_unscaled = is_of_255 or (std > _MAX_STD).any()
    min_shift = _MIN_SHIFT_UNSCALED if is_unscaled else _MIN_SHIFT
    if mean.mean() > min_shift * white:
        return *before.normalizations, (tuple(mean.tolist()), tuple(std.tolist()))
    if not before.normalizations or np.abs(mean).max() >= _MIN_SHIFT:
        return ()
    if np.allclose(std, 1):
        return before.normalizations
    return *before.normalizations, ((0.0,), tuple(std.tolist()))


def _as_curve(
    before: Sample, after: Sample, old: np.ndarray, new: np.ndarray
) -> Normalizations | None:
    """Fit a rising curve, such as a gamma or a clip."""
    rises = np.diff(np.take_along_axis(new, np.broadcast_to(old.argsort(1), new.shape), 1))
    is_tie = np.diff(np.sort(old)) == 0
    return () if (rises >= 0).all() and not (rises * is_tie).any() else None


def _least_squares(old: np.ndarray, new: np.ndarray) -> GainOffset:
    centred = old - old.mean(1, keepdims=True)
    gain = (centred * new).sum(1) / np.maximum((centred**2).sum(1), 1e-12)
    return GainOffset(gain, new.mean(1) - gain * old.mean(1))


def _rounding(after: Sample, new: np.ndarray) -> float:
    return 2e-3 * np.abs(new).max() if after.is_float else 1.01
