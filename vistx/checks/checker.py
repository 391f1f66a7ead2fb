"""Run every check on one image, or on one batch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.checks import (
    annotations,
    collating,
    failures,
    files,
    framing,
    labels,
    padding,
    results,
    values,
)
from vistx.checks.annotated_numbers import numbers_of
from vistx.checks.chunks import Chunk
from vistx.checks.finding import Mistake
from vistx.checks.frames import Frame, frame_of
from vistx.checks.labelled import LabelledImage
from vistx.checks.traced import TracedImage
from vistx.checks.workers import working_on
from vistx.data.labels import Labels
from vistx.data.sample import Sample, padding_share
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.watch import image_file

CHECKS = (
    failures.failure,
    failures.replaced,
    failures.no_effect,
    failures.wrong_layout,
    files.loading,
    annotations.flaws,
    results.not_understood,
    results.not_finite,
    results.blank_result,
    values.channels_reversed,
    values.value_range,
    values.normalized_twice,
    values.color_after_normalize,
    padding.fills,
    padding.silent_pad,
    padding.mostly_padding,
    framing.aspect_distorted,
    framing.content_cropped,
)
_BLANKING = ("depth-clipped", "value-range", "not-finite")
"""These are the cause of a blank result, which then needs no finding of its own."""


class CheckedImage(NamedTuple):
    place: int
    name: str
    steps: int
    mistakes: list[Mistake]
    facts: Counter[str]  # of its labels
    highest: Mapping[str, int] = {}  # class, of each kind of label
    shape: tuple[int, int, int] = (0, 0, 0)  # the (C, H, W) of its result; zeros if it has none
    padding: float = np.nan  # its share of the result; NaN if that is unknown
    frame: Frame | None = None


def check_image(tracer: Tracer, index: int, trace: Trace | None = None) -> CheckedImage:
    traced = _traced(tracer, index, trace or tracer.trace(index))
    trace, labelled = traced.trace, _labelled(tracer, index, traced)

    def located(mistake: Mistake) -> Mistake:
        mistake = mistake._replace(right=None)  # no pixels are kept
        if mistake.position is None:
            return mistake
        stage = trace.stages[mistake.position]
        number = stage.number if tracer.items.is_watched else mistake.position or None
        return mistake._replace(step=stage.name, where=stage.where, number=number)

    found = [*(x for check in CHECKS for x in check(traced)), *labels.label_mistakes(labelled)]
    mistakes = labels.without_consequences([*map(located, found)], labelled.box_error)
    if any(each.code in _BLANKING for each in mistakes):
        mistakes = [each for each in mistakes if each.code != "blank-result"]
    checked = CheckedImage(index, traced.item.name, len(trace.steps), mistakes, labelled.facts)
    if not (result := traced.result):
        return checked
    share, shape = padding_share([result]), (result.channels, *result.size)
    labelled.facts["results"] += 1
    checked = checked._replace(highest=labels.highest_class(labelled), frame=frame_of(traced))
    return checked._replace(shape=shape, padding=np.nan if share is None else share)


def right_labels(tracer: Tracer, index: int, code: str) -> tuple[int, Labels] | None:
    """Where the labels should be, and the stage that they then belong to."""
    traced = _traced(tracer := replace(tracer, stride=1), index, tracer.trace(index))
    for mistake in labels.label_mistakes(_labelled(tracer, index, traced)):
        if mistake.code == code and mistake.right:
            stages = [n for n, x in enumerate(traced.trace.stages) if x.sample]
            if code == "box-format":  # which may be blamed on a step that gave no image
                return min(mistake.position or 0, stages[-1]), mistake.right
            return stages[-1], mistake.right
    return None


def _traced(tracer: Tracer, index: int, trace: Trace) -> TracedImage:
    item, items = tracer.item(index), tracer.items
    if items.is_watched:
        item = item._replace(name=items.name(index), path=image_file(trace))
    loader_handles = tracer.pipeline.loader_handles if items.is_files else ()
    return TracedImage(item, trace, items.is_files, loader_handles)


def _labelled(tracer: Tracer, index: int, traced: TracedImage) -> LabelledImage:
    def under_seed(offset: int) -> TracedImage:
        other = Tracer(tracer.items, tracer.pipeline, tracer.seed + offset, None, tracer.limits)
        return _traced(tracer, index, other.trace(index))

    is_followed, may_rerun = index % tracer.stride == 0, not tracer.items.is_stream
    numbers = partial(numbers_of, tracer.items.dataset, index, traced.trace.files)
    return LabelledImage(traced, is_followed, under_seed if may_rerun else None, numbers)


def check_chunk(tracer: Tracer, chunk: Chunk) -> list[CheckedImage]:
    checked, items, results = [], [], list[tuple[CheckedImage, Sample]]()
    for index in chunk.indices:
        working_on(tracer.item(index).name)
        checked.append(check_image(tracer, index, trace := tracer.trace(index)))
        if chunk.is_batch and checked[-1].shape[0] and (result := trace.stages[-1].sample):
            items.append(tracer.returned(index, trace))
            results.append((checked[-1], result))
    working_on(f"the collating of items {chunk.indices}")
    batch, error, _ = collating.collate(tracer, items) if items else collating.Collated()
    shapes = {None if isinstance(x.image, PIL.Image.Image) else x.shape for _, x in results}
    failed = list(collating.collate_failed(tracer, error, {*shapes})) if error else []
    for place, (image, result) in enumerate(results):
        if error:
            image.mistakes.extend(failed)
        elif image.place % tracer.stride == 0:
            image.mistakes.extend(collating.batch_mistakes(tracer, result, place, batch))
    return checked
