"""Which images of a list to run together, in eval mode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn


class Costs(NamedTuple):
    most: float  # the pixels past which a larger batch is no quicker
    alone: float = math.inf  # the pixels from which one image keeps the device busy

    @classmethod
    def of(cls, layers: Sequence[nn.Module], device: torch.device) -> "Costs":
        """From the model's size and not from timings, so that results are reproducible."""
        if device.type != "cpu":
            return cls(most=8_000_000)
        # On a CPU each call reorders every weight, and large maps miss the cache.
        weights = sum(p.numel() for p in layers[0].parameters() if not nn.parameter.is_lazy(p))
        return cls(most=120_000 + 2_400 * len(layers) + weights / 125, alone=80_000)


def regroup(sizes: Sequence[Sequence[int]], costs: Costs) -> list[list[int]]:
    """Groups of about as many pixels. Like sizes share one, so that one tile suits them."""
    areas = [height * width for height, width in sizes]
    small = [index for index, area in enumerate(areas) if area <= costs.alone]
    total, done = sum(areas[index] for index in small), 0
    count = math.ceil(total / costs.most)
    groups: dict[int, list[int]] = {}
    for index in sorted(small, key=lambda index: tuple(sizes[index])):
        groups.setdefault(done * count // total, []).append(index)
        done += areas[index]
    return [*groups.values(), *([i] for i, area in enumerate(areas) if area > costs.alone)]
