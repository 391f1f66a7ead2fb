"""Recognise several images that are stacked into one array, and tell them apart again.

`torch.cat([photo, depth])` makes four channels, of which three are the photo's. `stacked_channels`
finds these counts when a step is analysed, and `stacked_images` gives each image's own history.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vistx.records.item import Output, source_files
from vistx.records.sample import Sample
from vistx.records.stage import Ancestry, Stage


def stacked_channels(inputs: Sequence[Sample], result: Sample) -> tuple[int, ...]:
    """Return how many channels each image has in a step's result, such as (3, 1).

    The tuple is empty if the result is not a stack along the channels, or if the order is unknown.
    """
    first = inputs[0]
    input_channels = sum(sample.channels for sample in inputs)
    if len(inputs) == 1 or len(result.axes) != 3 or input_channels != result.channels:
        # Nothing was stacked by this step. But a resize, a blend or a mosaic of stacks is a stack.
        return first.stacked if first.channels == result.channels else ()
    if not _all_have_size_of(result, inputs):
        return ()
    counts = _channel_counts(inputs)
    if len(set(counts)) > 1:  # the order matters
        return _channel_counts(_in_stacked_order(inputs, result))
    return counts


def stacked_images(output: Output) -> list[Output]:
    """Return each image of a stack as it was when it was stacked, or [] if there is no stack.

    The images may be stacked as channels or as frames. Each keeps the output's path, and has a
    `name` that tells it from the others in a message.
    """
    ancestries: list[Ancestry] = []
    for position, stage in enumerate(output.stages[1:], 1):
        if _is_stacking_step(output.stages[position - 1], stage):
            if not ancestries:
                ancestries.append(output.stages[:position])
            ancestries += stage.joined
        elif ancestries:  # an image that is stacked on later has missed this step
            break
    return [replace(output, stages=stages, name=_name(stages, output)) for stages in ancestries]


def _all_have_size_of(result: Sample, inputs: Sequence[Sample | None]) -> bool:
    return all(sample and sample.size == result.size for sample in inputs)


def _channel_counts(samples: Sequence[Sample]) -> tuple[int, ...]:
    """Return the channels of each image, where a sample may be a stack itself."""
    counts: list[int] = []
    for sample in samples:
        counts += sample.stacked or (sample.channels,)
    return tuple(counts)


def _in_stacked_order(inputs: Sequence[Sample], result: Sample) -> list[Sample]:
    """Return the inputs in the result's order, or [] if their values have changed."""
    planes = result.values()
    remaining = list(inputs)
    ordered = []
    while remaining:
        for sample in remaining:
            if np.array_equal(sample.values()[0], planes[0]):
                break
        else:
            return []
        remaining.remove(sample)
        ordered.append(sample)
        planes = planes[sample.channels :]
    return ordered


def _is_stacking_step(before: Stage, stage: Stage) -> bool:
    """Return whether a step joins images of one size into an array that holds more values."""
    if not (stage.joined and before.sample and stage.sample) or stage.inner:
        return False
    others = [stages[-1].sample for stages in stage.joined]
    if not _all_have_size_of(stage.sample, [before.sample, *others]):
        return False
    return math.prod(stage.sample.shape) > math.prod(before.sample.shape)


def _name(stages: Ancestry, output: Output) -> str:
    files = source_files(stages)
    name = os.path.basename(files[0]) if files else "an image"
    if output.path:
        return f"{name} in {output.path}"
    return name
