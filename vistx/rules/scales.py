"""Work out which values of an image stand for black and for white."""

import numpy as np

from vistx.records.layout import MAX_UNIT_VALUE
from vistx.records.sample import Sample

# Noise and sharp kernels overshoot 0..1 this far only if they also make negative values.
_ABOVE_ONE = 2
# Floats above this are too large to be 0..255 with some overshoot.
_ABOVE_255 = 300

_PIL_MODES_OF_BYTES = ("RGB", "L", "RGBA", "LA", "P", "1")


def white_of_floats(values: np.ndarray) -> float:
    """Return 1 or 255, whichever scale the floats are on, or else their largest magnitude."""
    top = float(np.abs(values).max())
    if top > _ABOVE_255:
        return top
    if top > MAX_UNIT_VALUE or (top > _ABOVE_ONE and values.min() >= 0):
        return 255
    return 1


def black_and_white(sample: Sample) -> tuple[float, float]:
    """Return the values of black and of white, after any normalisations of the image."""
    if getattr(sample.image, "mode", None) in _PIL_MODES_OF_BYTES:
        return 0, 255
    if not sample.is_float:
        dtype = sample.values().dtype
        if dtype.kind == "b":
            return 0, 1
        return 0, np.iinfo(dtype).max
    white = 1 if sample.normalizations else white_of_floats(sample.values())
    ends = np.array([0, white], float)
    for mean, std in sample.normalizations:
        ends = (ends - np.mean(mean)) / np.mean(std)
    return ends[0], ends[1]


def on_unit_scale(sample: Sample) -> np.ndarray:
    """Return the image's (C, H, W) values, with black at 0 and white at 1."""
    black, white = black_and_white(sample)
    return (sample.values().astype(np.float32) - black) / (white - black)


def real_values(sample: Sample, stride: int = 1) -> np.ndarray:
    """Return the (C, N) values of every `stride`-th row and column, without known padding."""
    values = sample.values()[:, ::stride, ::stride]
    mask = sample.is_real()
    if mask is not None:
        mask = mask[::stride, ::stride]
        if 0 < np.count_nonzero(mask) < mask.size:
            return values[:, mask]
    return values.reshape(len(values), -1)


def format_color(color: np.ndarray) -> str:
    """Format one value for each channel for a message, such as "(0.5, 0.5, 0.5)"."""
    values = ", ".join(f"{value:.3g}" for value in color)
    return f"({values})"
