"""Run every check on one image."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx.checks import failures, files, framing, padding, values
from vistx.checks.finding import CODES, Mistake
from vistx.checks.traced import TracedImage
from vistx.data.sample import padding_share
from vistx.pipelines.pipeline import Pipeline
from vistx.tracing.tracer import Tracer

CHECKS = (
    failures.failure,
    failures.no_effect,
    failures.wrong_layout,
    files.loading,
    values.value_range,
    values.normalized_twice,
    values.color_after_normalize,
    padding.fills,
    padding.silent_pad,
    padding.mostly_padding,
    framing.aspect_distorted,
    framing.content_cropped,
)


class CheckedImage(NamedTuple):
    place: int
    mistakes: list[Mistake]
    shape: tuple[int, int, int] = (0, 0, 0)  # the (C, H, W) of its result; zeros if it has none
    padding: float = np.nan  # its share of the result; NaN if that is unknown


def check_image(tracer: Tracer, index: int) -> CheckedImage:
    traced = TracedImage(tracer.item(index), tracer.trace(index), tracer.items.is_files)
    mistakes = [mistake for check in CHECKS for mistake in check(traced)]
    if not (result := traced.result):
        return CheckedImage(index, mistakes)
    share = padding_share([result])
    shape = result.channels, *result.size
    return CheckedImage(index, mistakes, shape, np.nan if share is None else share)


def is_mended(tracer: Tracer, fixed: Pipeline, index: int, code: str) -> bool:
    """Whether this image gets through `fixed`, and without the mistake."""
    before, after = (
        [mistake.code for mistake in check_image(each, index).mistakes]
        for each in (tracer, replace(tracer, pipeline=fixed))
    )
    is_rarer = after.count(code) < before.count(code) or code not in before
    return is_rarer and all(CODES[each] != "error" for each in after)
