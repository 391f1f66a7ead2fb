"""Look inside a custom step that makes several views of an image, as for contrastive learning."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from vistx.analysis.dataset.stages import StageBuilder
from vistx.analysis.step import analyse_group
from vistx.capture.dataset.recorder import record
from vistx.capture.dataset.run import Recording
from vistx.capture.replay import CustomReplay
from vistx.capture.running import copied
from vistx.data.outputs.sample import pictures_in
from vistx.data.user_code import FAILURES
from vistx.records.call import StepCall
from vistx.records.sample import Crops, Sample
from vistx.records.stage import Stage


def with_branches(stage: Stage, call: StepCall, before: Stage, replay: CustomReplay) -> Stage:
    """Return the stage with a branch for each view, found by watching the step run again."""
    views = stage.sample.views if stage.sample else None
    if not (stage.sample and isinstance(views, Crops) and before.sample):
        return stage
    with suppress(*FAILURES):  # the step has run once, and that result stands
        branches = _watched_branches(call, before, replay)
        samples = [branch.sample for branch in branches if branch.sample]
        if len(samples) == len(views) and all(map(_have_same_values, samples, views)):
            parts = [replace(x, image=view.image) for x, view in zip(samples, views, strict=True)]
            branches = [
                replace(branch, output=part.image, sample=part)
                for branch, part in zip(branches, parts, strict=True)
            ]
            sample = replace(parts[-1], views=Crops(parts))
            return replace(stage, sample=sample, branches=tuple(branches))
    return stage


def _watched_branches(call: StepCall, before: Stage, replay: CustomReplay) -> list[Stage]:
    assert before.sample
    image = copied(before.sample.image)
    run = Recording(0, full_trace=True)
    run.seeded.update(map(id, replay.own.generators))  # which the replay puts back itself
    builder = StageBuilder({}, before.sample.schema, full_trace=True)
    builder.needs_maps = True
    builder.start_at(run.history.add(image), before)
    with replay.rewound():
        result = record(run, partial(copy.copy(replay.step), image))

    branches = []
    for view in pictures_in(result):
        first, *steps = builder.steps_to(run.current(view))
        if first.stage is not before:
            return []
        branches.append(analyse_group(call, before, [step.stage for step in steps]))
    return branches


def _have_same_values(one: Sample, other: Sample) -> bool:
    return np.array_equal(one.values(), other.values(), equal_nan=True)
