"""Which values of an image stand for black and for white."""

import numpy as np

from vistx.records.sample import Sample

FAR_ABOVE_ONE = 8
"""Noise and sharp kernels overshoot 0..1, but not by this much."""
_ABOVE_ONE = 2
"""Nor by this much, unless they make negative values too."""
_ABOVE_255 = 300


def white_of_floats(values: np.ndarray) -> float:
    """Return 1 or 255, whichever these floats are on, or else their largest value."""
    top = float(np.abs(values).max())
    if top > _ABOVE_255:
        return top
    if top > FAR_ABOVE_ONE or (top > _ABOVE_ONE and values.min() >= 0):
        return 255
    return 1


def black_and_white(sample: Sample) -> tuple[float, float]:
    if getattr(sample.image, "mode", None) in ("RGB", "L", "RGBA", "LA", "P", "1"):
        return 0, 255
    if not sample.is_float:
        dtype = sample.values().dtype
        return 0, 1 if dtype.kind == "b" else np.iinfo(dtype).max
    white = 1 if sample.normalizations else white_of_floats(sample.values())
    ends = np.array([0, white], float)
    for mean, std in sample.normalizations:
        ends = (ends - np.mean(mean)) / np.mean(std)
    return ends[0], ends[1]


def on_unit_scale(sample: Sample) -> np.ndarray:
    """Return its (C, H, W) values, with black at 0 and white at 1."""
    black, white = black_and_white(sample)
    return (sample.values().astype(np.float32) - black) / (white - black)


def real_values(sample: Sample, stride: int = 1) -> np.ndarray:
    """Return (C, N) values, without the padding where that is known."""
    values = sample.values()[:, ::stride, ::stride]
    mask = sample.is_real()
    if mask is not None:
        mask = mask[::stride, ::stride]
        if 0 < np.count_nonzero(mask) < mask.size:
            return values[:, mask]
    return values.reshape(len(values), -1)


def written(color: np.ndarray) -> str:
    """Return one value for each channel as a message has them, such as "(0.5, 0.5, 0.5)"."""
    return f"({', '.join(f'{value:.3g}' for value in color)})"
