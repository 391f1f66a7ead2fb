"""Choose which images of a list `vistx.exact` runs together, in eval mode.

Past a certain number of pixels, a larger batch is no quicker and only needs more memory. So a long
list is cut into groups with about equal numbers of pixels. Here the four small images have 1,000
pixels in all and make two groups, and the large image runs alone:

    >>> sizes = [(20, 20), (10, 10), (100, 100), (20, 15), (10, 20)]
    >>> group_by_size(sizes, GroupLimits(group_pixels=600, image_pixels=5_000))
    [[1, 4, 3], [0], [2]]
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

# An accelerator gains from large batches, so its groups are limited only to bound their memory.
_ACCELERATOR_GROUP_PIXELS = 8_000_000

# On a CPU, large maps miss the cache, which favours small groups. But each call has a cost for each
# layer and for each weight, so a larger model needs larger groups to make up for that.
_CPU_GROUP_PIXELS = 120_000  # the base size of a group
_CPU_PIXELS_PER_LAYER = 2_400  # added for each layer
_CPU_WEIGHTS_PER_PIXEL = 125  # one more pixel for every this many weights

# An image with more pixels keeps a CPU busy by itself.
_CPU_IMAGE_PIXELS = 80_000


class GroupLimits(NamedTuple):
    """Limits on how many pixels are worth running together.

    Attributes:
        group_pixels: A group has about this many pixels at most. Its last image may go over.
        image_pixels: An image with more pixels than this runs alone.
    """

    group_pixels: float
    image_pixels: float = math.inf

    @classmethod
    def for_model(cls, layers: Sequence[nn.Module], device: torch.device) -> "GroupLimits":
        """Estimate the limits for a model, given as `list(model.modules())`.

        They follow from the model's size and not from timings, so that results are reproducible.
        """
        if device.type != "cpu":
            return cls(group_pixels=_ACCELERATOR_GROUP_PIXELS)

        model = layers[0]  # `modules()` starts with the model itself
        weight_count = count_parameters(model)
        for_layers = _CPU_PIXELS_PER_LAYER * len(layers)
        for_weights = weight_count / _CPU_WEIGHTS_PER_PIXEL
        group_pixels = _CPU_GROUP_PIXELS + for_layers + for_weights
        return cls(group_pixels, image_pixels=_CPU_IMAGE_PIXELS)


def count_parameters(model: nn.Module) -> int:
    """Return the number of values in a model's parameters, apart from those of lazy layers."""
    count = 0
    for parameter in model.parameters():
        if not nn.parameter.is_lazy(parameter):
            count += parameter.numel()
    return count


def group_by_size(sizes: Sequence[Sequence[int]], limits: GroupLimits) -> list[list[int]]:
    """Return the indices of each group's images, given each image's (height, width)."""
    areas = [height * width for height, width in sizes]
    small_images = []
    groups_of_one = []
    for index, area in enumerate(areas):
        if area <= limits.image_pixels:
            small_images.append(index)
        else:
            groups_of_one.append([index])

    # `exact` convolves a group by cutting its images into tiles of one size, which fit best if the
    # images are of similar sizes.
    small_images.sort(key=lambda index: tuple(sizes[index]))
    total_pixels = sum(areas[index] for index in small_images)
    group_count = math.ceil(total_pixels / limits.group_pixels)

    groups: defaultdict[int, list[int]] = defaultdict(list)
    pixels_before = 0
    for index in small_images:
        # All pixels are cut into equal shares, and an image goes where its first pixel falls.
        group_number = pixels_before * group_count // total_pixels
        groups[group_number].append(index)
        pixels_before += areas[index]
    return [*groups.values(), *groups_of_one]
