"""Find the steps that padded an image, and the colours on both sides of the padding's edge."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vistx.records.sample import Sample, padding_share
from vistx.rules.traced import ImageRun, TracedImage
from vistx.steps.effects import Effect, ManyCropsEffect, SpatialEffect

# The edge is sampled on about this many rows, and as many columns.
_LINES = 16
# A resize's kernel blends the fill this many pixels into the image, so samples are taken past that.
_BLENDED = 2


class Seam(NamedTuple):
    """A seam is the edge between an image's padding and its real pixels.

    Attributes:
        inside: The (C, N) values of real pixels along the edge.
        fill: The (C,) median colour of the padding at the image's border.
    """

    inside: np.ndarray
    fill: np.ndarray


def may_pad(run: ImageRun) -> bool:
    """Return whether the step can have added padding to this image."""
    effect = run.stage.effect
    # A step with no known effect may do anything.
    if effect and not _is_padding_effect(effect):
        return False
    if run.after.padding_mask is run.before.padding_mask:
        return False
    if not run.stage.zoom:
        return True
    sides = zip(run.before.size, run.stage.zoom, run.after.size, strict=True)
    is_larger = any(new > round(old * zoom) for old, zoom, new in sides)
    return is_larger or run.stage.is_random  # as RandomCrop, which pads and then crops


def _is_padding_effect(effect: Effect) -> bool:
    if isinstance(effect, ManyCropsEffect):
        return False
    return isinstance(effect, SpatialEffect) and effect.may_pad


def padding_runs(image: TracedImage) -> list[ImageRun]:
    """Return the steps that may have padded, or none if no padding stays in the image."""
    masked = [run for run in image.image_runs if run.after.padding_mask is not None]
    padding = [run for run in masked if may_pad(run)]
    if padding and padding_share([masked[-1].after]):
        return padding
    return []


def border_pixels(values: np.ndarray) -> np.ndarray:
    """Return the outermost pixels of (..., H, W) values, as (..., N)."""
    sides = (values[..., 0, :], values[..., -1, :], values[..., 0], values[..., -1])
    return np.concatenate(sides, -1)


def seam_after(run: ImageRun, image: TracedImage) -> Seam | None:
    """Return the seam in a step's result, or None if no padding lies at its border."""
    return image.once((Seam, run.identity), partial(_seam_of, run.after))


def _seam_of(sample: Sample) -> Seam | None:
    is_real = sample.is_real()
    if is_real is None or not is_real.any():
        return None
    is_outer_padding = ~border_pixels(is_real)
    if not is_outer_padding.any():
        return None
    values = sample.values()
    at_sides = _row_ends(is_real, values)
    at_top_and_bottom = _row_ends(is_real.T, values.transpose(0, 2, 1))
    inside = np.concatenate([*at_sides, *at_top_and_bottom], 1).astype(float)
    fill = np.median(border_pixels(values)[:, is_outer_padding].astype(float), 1)
    return Seam(inside, fill)


def _row_ends(is_real: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (C, N) values near the first, and near the last, real pixel of some rows.

    `is_real` is an (H, W) bool mask, and `values` is (C, H, W).
    """
    rows = np.flatnonzero(is_real.any(1))
    rows = rows[:: len(rows) // _LINES + 1]
    first = is_real[rows].argmax(1)
    last = is_real.shape[1] - 1 - is_real[rows, ::-1].argmax(1)
    inset = np.minimum(_BLENDED, (last - first) // 2)
    return values[:, rows, first + inset], values[:, rows, last - inset]
