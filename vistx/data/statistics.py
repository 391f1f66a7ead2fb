"""Recognise the means and standard deviations that most people normalise with."""

from collections.abc import Sequence

import numpy as np

from vistx.records.sample import Normalization, Sample

# Where several fit, the first is taken.
_USUAL_NORMALIZATIONS: dict[str, Normalization] = {
    "0.5": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "ImageNet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CIFAR-10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "CIFAR-100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "CLIP": ((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
}

# A mean above this is assumed to be in 0..255, and any other in 0..1.
_MAX_UNIT_MEAN = 8
# A mean in 0..1 matches a usual one within this, which allows for rounding to two decimals.
_MEAN_TOLERANCE = 0.006
# Images count as normalised only if their minimum is below this. A bicubic resize, or noise, may
# take an image in 0..1 a little below 0.
_NORMALIZED_BELOW = -0.25
# Once a normalisation is undone, the values may miss 0..1 by this much. It is undone only roughly:
# on the average of the channels, with the average of its means and of its deviations.
_RANGE_TOLERANCE = 0.03


def channel_order_of(mean: np.ndarray) -> str:
    """Return the channel order that a mean is written in: "RGB", "BGR", or "" if it is unknown.

    The order is known only for the usual means, which may be in 0..1 or in 0..255.
    """
    scale = 255 if mean.max() > _MAX_UNIT_MEAN else 1
    unit_mean = mean / scale
    if len(mean) != 3:
        return ""
    for rgb_mean, _ in _USUAL_NORMALIZATIONS.values():
        bgr_mean = rgb_mean[::-1]
        if rgb_mean == bgr_mean:  # (0.5, 0.5, 0.5) is the same in both orders
            continue
        if np.abs(unit_mean - rgb_mean).max() < _MEAN_TOLERANCE:
            return "RGB"
        if np.abs(unit_mean - bgr_mean).max() < _MEAN_TOLERANCE:
            return "BGR"
    return ""


def assumed_normalization(samples: Sequence[Sample]) -> tuple[str, Normalization] | None:
    """Guess how images were normalised, when the transforms that made them are unknown.

    Returns:
        The name and the (mean, std) of the first usual normalisation that, when it is undone,
        brings each image's extremes, averaged over its channels, into 0..1. None if none does, or
        if the images do not look normalised.
    """
    if not all(sample.is_float and sample.channels in (1, 3) for sample in samples):
        return None

    extremes = np.array([_value_range(sample) for sample in samples])
    looks_normalized = extremes.min() < _NORMALIZED_BELOW
    if not looks_normalized:
        return None

    for name, (mean, std) in _USUAL_NORMALIZATIONS.items():
        restored = extremes * np.mean(std) + np.mean(mean)
        if restored.min() > -_RANGE_TOLERANCE and restored.max() < 1 + _RANGE_TOLERANCE:
            return name, (mean, std)
    return None


def _value_range(sample: Sample) -> tuple[float, float]:
    """Return the lowest and the highest value of each channel, averaged over the channels."""
    values = sample.values()  # (C, H, W)
    return values.min(axis=(1, 2)).mean(), values.max(axis=(1, 2)).mean()
