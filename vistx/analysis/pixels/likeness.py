"""Judge a move by how much the moved input looks like the result, where values do not match."""

from collections.abc import Iterator

import numpy as np
import PIL.Image

from vistx.analysis.pixels.explanation import are_stills
from vistx.analysis.pixels.searching import find_within
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap
from vistx.records.warp import flips, scaling, shift

# Correlations of the details of two images.
ALIKE = 0.8
_SAME = 0.97
_CLEAR = 0.05  # the lead that a move needs over any other
_CLEAR_IF_RECOLORED = 0.2
_SIDE = 128
_BLOCK = 4  # pixels are averaged in such squares, so that kernels and noise do not matter
_TRANSPOSE = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])


class Comparison:
    """Small grey copies of an input and a result."""

    def __init__(self, before: Sample, after: Sample) -> None:
        self._old = shrunk_grey(before, min(1, _SIDE / max(before.size)))
        self._new = shrunk_grey(after, min(1, _SIDE / max(after.size)))

    def likeness(self, layer: Layer) -> float:
        """Return how well their details correlate after a move. Any two smooth images would."""
        pair = np.stack([layer.pull(self._old, size=self._new.shape), self._new])
        if min(self._new.shape) >= 4 * _BLOCK:
            height, width = (side // _BLOCK for side in self._new.shape)
            pair = pair[:, : _BLOCK * height, : _BLOCK * width]
            pair = pair.reshape(2, height, _BLOCK, width, _BLOCK).mean((2, 4))
        details = np.hstack([np.diff(pair, axis=axis).reshape(2, -1) for axis in (1, 2)])
        one, other = details[:, np.isfinite(details).all(0)]
        if len(one) <= 8:
            return 0.0
        return float(abs(one @ other) / (np.sqrt((one @ one) * (other @ other)) + 1e-12))


def likeliest_map(before: Sample, after: Sample) -> SourceMap | None:
    """Try the usual moves, and return one only if it alone turns the one image into the other."""
    if not are_stills(before, after):
        return None
    comparison = Comparison(before, after)
    layers = [Layer.of_matrix(before.size, after.size, x) for x in _usual_moves(before, after)]
    scores = [comparison.likeness(layer) for layer in layers]
    best_score = max(scores)
    best = layers[scores.index(best_score)]

    rival_score = 0.0
    for layer, score in zip(layers, scores, strict=True):
        if np.abs(layer.axes - best.axes).max() > 0.1 * np.abs(best.axes).max():
            rival_score = max(rival_score, score)
    lead = best_score - rival_score
    is_recolored = best.is_identity and best_score > ALIKE and lead > _CLEAR_IF_RECOLORED
    if is_recolored or (best_score > _SAME and lead > _CLEAR):
        return SourceMap(after.size, (best,))
    return None


def shrunk_grey(sample: Sample, zoom: float) -> np.ndarray:
    stride = max(1, int(0.5 / zoom))
    grey = np.asarray(sum(x.astype(np.float32) for x in sample.values()[:3, ::stride, ::stride]))
    if sample.is_float:
        grey = np.nan_to_num(grey)
    height, width = (max(2, round(side * zoom)) for side in sample.size)
    return np.asarray(PIL.Image.fromarray(grey).resize((width, height), PIL.Image.Resampling.BOX))


def _usual_moves(before: Sample, after: Sample) -> Iterator[np.ndarray]:
    """Yield flips and quarter turns with a resize, and then crops, pads and letterboxes."""
    old = before.size
    new = after.size
    for flip in flips(new):
        yield flip @ scaling(old, new)
    for flip in flips(new):
        yield flip @ scaling(old[::-1], new) @ _TRANSPOSE
    if old == new or before.channels != after.channels:
        return

    values = before.values()
    for flip, flipped in zip(flips(old), (values, values[..., ::-1]), strict=False):
        if crop := find_within(after.values(), flipped):
            yield shift(-crop[1].start, -crop[0].start) @ flip
        elif content := find_within(flipped, after.values()):
            yield shift(content[1].start, content[0].start) @ flip

    zoom = min(new[0] / old[0], new[1] / old[1])
    spare_height = new[0] - old[0] * zoom
    spare_width = new[1] - old[1] * zoom
    if max(spare_height, spare_width) > 2:
        for share in (0, 0.5):
            yield shift(spare_width * share, spare_height * share) @ np.diag([zoom, zoom, 1])
