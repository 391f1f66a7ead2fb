"""The result of the analysis of one step, and helpers that all methods of analysis share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from vistx.records.sample import Sample
from vistx.records.source_map import SourceMap

_STILL_AXES = {"CHW", "HWC", "HW"}
"""The possible axes of a single image, as opposed to a clip."""


class Explanation(NamedTuple):
    """An explanation says how a step's result follows from its inputs.

    Attributes:
        sample: The result, with its padding mask and normalisations as far as they are known.
        source_map: Where the pixels of the result came from.
        is_same: Whether the result equals the input, value for value.
    """

    sample: Sample
    source_map: SourceMap
    is_same: bool = False


def are_stills(*samples: Sample) -> bool:
    """Return whether each sample is a single image: neither a clip nor several views."""
    return all(sample.axes in _STILL_AXES and not sample.views for sample in samples)


def with_padding(sample: Sample, is_real: np.ndarray | None) -> Sample:
    """Return the sample with a copy of `is_real` as its padding mask. None means unknown."""
    if is_real is None:
        return replace(sample, padding_mask=None)
    return replace(sample, padding_mask=torch.from_numpy(is_real.copy()))
