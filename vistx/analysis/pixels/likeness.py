"""Guess a source map by how much the transformed input looks like the result.

This is the last resort, for a step that cannot be replayed and whose values do not match exactly.
"""

from collections.abc import Iterator

import numpy as np
import PIL.Image

from vistx.analysis.pixels.explanation import are_stills
from vistx.analysis.pixels.searching import find_within
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap
from vistx.records.warp import flip_matrices, scaling, shift

# A likeness is the correlation of the details of two images, from 0 to 1. Above the first value
# they show the same places, perhaps in other colours. Above the second they are all but equal.
MIN_LIKENESS = 0.8
_SAME_LIKENESS = 0.97
# The best candidate must beat its rivals by this much, and by more if the colours have changed.
_MIN_LEAD = 0.05
_MIN_LEAD_IF_RECOLORED = 0.2
# A candidate is a rival of the best one if its scale or direction differs by more than this share.
_RIVAL_DIFFERENCE = 0.1
# This avoids a division by zero for a flat image.
_MIN_NORM = 1e-12
# Images are compared with at most this many pixels along the longer side, for speed.
_SIDE = 128
# Pixels are averaged in squares of this side, so that kernels and noise do not matter, provided
# that enough squares remain along each side.
_BLOCK = 4
_MIN_BLOCKS = 4
# So few differences between neighbours could correlate by chance.
_TOO_FEW_DETAILS = 8
# Bars of up to this many pixels may be the rounding of a plain resize, and not a letterbox.
_MAX_ROUNDING = 2
_TRANSPOSE = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])


class Thumbnails:
    """Thumbnails are small grey copies of an input and a result, to score candidate maps by."""

    def __init__(self, before: Sample, after: Sample) -> None:
        self._old = shrunk_grey(before, min(1, _SIDE / max(before.size)))
        self._new = shrunk_grey(after, min(1, _SIDE / max(after.size)))

    def likeness(self, layer: Layer) -> float:
        """Return how well the input, warped by `layer`, correlates with the result, from 0 to 1.

        The differences between neighbours are compared, since any two smooth images correlate.
        """
        pair = np.stack([layer.pull(self._old, size=self._new.shape), self._new])
        if min(self._new.shape) >= _MIN_BLOCKS * _BLOCK:
            height, width = (side // _BLOCK for side in self._new.shape)
            pair = pair[:, : _BLOCK * height, : _BLOCK * width]
            pair = pair.reshape(2, height, _BLOCK, width, _BLOCK).mean((2, 4))
        details = np.hstack([np.diff(pair, axis=axis).reshape(2, -1) for axis in (1, 2)])
        one, other = details[:, np.isfinite(details).all(0)]
        if len(one) <= _TOO_FEW_DETAILS:
            return 0.0
        norms = np.sqrt((one @ one) * (other @ other))
        return float(abs(one @ other) / (norms + _MIN_NORM))


def likeliest_map(before: Sample, after: Sample) -> SourceMap | None:
    """Return the common transformation that clearly turns `before` into `after`, or None."""
    if not are_stills(before, after):
        return None
    thumbnails = Thumbnails(before, after)
    matrices = _common_matrices(before, after)
    layers = [Layer.of_matrix(before.size, after.size, matrix) for matrix in matrices]
    scores = [thumbnails.likeness(layer) for layer in layers]
    best_score = max(scores)
    best = layers[scores.index(best_score)]

    rival_score = 0.0
    for layer, score in zip(layers, scores, strict=True):
        if np.abs(layer.axes - best.axes).max() > _RIVAL_DIFFERENCE * np.abs(best.axes).max():
            rival_score = max(rival_score, score)
    lead = best_score - rival_score
    is_recolored = best.is_identity and best_score > MIN_LIKENESS and lead > _MIN_LEAD_IF_RECOLORED
    if is_recolored or (best_score > _SAME_LIKENESS and lead > _MIN_LEAD):
        return SourceMap(after.size, (best,))
    return None


def shrunk_grey(sample: Sample, zoom: float) -> np.ndarray:
    """Return the sum of the colour channels as (H, W) floats, resized by the factor `zoom`."""
    stride = max(1, int(0.5 / zoom))
    channels = sample.values()[:3, ::stride, ::stride]
    grey = np.asarray(sum(channel.astype(np.float32) for channel in channels))
    if sample.is_float:
        grey = np.nan_to_num(grey)
    height, width = (max(2, round(side * zoom)) for side in sample.size)
    return np.asarray(PIL.Image.fromarray(grey).resize((width, height), PIL.Image.Resampling.BOX))


def _common_matrices(before: Sample, after: Sample) -> Iterator[np.ndarray]:
    """Yield flips and quarter turns with a resize, and then crops, pads and letterboxes."""
    old = before.size
    new = after.size
    for flip in flip_matrices(new):
        yield flip @ scaling(old, new)
    for flip in flip_matrices(new):
        yield flip @ scaling(old[::-1], new) @ _TRANSPOSE
    if old == new or before.channels != after.channels:
        return

    values = before.values()
    result = after.values()
    for flip, flipped in zip(flip_matrices(old), (values, values[..., ::-1]), strict=False):
        crop = find_within(result, flipped)
        if crop:
            yield shift(-crop[1].start, -crop[0].start) @ flip
            continue
        content = find_within(flipped, result)
        if content:
            yield shift(content[1].start, content[0].start) @ flip

    zoom = min(new[0] / old[0], new[1] / old[1])
    spare_height = new[0] - old[0] * zoom
    spare_width = new[1] - old[1] * zoom
    if max(spare_height, spare_width) > _MAX_ROUNDING:
        for share in (0, 0.5):  # a letterbox puts the image at the top left, or in the centre
            yield shift(spare_width * share, spare_height * share) @ np.diag([zoom, zoom, 1])
