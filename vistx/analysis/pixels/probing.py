"""Find what a custom step does, by replaying it on probe images with the same random draws.

Three kinds of step are understood, each by a test of its own:

- A colour step changes the values alone, so it commutes with a shuffle of the pixels. If it turns
  [10, 20, 30] into [20, 40, 60], it must turn [30, 10, 20] into [60, 20, 40].
- In a local step, such as noise or cutout, each pixel follows from its own value and position. If
  it turns [10, 20, 30] into [10, 0, 30], it must turn [10, 20, 99] into [10, 0, anything].
- A warp moves the pixels. `coordinates` measures where to, and `borders` fits a map to that. A warp
  is linear in the values, so the result for the mean of two images is the mean of their results.

Each test includes the real image. A step that looks at the content therefore fails them all, and
stays unknown.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from vistx.analysis.pixels import colors
from vistx.analysis.pixels.borders import find_geometry
from vistx.analysis.pixels.coordinates import ProbeResponse
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.likeness import MIN_LIKENESS, Thumbnails
from vistx.analysis.pixels.prober import Prober, are_same, as_unit
from vistx.data.user_code import FAILURES
from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap

Replay = Callable[[Image], Image]
"""A function that runs a step again on another image, with the same random draws."""

# About this many rows are compared to guess whether the pixels have moved.
_COMPARED_ROWS = 8
# A shuffle must change this share of the values, or the image is too plain to show what is done.
_MIN_SHUFFLED = 0.9
# Up to this share of white may show of the real image where no probe does.
_MAX_LEAK = 0.01
# The prediction for a warp may miss by these shares of the image's contrast, at most and on
# average. Sharp kernels clip the image's edges by up to a fifth of the contrast.
_MAX_ERROR = 0.2
_MEAN_ERROR = 0.01
# These shares of white are allowed on top, for the rounding of three results to 8 bits.
_MAX_ROUNDING = 0.02
_MEAN_ROUNDING = 0.004


def probe(
    replay: Replay, before: Sample, after: Sample, *, needs_map: bool = False
) -> Explanation | None:
    """Explain a step's result by replays, or return None if they do not tell.

    Args:
        replay: Runs the step again on another image, with the same draws.
        before: The step's input.
        after: The step's result.
        needs_map: Whether to look for a warp even if the input's padding is unknown.
    """
    if not are_stills(before, after):
        return None
    # A step may refuse a probe, or answer it with another shape.
    with suppress(*FAILURES), warnings.catch_warnings(action="ignore"), torch.no_grad():
        prober = Prober(replay, before, after)
        if not needs_map and before.padding_mask is None:
            return _explain_color_step(prober)
        if not _seems_moved(prober):
            return (
                _explain_color_step(prober) or _explain_local_step(prober) or _explain_warp(prober)
            )
        # Each test takes a replay, so the likeliest comes first.
        warped = None
        with suppress(*FAILURES):
            warped = _explain_warp(prober)
        if warped and not warped.source_map.is_identity:
            return warped
        return _explain_color_step(prober) or _explain_local_step(prober) or warped
    return None


def _seems_moved(prober: Prober) -> bool:
    """Return whether the fine details of some rows have left their places."""
    if prober.before.size != prober.after.size:
        return False
    rows = np.s_[:, :: max(1, prober.before.size[0] // _COMPARED_ROWS)]
    return colors.are_unrelated(
        colors.as_table(prober.image[rows]), colors.as_table(prober.output[rows])
    )


def _explain_color_step(prober: Prober) -> Explanation | None:
    """Explain a step that commutes with a shuffle of the rows and the columns."""
    size = prober.before.size
    if prober.after.size != size:
        return None
    rows = prober.random.permutation(size[0])
    columns = prober.random.permutation(size[1])

    def shuffled(values: np.ndarray) -> np.ndarray:
        if values.strides[0] == values.itemsize:  # in the order of the memory, for speed
            return values.transpose(1, 2, 0).take(rows, 0).take(columns, 1).transpose(2, 0, 1)
        return values.take(rows, 1).take(columns, 2)

    mixed = shuffled(prober.image)
    if not are_same(prober.run(mixed), shuffled(prober.output)):
        return None
    if np.count_nonzero(mixed != prober.image) < _MIN_SHUFFLED * mixed.size:
        noise = prober.noise()
        if not are_same(prober.run_unit(shuffled(noise)), shuffled(prober.run_unit(noise))):
            return None
    sample = replace(prober.after, padding_mask=prober.before.padding_mask)
    change = colors.fit_gain_offset(prober.image, prober.output)
    sample = colors.with_gain_offset(prober.before, sample, change)
    return Explanation(sample, SourceMap.identity(size))


def _explain_local_step(prober: Prober) -> Explanation | None:
    """Explain a step in which no pixel depends on any other pixel."""
    size = prober.before.size
    if prober.after.size != size:
        return None
    is_kept = prober.random.random(size, np.float32) < 0.5
    noise = (prober.noise() * prober.white).astype(prober.image.dtype)
    output = np.ascontiguousarray(prober.output)

    def run(values: np.ndarray | np.float32) -> np.ndarray:
        return np.ascontiguousarray(prober.run(values))  # interleaved channels are slow to mask

    # In a random mix of the image and noise, each pixel must come out as it does without the mix.
    result_for_mix = run(np.ascontiguousarray(prober.image) * is_kept + noise * ~is_kept)
    if not are_same(result_for_mix * is_kept, output * is_kept):
        return None
    result_for_noise = run(noise)
    if not are_same(result_for_mix * ~is_kept, result_for_noise * ~is_kept):
        return None

    black = run(np.float32(0))
    white = run(np.float32(prober.white))
    depends_on_input = np.zeros(size, bool)
    for other in (output, black, white):
        depends_on_input |= (other != result_for_noise).any(0)
    if not depends_on_input.any():
        return None
    is_real = prober.before.is_real()
    if is_real is not None:
        is_real = is_real & depends_on_input
    sample = with_padding(prober.after, is_real)
    gains = as_unit(white) - as_unit(black)
    change = colors.median_gain_offset(gains, as_unit(black), depends_on_input)
    sample = colors.with_gain_offset(prober.before, sample, change)
    return Explanation(sample, SourceMap.identity(size))


def _explain_warp(prober: Prober) -> Explanation | None:
    """Explain a step that moves the pixels. Its padding is left unknown if it is in doubt."""
    response = ProbeResponse(prober)
    if not response.max_gain > 0:
        return None
    geometry = find_geometry(response)
    if geometry is None:
        return None
    source_map = SourceMap.of_warp(geometry.warp)
    shown = response.depends_on_input if geometry.is_image is None else geometry.is_image
    unknown = replace(prober.after, padding_mask=None, normalizations=())
    if not _predicts_result(response, shown):
        # A step that also changes colours nonlinearly still shows its warp, but not its padding.
        likeness = Thumbnails(prober.before, prober.after).likeness(source_map.layers[0])
        if likeness > MIN_LIKENESS:
            return Explanation(unknown, source_map)
        return None
    if geometry.is_image is None or _leaks_into_padding(response):
        return Explanation(unknown, source_map)

    was_real = prober.before.is_real()
    if was_real is None:
        is_real = None
    elif source_map.is_identity:  # a blur spreads the real pixels, but does not move them
        is_real = shown & was_real
    elif was_real.all():
        is_real = shown
    else:
        is_real = shown & response.pixels_depending_on(was_real)
    change = colors.median_gain_offset(response.white_gain, response.black, response.is_whole)
    sample = colors.with_gain_offset(prober.before, with_padding(prober.after, is_real), change)
    return Explanation(sample, source_map)


def _predicts_result(response: ProbeResponse, shown: np.ndarray) -> bool:
    """Return whether the step has warped the real image in the same way as the probes.

    If it has, the result for an even blend of the image and noise lies half way between their two
    results. That holds for any kernel, so this prediction is exact where sampling the map is not.
    """
    prober = response.prober
    output = as_unit(prober.output)
    leaks = np.abs(output - response.black) * ~response.depends_on_input
    if leaks.max() > _MAX_LEAK * response.max_gain:
        return False
    image = as_unit(prober.image)
    noise = prober.noise()
    predicted = 2 * prober.run_unit((image + noise) / 2) - prober.run_unit(noise)
    errors = np.abs(predicted - output) * (shown / np.float32(response.max_gain))
    contrast = np.ptp(image)
    if errors.max() > _MAX_ERROR * contrast + _MAX_ROUNDING:
        return False
    return bool(errors.mean() <= _MEAN_ERROR * contrast + _MEAN_ROUNDING)


def _leaks_into_padding(response: ProbeResponse) -> bool:
    """Return whether the padding has a little of every pixel, as after a change of contrast."""
    is_partial = response.depends_on_input & ~response.is_whole
    if not is_partial.any():
        return False
    height, width = response.prober.before.size
    middle = np.zeros((height, width), bool)
    middle[height // 4 : -(height // 4), width // 4 : -(width // 4)] = True
    return not middle.any() or bool(response.pixels_depending_on(middle)[is_partial].any())


def probe_several(
    replays: Sequence[Replay], inputs: Sequence[Sample], after: Sample
) -> Explanation | None:
    """Explain a result that a step has made of several images, such as a library's mosaic.

    Args:
        replays: For each input, the function that replays the step with that input replaced.
        inputs: The images that the step was given.
        after: The step's result.
    """
    layers: list[Layer] = []
    parts = []
    for source, (replay, before) in enumerate(zip(replays, inputs, strict=True)):
        if not are_stills(before, after):
            return None
        explanation = None
        with suppress(*FAILURES), warnings.catch_warnings(action="ignore"), torch.no_grad():
            prober = Prober(replay, before, after)
            if are_same(prober.run_unit(prober.noise()), as_unit(prober.output)):
                continue  # the step has not used this input
            explanation = _explain_warp(prober)
        if explanation is None:
            return None
        layers.append(replace(explanation.source_map.layers[0], source=source))
        parts.append(explanation.sample)
    if not layers:
        return None

    masks = [mask for mask in map(Sample.is_real, parts) if mask is not None]
    is_real = None
    if len(masks) == len(parts):
        is_real = np.logical_or.reduce(masks)
    sample = replace(with_padding(after, is_real), normalizations=inputs[0].normalizations)
    return Explanation(sample, SourceMap(after.size, tuple(layers), len(inputs)))
