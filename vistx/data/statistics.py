"""The means and deviations that most people normalise with."""

from collections.abc import Sequence

import numpy as np

from vistx.records.sample import Normalization, Sample

USUAL: dict[str, Normalization] = {
    "0.5": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "ImageNet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CIFAR-10": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    "CIFAR-100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "CLIP": ((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
}


def order_of(mean: np.ndarray) -> str:
    """For one of the usual means, on either scale, "RGB" or "BGR"; else empty."""
    unit = mean / (255 if mean.max() > 8 else 1)
    for usual, _ in list(USUAL.values())[1:] if len(mean) == 3 else ():
        for order, values in (("RGB", usual), ("BGR", usual[::-1])):
            if np.abs(unit - values).max() < 0.006:
                return order
    return ""


def assumed_normalization(samples: Sequence[Sample]) -> tuple[str, Normalization] | None:
    """For images of unknown making with negative values: the first that brings them into 0..1."""
    if not all(each.is_float and each.channels in (1, 3) for each in samples):
        return None
    ends = np.array([f(each.values(), (1, 2)).mean() for each in samples for f in (np.min, np.max)])
    for name, (mean, std) in USUAL.items() if ends.min() < -0.25 else ():
        restored = ends * np.mean(std) + np.mean(mean)
        if restored.min() > -0.03 and restored.max() < 1.03:
            return name, (mean, std)
    return None
