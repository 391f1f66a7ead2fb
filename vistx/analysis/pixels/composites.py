"""Read from values how a result was put together: pasted, concatenated or blended."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import tone
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.fitting import coarse
from vistx.analysis.pixels.searching import Window, likely_corners, overlap
from vistx.records.layout import is_plain
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap
from vistx.records.warp import Warp, shift

_BLEND_POINTS = 40  # along the shorter side
_MIN_WEIGHT = 0.002  # a smaller share of a blend does not show in 8 bits
_PATCH = 6  # the side of the square by which a piece is looked for
_PATCHES = 24  # so many are drawn, and the one with the most detail is taken
_MAX_PLACES = 16  # at which one patch is tried in one input
_MAX_MISSES = 6  # in a row; a patch may lie across two pieces
_MAX_PIECES = 32
_NOWHERE = -1


def match_composite(inputs: Sequence[Sample], after: Sample) -> Explanation | None:
    """Explain a result as a blend of its inputs, or as pieces of them on a plain canvas."""
    if not are_stills(*inputs, after):
        return None
    images = {}
    for source, sample in enumerate(inputs):
        values = sample.values()
        if sample.files or not is_plain(values):  # or else it is a blank canvas
            images[source] = values
    if not images:
        return None
    result = after.values()
    found = _as_blend(inputs, images, after, result) or _as_pieces(inputs, images, after, result)
    if found is None:
        return None
    layers, is_real = found
    first = inputs[layers[0].source]
    is_bgr = first.is_bgr if first.channels == after.channels else None
    sample = replace(after, normalizations=first.normalizations, is_bgr=is_bgr)
    source_map = SourceMap(after.size, tuple(layers), len(inputs))
    return Explanation(with_padding(sample, is_real), source_map)


def _equal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return (H, W), True where all channels are equal."""
    is_equal = one[0] == other[0]
    for channel in range(1, len(one)):  # which is quicker than all() across interleaved channels
        is_equal &= one[channel] == other[channel]
    return is_equal


