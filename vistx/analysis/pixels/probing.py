"""Find what an unknown step does, by running it again on probe images with the same draws.

Three kinds of step are understood: one that changes colours alone, and so commutes with a shuffle
of the pixels; one in which each pixel follows from itself and its place, as with noise or cutout;
and one that warps the image. Each test includes the real image, so a step that looks at content
fails them all, and stays unknown.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from vistx.analysis.pixels import tone
from vistx.analysis.pixels.borders import find_geometry
from vistx.analysis.pixels.coordinates import Response
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.likeness import ALIKE, Comparison
from vistx.analysis.pixels.prober import Prober, are_same, as_unit
from vistx.data.user_code import FAILURES
from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap

Replay = Callable[[Image], Image]

_COMPARED_ROWS = 8
_MIN_SHUFFLED = 0.9  # of the values, or the image is so plain that it hides what is done to it
_LEAK = 0.01  # of white: how much of the real image may show where no probe does
# As shares of the image's contrast. Sharp kernels clip its edges by up to a fifth of that.
_MAX_ERROR = 0.2
_MEAN_ERROR = 0.01
# As shares of white, for the rounding of three results to 8 bits.
_MAX_ROUNDING = 0.02
_MEAN_ROUNDING = 0.004


def probe(
    replay: Replay, before: Sample, after: Sample, *, needs_map: bool = False
) -> Explanation | None:
    """Explain a step's result by replays, or return None if they do not tell.

    Args:
        replay: Runs the step again on another image, with the same draws.
        before: Its input.
        after: Its result.
        needs_map: Whether to look for a move even if the input's padding is unknown.
    """
    if not are_stills(before, after):
        return None
    # A step may refuse a probe, or answer it with another shape.
    with suppress(*FAILURES), warnings.catch_warnings(action="ignore"), torch.no_grad():
        prober = Prober(replay, before, after)
        if not needs_map and before.padding_mask is None:
            return _as_colour_step(prober)
        if not _seems_moved(prober):
            return _as_colour_step(prober) or _as_local_step(prober) or _as_warp(prober)
        # Each test takes a replay, so the likeliest comes first.
        warped = None
        with suppress(*FAILURES):
            warped = _as_warp(prober)
        if warped and not warped.source_map.is_identity:
            return warped
        return _as_colour_step(prober) or _as_local_step(prober) or warped
    return None


def _seems_moved(prober: Prober) -> bool:
    """Return whether the finest details of some rows are no longer in their places."""
    if prober.before.size != prober.after.size:
        return False
    rows = np.s_[:, :: max(1, prober.before.size[0] // _COMPARED_ROWS)]
    return tone.are_unrelated(tone.as_table(prober.image[rows]), tone.as_table(prober.output[rows]))


def _as_colour_step(prober: Prober) -> Explanation | None:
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
    sample = tone.with_tone(prober.before, sample, tone.fit_tone(prober.image, prober.output))
    return Explanation(sample, SourceMap.identity(size))


def _as_local_step(prober: Prober) -> Explanation | None:
    size = prober.before.size
    if prober.after.size != size:
        return None
    is_kept = prober.random.random(size, np.float32) < 0.5
    noise = (prober.noise() * prober.white).astype(prober.image.dtype)
    output = np.ascontiguousarray(prober.output)

    def run(values: np.ndarray | np.float32) -> np.ndarray:
        return np.ascontiguousarray(prober.run(values))  # interleaved channels are slow to mask

    of_both = run(np.ascontiguousarray(prober.image) * is_kept + noise * ~is_kept)
    if not are_same(of_both * is_kept, output * is_kept):
        return None
    of_noise = run(noise)
    if not are_same(of_both * ~is_kept, of_noise * ~is_kept):
        return None

    black = run(np.float32(0))
    white = run(np.float32(prober.white))
    is_reached = np.zeros(size, bool)
    for other in (output, black, white):
        is_reached |= (other != of_noise).any(0)
    if not is_reached.any():
        return None
    was_real = prober.before.is_real()
    sample = with_padding(prober.after, None if was_real is None else was_real & is_reached)
    found = tone.median_tone(as_unit(white) - as_unit(black), as_unit(black), is_reached)
    return Explanation(tone.with_tone(prober.before, sample, found), SourceMap.identity(size))


def _as_warp(prober: Prober) -> Explanation | None:
    response = Response(prober)
    if not response.gain > 0:
        return None
    geometry = find_geometry(response)
    if geometry is None:
        return None
    source_map = SourceMap.of_warp(geometry.warp)
    shown = response.is_reached if geometry.is_image is None else geometry.is_image
    unknown = replace(prober.after, padding_mask=None, normalizations=())
    if not _predicts_result(response, shown):
        # A step that also bends colours still shows its move, though not its padding.
        likeness = Comparison(prober.before, prober.after).likeness(source_map.layers[0])
        return Explanation(unknown, source_map) if likeness > ALIKE else None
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
        is_real = shown & response.reached_by(was_real)
    found = tone.median_tone(response.reach, response.black, response.is_whole)
    sample = tone.with_tone(prober.before, with_padding(prober.after, is_real), found)
    return Explanation(sample, source_map)


def _predicts_result(response: Response, shown: np.ndarray) -> bool:
    """Return whether the real image went the way of the probes.

    If it did, the result for an even blend of it with noise lies half way between their results.
    That holds for any kernel, so the prediction is exact where sampling the map would not be.
    """
    prober = response.prober
    output = as_unit(prober.output)
    if (np.abs(output - response.black) * ~response.is_reached).max() > _LEAK * response.gain:
        return False
    image = as_unit(prober.image)
    noise = prober.noise()
    predicted = 2 * prober.run_unit((image + noise) / 2) - prober.run_unit(noise)
    errors = np.abs(predicted - output) * (shown / np.float32(response.gain))
    contrast = np.ptp(image)
    if errors.max() > _MAX_ERROR * contrast + _MAX_ROUNDING:
        return False
    return bool(errors.mean() <= _MEAN_ERROR * contrast + _MEAN_ROUNDING)


def _leaks_into_padding(response: Response) -> bool:
    """Return whether the padding has a little of every pixel, as after a change of contrast."""
    is_partial = response.is_reached & ~response.is_whole
    if not is_partial.any():
        return False
    height, width = response.prober.before.size
    middle = np.zeros((height, width), bool)
    middle[height // 4 : -(height // 4), width // 4 : -(width // 4)] = True
    return not middle.any() or bool(response.reached_by(middle)[is_partial].any())


def probe_several(
    replays: Sequence[Replay], inputs: Sequence[Sample], after: Sample
) -> Explanation | None:
    """Explain a result that a step has made of several images, as a library's mosaic is.

    Args:
        replays: For each input, what runs the step again with another image in its place.
        inputs: The images that the step was given.
        after: Its result.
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
                continue  # the step has left it out
            explanation = _as_warp(prober)
        if explanation is None:
            return None
        layers.append(replace(explanation.source_map.layers[0], source=source))
        parts.append(explanation.sample)
    if not layers:
        return None

    masks = [mask for mask in map(Sample.is_real, parts) if mask is not None]
    is_real = np.logical_or.reduce(masks) if len(masks) == len(parts) else None
    sample = replace(with_padding(after, is_real), normalizations=inputs[0].normalizations)
    return Explanation(sample, SourceMap(after.size, tuple(layers), len(inputs)))
