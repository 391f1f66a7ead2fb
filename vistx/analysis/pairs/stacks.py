"""Take apart an output that is several images, stacked as channels or as frames."""

import math
import os
from dataclasses import replace

from vistx.records.item import Output, source_files
from vistx.records.stage import Ancestry, Stage


def stacked_images(output: Output) -> list[Output]:
    """Return each image as it was when it was stacked, or nothing if the output is no stack.

    They have the output's path, and a `name` that tells them apart in a sentence.
    """
    ancestries: list[Ancestry] = []
    for place, stage in enumerate(output.stages[1:], 1):
        if _stacks(output.stages[place - 1], stage):
            ancestries = ancestries or [output.stages[:place]]
            ancestries += stage.joined
        elif ancestries:  # what is stacked on later has missed this step
            break
    return [replace(output, stages=each, name=_name(each, output)) for each in ancestries]


def _stacks(before: Stage, stage: Stage) -> bool:
    if not (stage.joined and before.sample and stage.sample) or stage.inner:
        return False
    parts = [before.sample, *(stages[-1].sample for stages in stage.joined)]
    if not all(part and part.size == stage.sample.size for part in parts):
        return False
    return math.prod(stage.sample.shape) > math.prod(before.sample.shape)


def _name(stages: Ancestry, output: Output) -> str:
    files = source_files(stages)
    name = os.path.basename(files[0]) if files else "an image"
    return f"{name} in {output.path}" if output.path else name
