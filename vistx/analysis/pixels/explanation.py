"""What has been found out about one step's result."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from vistx.records.sample import Sample
from vistx.records.source_map import SourceMap

STILLS = {"CHW", "HWC", "HW"}
"""The axes of an image that is no clip."""


class Explanation(NamedTuple):
    """A step's result, with all that follows from its inputs.

    Attributes:
        sample: The result, with its padding mask and normalisations as far as they are known.
        source_map: Where its pixels came from.
        is_same: Whether it has the very values of its input, each in its place.
    """

    sample: Sample
    source_map: SourceMap
    is_same: bool = False


def are_stills(*samples: Sample) -> bool:
    return all(sample.axes in STILLS and not sample.views for sample in samples)


def with_padding(sample: Sample, is_real: np.ndarray | None) -> Sample:
    if is_real is None:
        return replace(sample, padding_mask=None)
    return replace(sample, padding_mask=torch.from_numpy(is_real.copy()))
