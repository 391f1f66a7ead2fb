"""Trace each view of a custom step that returns several, as for contrastive learning.

Run directly, such a step is one opaque call. So it is run once more with the same random draws, and
watched like a dataset. That shows which transforms have made each view.
"""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from vistx.analysis.dataset.stages import StageBuilder
from vistx.analysis.step import analyse_group
from vistx.capture.dataset.recorder import record
from vistx.capture.dataset.recording import Recording
from vistx.capture.replay import CustomReplay
from vistx.capture.running import copy_images
from vistx.data.outputs.sample import pictures_in
from vistx.data.user_code import FAILURES
from vistx.records.call import StepCall
from vistx.records.sample import Crops, Sample
from vistx.records.stage import Stage


def with_branches(stage: Stage, call: StepCall, before: Stage, replay: CustomReplay) -> Stage:
    """Return the stage with a branch for each of its views.

    The stage is returned unchanged if it has no views, or if the watched run gives other values.
    """
    if not (stage.sample and before.sample):
        return stage
    views = stage.sample.views
    if not isinstance(views, Crops):
        return stage

    with suppress(*FAILURES):  # the step has run once, and that result stands
        watched = _watch_branches(call, before, replay)
        samples = [branch.sample for branch in watched if branch.sample]
        if len(samples) != len(views) or not all(map(_have_same_values, samples, views)):
            return stage

        # The branches must hold the images of the real run, and not those of the replay.
        parts = []
        branches = []
        for branch, sample, view in zip(watched, samples, views, strict=True):
            part = replace(sample, image=view.image)
            parts.append(part)
            branches.append(replace(branch, output=part.image, sample=part))
        whole = replace(parts[-1], views=Crops(parts))
        return replace(stage, sample=whole, branches=tuple(branches))
    return stage


def _watch_branches(call: StepCall, before: Stage, replay: CustomReplay) -> list[Stage]:
    """Watch a replay, and return a stage for each view, or [] if one is not made of the input."""
    assert before.sample
    image = copy_images(before.sample.image)
    recording = Recording(0, full_trace=True)
    # The recording must not seed these generators, since the replay restores their state.
    recording.seeded.update(map(id, replay.own.generators))
    builder = StageBuilder({}, before.sample.schema, full_trace=True)
    builder.needs_maps = True
    builder.start_at(recording.history.add(image), before)
    with replay.rewound():
        result = record(recording, partial(copy.copy(replay.step), image))

    branches = []
    for view in pictures_in(result):
        first, *steps = builder.steps_to(recording.current(view))
        if first.stage is not before:
            return []
        branches.append(analyse_group(call, before, [step.stage for step in steps]))
    return branches


def _have_same_values(one: Sample, other: Sample) -> bool:
    return np.array_equal(one.values(), other.values(), equal_nan=True)
