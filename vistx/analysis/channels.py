"""Tell which channels are whose, where several images are stacked along the channels."""

from collections.abc import Sequence

import numpy as np

from vistx.records.sample import Sample


def stack_of(inputs: Sequence[Sample], result: Sample) -> tuple[int, ...]:
    """Return how many channels each image has in a step's result, or nothing if it is no stack."""
    first = inputs[0]
    if len(inputs) == 1:
        return first.stacked if first.stacked and first.channels == result.channels else ()
    if len(result.axes) != 3 or sum(each.channels for each in inputs) != result.channels:
        # A blend or a mosaic of stacks is still one.
        return first.stacked if first.channels == result.channels else ()
    if any(each.size != result.size for each in inputs):
        return ()
    if len({count for each in inputs for count in _channel_counts(each)}) > 1:
        inputs = _in_order(inputs, result)
    return tuple(count for each in inputs for count in _channel_counts(each))


def _channel_counts(sample: Sample) -> tuple[int, ...]:
    return sample.stacked or (sample.channels,)


def _in_order(inputs: Sequence[Sample], result: Sample) -> list[Sample]:
    """Return the inputs as the result holds them, or none if their values have changed."""
    planes = result.values()
    waiting = list(inputs)
    ordered = []
    while waiting:
        found = next((x for x in waiting if np.array_equal(x.values()[0], planes[0])), None)
        if found is None:
            return []
        waiting.remove(found)
        ordered.append(found)
        planes = planes[found.channels :]
    return ordered
