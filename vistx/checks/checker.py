"""Run every check on one image, or on one batch."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.checks import annotations, collating, failures, files, framing, padding, results, values
from vistx.checks.chunks import Chunk
from vistx.checks.finding import CODES, Mistake
from vistx.checks.traced import TracedImage
from vistx.data.sample import Sample, padding_share
from vistx.pipelines.pipeline import Pipeline
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.watch import image_file

CHECKS = (
    failures.failure,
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
    shape: tuple[int, int, int] = (0, 0, 0)  # the (C, H, W) of its result; zeros if it has none
    padding: float = np.nan  # its share of the result; NaN if that is unknown


def check_image(tracer: Tracer, index: int, trace: Trace | None = None) -> CheckedImage:
    trace, item = trace or tracer.trace(index), tracer.item(index)
    if is_watched := tracer.items.is_watched:
        item = item._replace(name=tracer.items.name(index), path=image_file(trace))
    traced = TracedImage(item, trace, tracer.items.is_files and not item.target)

    def located(mistake: Mistake) -> Mistake:
        if mistake.position is None:
            return mistake
        stage = trace.stages[mistake.position]
        number = stage.number if is_watched else mistake.position or None
        return mistake._replace(step=stage.name, where=stage.where, number=number)

    mistakes = [located(mistake) for check in CHECKS for mistake in check(traced)]
    if any(each.code in _BLANKING for each in mistakes):
        mistakes = [each for each in mistakes if each.code != "blank-result"]
    checked = CheckedImage(index, item.name, len(trace.steps), mistakes)
    if not (result := traced.result):
        return checked
    share = padding_share([result])
    shape = result.channels, *result.size
    return checked._replace(shape=shape, padding=np.nan if share is None else share)


def check_chunk(tracer: Tracer, chunk: Chunk) -> list[CheckedImage]:
    if not chunk.is_batch:
        return [check_image(tracer, index) for index in chunk.indices]
    checked, items, results = [], [], list[tuple[CheckedImage, Sample]]()
    for index in chunk.indices:
        checked.append(check_image(tracer, index, trace := tracer.trace(index)))
        if checked[-1].shape[0] and (result := trace.stages[-1].sample):
            items.append(tracer.returned(index, trace))
            results.append((checked[-1], result))
    batch, error, _ = collating.collate(tracer, items) if items else collating.Collated()
    shapes = {None if isinstance(x.image, PIL.Image.Image) else x.shape for _, x in results}
    failed = list(collating.collate_failed(tracer, error, {*shapes})) if error else []
    for place, (image, result) in enumerate(results):
        if error:
            image.mistakes.extend(failed)
        elif image.place % tracer.stride == 0:
            image.mistakes.extend(collating.batch_mistakes(tracer, result, place, batch))
    return checked


def is_mended(tracer: Tracer, fixed: Pipeline, index: int, code: str) -> bool:
    """Whether this image gets through `fixed`, and without the mistake."""
    before, after = (
        [mistake.code for mistake in check_image(each, index).mistakes]
        for each in (replace(tracer, stride=1), replace(tracer, pipeline=fixed, stride=1))
    )
    is_rarer = after.count(code) < before.count(code) or code not in before
    return is_rarer and all(CODES[each] != "error" for each in after)