def _as_blend(
    inputs: Sequence[Sample], images: dict[int, np.ndarray], after: Sample, result: np.ndarray
) -> tuple[list[Layer], np.ndarray | None] | None:
    """Fit a weighted sum. A smaller input lies in the top left corner, as in MixUp for boxes."""
    stride = max(1, min(after.size) // _BLEND_POINTS)
    new = result[:, ::stride, ::stride]
    tables = {}
    for source, values in images.items():
        if values.shape[1] <= after.size[0] and values.shape[2] <= after.size[1]:
            some = values[:, ::stride, ::stride]
            canvas = np.zeros((len(some), *new.shape[1:]))
            canvas[:, : some.shape[1], : some.shape[2]] = some
            tables[source] = tone.as_table(canvas)
    if not tables or (len(inputs) == 1 and inputs[0].size == after.size):
        return None
    weights = tone.channel_weights(after, np.vstack([*tables.values()]), tone.as_table(new))
    if weights is None:
        return None

    ends = np.cumsum([len(table) for table in tables.values()])
    totals = [float(np.abs(part.sum())) for part in np.split(weights, ends[:-1])]
    layers = []
    for source, total in zip(tables, totals, strict=True):
        if total > _MIN_WEIGHT * sum(totals):
            warp = Warp(inputs[source].size, after.size, np.eye(3))
            layers.append(Layer((warp,), source, total / sum(totals)))
    # A small paste may lie between the points that were compared.
    if not layers or (len(layers) == 1 and len(images) > 1):
        return None

    is_real = np.zeros(after.size, bool)
    for layer in layers:
        was_real = inputs[layer.source].is_real()
        if was_real is None:
            return layers, None
        is_real[: was_real.shape[0], : was_real.shape[1]] |= was_real
    return layers, is_real


class _Piece(NamedTuple):
    """An input at a place in the result. `top` and `left` are of its corner, and may be outside."""

    source: int
    top: int
    left: int

    def windows(self, image: np.ndarray, result: np.ndarray) -> tuple[Window, Window]:
        """Return where the two overlap, in the input and in the result."""
        return overlap(image.shape[1:], result.shape[1:], self.top, self.left)

    def agreement(self, image: np.ndarray, result: np.ndarray, stride: int = 1) -> np.ndarray:
        own, window = self.windows(image, result)
        every = np.s_[:, ::stride, ::stride]
        return _equal(image[:, own[0], own[1]][every], result[:, window[0], window[1]][every])


class _Puzzle:
    """Gives each pixel of a result to the piece of an input that has its values.

    Attributes:
        pieces: Those that were found.
        owners: (H, W), each pixel's index among them.
    """

    def __init__(self, images: dict[int, np.ndarray], result: np.ndarray) -> None:
        self._images = {source: x for source, x in images.items() if len(x) == len(result)}
        self._result = result
        self._random = np.random.default_rng(0)
        self.pieces: list[_Piece] = []
        self.owners = np.full(result.shape[1:], _NOWHERE, np.int8)

    def solve(self) -> bool:
        """Return whether pieces cover all of the result but a background of one colour."""
        if not self._images or min(self.owners.shape) < _PATCH:
            return False
        for source, image in self._images.items():
            if image.shape == self._result.shape:
                self._lay(_Piece(source, 0, 0))
        misses = 0
        unexplained = self._unexplained()
        while len(unexplained):
            if misses == _MAX_MISSES or len(self.pieces) == _MAX_PIECES:
                return False
            piece = self._piece_among(unexplained)
            if piece and self._lay(piece):
                misses = 0
                unexplained = self._unexplained()
            else:
                misses += 1
        return bool(self.pieces)

    def _unexplained(self) -> np.ndarray:
        """Return the flat indices of pixels that have no owner, and are not the background."""
        is_free = self.owners == _NOWHERE
        free = np.flatnonzero(is_free)
        if not len(free):
            return free
        rows, columns = np.divmod(free[:: len(free) // 200 + 1], is_free.shape[1])
        colours, counts = np.unique(self._result[:, rows, columns], axis=1, return_counts=True)
        background = colours[:, counts.argmax(), None, None]
        return np.flatnonzero(is_free & ~_equal(self._result, background))

    def _piece_among(self, pixels: np.ndarray) -> _Piece | None:
        height, width = self._result.shape[1:]
        rows, columns = np.divmod(self._random.choice(pixels, _PATCHES), width)
        tops = (rows - _PATCH // 2).clip(0, height - _PATCH).tolist()
        lefts = (columns - _PATCH // 2).clip(0, width - _PATCH).tolist()

        def promise(corner: tuple[int, int]) -> tuple[int, int]:
            window = np.s_[corner[0] : corner[0] + _PATCH, corner[1] : corner[1] + _PATCH]
            free = np.count_nonzero(self.owners[window] == _NOWHERE)
            return int(free), len(np.unique(self._result[0][window]))

        top, left = max(zip(tops, lefts, strict=True), key=promise)

        def score(piece: _Piece) -> int:
            agreement = piece.agreement(self._images[piece.source], self._result, stride=3)
            return int(np.count_nonzero(agreement))

        return max(self._pieces_with_patch(top, left), key=score, default=None)

    def _pieces_with_patch(self, top: int, left: int) -> Iterator[_Piece]:
        patch = self._result[:, top : top + _PATCH, left : left + _PATCH]
        for source, image in self._images.items():
            rows, columns = likely_corners(patch, image)
            for row, column in zip(rows[:_MAX_PLACES], columns[:_MAX_PLACES], strict=True):
                if np.array_equal(image[:, row : row + _PATCH, column : column + _PATCH], patch):
                    yield _Piece(source, top - int(row), left - int(column))

    def _lay(self, piece: _Piece) -> bool:
        """Give a piece its pixels, and return whether it explains any that had no owner."""
        image = self._images[piece.source]
        is_equal = piece.agreement(image, self._result)
        owners = self.owners[piece.windows(image, self._result)[1]]
        # Single pixels are equal by chance, but hardly squares of four.
        is_square = is_equal[1:, 1:] & is_equal[1:, :-1] & is_equal[:-1, 1:] & is_equal[:-1, :-1]
        if not (is_square & (owners[1:, 1:] == _NOWHERE)).any():
            return False
        rows = np.flatnonzero(is_square.any(1))
        columns = np.flatnonzero(is_square.any(0))
        bounds = np.s_[rows[0] : rows[-1] + 2, columns[0] : columns[-1] + 2]
        if is_equal[bounds].all():  # a whole rectangle was pasted over what lay there
            owners[bounds] = len(self.pieces)
        else:
            owners[is_equal & (owners == _NOWHERE)] = len(self.pieces)
        self.pieces.append(piece)
        return True


def _as_pieces(
    inputs: Sequence[Sample], images: dict[int, np.ndarray], after: Sample, result: np.ndarray
) -> tuple[list[Layer], np.ndarray | None] | None:
    puzzle = _Puzzle(images, result)
    if not puzzle.solve():
        return None
    layers = []
    is_real = np.zeros(after.size, bool)
    # A photo of one colour cannot be told from the background.
    is_known = not any(map(is_plain, images.values()))
    for index, piece in sorted(enumerate(puzzle.pieces), key=lambda pair: pair[1].source):
        is_own = puzzle.owners == index
        if not is_own.any():
            continue
        before = inputs[piece.source]
        warp = Warp(before.size, after.size, shift(piece.left, piece.top), shown=coarse(is_own))
        layers.append(Layer((warp,), piece.source))
        was_real = before.is_real()
        if was_real is None:
            is_known = False
        else:
            own, window = piece.windows(images[piece.source], result)
            is_real[window] |= was_real[own] & is_own[window]
    return layers, is_real if is_known else None
