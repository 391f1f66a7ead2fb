"""Find from the values how a result was put together: blended, pasted or concatenated.

A blend, as in MixUp, is found by least squares. If the inputs [0, 100, 200] and [40, 40, 0] give
[10, 85, 150], their weights are 0.75 and 0.25.

A paste or a concatenation, as in CutMix or a mosaic, is solved like a jigsaw puzzle. A small patch
of the result is searched for in each input. If the patch at row 50 and column 70 is found at row 10
and column 20 of an input, that input's corner lies at row 40 and column 50, and every pixel that
agrees with the input in that position belongs to it. This is repeated until only a background of
one colour is left, which is the padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import colors
from vistx.analysis.pixels.explanation import Explanation, are_stills, with_padding
from vistx.analysis.pixels.fitting import shown_nodes
from vistx.analysis.pixels.searching import Window, likely_corners, overlap
from vistx.records.layout import is_one_color
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap
from vistx.records.warp import Warp, shift

# A blend is fitted to about this many pixels along the shorter side, for speed.
_BLEND_POINTS = 40
# A smaller share of a blend does not show in 8 bits.
_MIN_WEIGHT = 0.002
# A piece is searched for by a square patch of this side.
_PATCH_SIDE = 6
# This many patches are drawn at random, and the one with the most detail is searched for.
_PATCH_CANDIDATES = 24
# A patch is tried at this many positions in each input, at most.
_MAX_POSITIONS = 16
# A patch may lie across two pieces, so the search only gives up after this many misses in a row.
_MAX_MISSES = 6
# The search also gives up at this many pieces, which bounds its time.
_MAX_PIECES = 32
# The background is the commonest colour among at most this many pixels without an owner.
_BACKGROUND_SAMPLES = 200
_NO_OWNER = -1


class _Composite(NamedTuple):
    """The layers of a result, and its (H, W) padding mask, which is None if it is unknown."""

    layers: list[Layer]
    is_real: np.ndarray | None


def match_composite(inputs: Sequence[Sample], after: Sample) -> Explanation | None:
    """Explain a result as a blend of its inputs, or as pieces of them on a plain canvas."""
    if not are_stills(*inputs, after):
        return None
    images = {}
    for source, sample in enumerate(inputs):
        values = sample.values()
        if sample.files or not is_one_color(values):  # or else it is a blank canvas
            images[source] = values
    if not images:
        return None
    result = after.values()
    composite = _match_blend(inputs, images, after, result)
    if composite is None:
        composite = _match_pieces(inputs, images, after, result)
    if composite is None:
        return None
    layers, is_real = composite
    first = inputs[layers[0].source]
    is_bgr = first.is_bgr if first.channels == after.channels else None
    sample = replace(after, normalizations=first.normalizations, is_bgr=is_bgr)
    source_map = SourceMap(after.size, tuple(layers), len(inputs))
    return Explanation(with_padding(sample, is_real), source_map)


def _equal_pixels(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return (H, W), True where all channels are equal."""
    is_equal = one[0] == other[0]
    for channel in range(1, len(one)):  # which is quicker than all() across interleaved channels
        is_equal &= one[channel] == other[channel]
    return is_equal


def _match_blend(
    inputs: Sequence[Sample], images: dict[int, np.ndarray], after: Sample, result: np.ndarray
) -> _Composite | None:
    """Fit the result as a weighted sum of the inputs.

    A smaller input is taken to lie in the top left corner, as in MixUp for boxes.

    Args:
        inputs: All inputs of the step.
        images: The (C, H, W) values of the inputs that are not blank, by their index in `inputs`.
        after: The result.
        result: The (C, H, W) values of the result.
    """
    stride = max(1, min(after.size) // _BLEND_POINTS)
    new = result[:, ::stride, ::stride]
    tables = {}
    for source, values in images.items():
        if values.shape[1] <= after.size[0] and values.shape[2] <= after.size[1]:
            sampled = values[:, ::stride, ::stride]
            canvas = np.zeros((len(sampled), *new.shape[1:]))
            canvas[:, : sampled.shape[1], : sampled.shape[2]] = sampled
            tables[source] = colors.as_table(canvas)
    if not tables or (len(inputs) == 1 and inputs[0].size == after.size):
        return None
    weights = colors.channel_weights(after, np.vstack(list(tables.values())), colors.as_table(new))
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
            return _Composite(layers, is_real=None)
        is_real[: was_real.shape[0], : was_real.shape[1]] |= was_real
    return _Composite(layers, is_real)


class _Piece(NamedTuple):
    """A piece is an input at a position in the result.

    Attributes:
        source: The index of the input.
        top: The row of the input's top left corner, which may lie outside the result.
        left: The column of that corner.
    """

    source: int
    top: int
    left: int

    def windows(self, image: np.ndarray, result: np.ndarray) -> tuple[Window, Window]:
        """Return the overlap of the input and the result, as a window of each."""
        return overlap(image.shape[1:], result.shape[1:], self.top, self.left)

    def agreement(self, image: np.ndarray, result: np.ndarray, stride: int = 1) -> np.ndarray:
        """Return a mask of the overlap that is True where the input equals the result."""
        own, window = self.windows(image, result)
        every = np.s_[:, ::stride, ::stride]
        return _equal_pixels(
            image[:, own[0], own[1]][every], result[:, window[0], window[1]][every]
        )


class _Puzzle:
    """A puzzle assigns each pixel of a result to the piece that has its values.

    Attributes:
        pieces: The pieces that have been found.
        owners: (H, W), each pixel's index in `pieces`, or `_NO_OWNER`.
    """

    def __init__(self, images: dict[int, np.ndarray], result: np.ndarray) -> None:
        channels = len(result)
        self._images = {source: image for source, image in images.items() if len(image) == channels}
        self._result = result
        self._random = np.random.default_rng(0)
        self.pieces: list[_Piece] = []
        self.owners = np.full(result.shape[1:], _NO_OWNER, np.int8)

    def solve(self) -> bool:
        """Search for pieces, and return whether they cover all but a background of one colour."""
        if not self._images or min(self.owners.shape) < _PATCH_SIDE:
            return False
        for source, image in self._images.items():
            if image.shape == self._result.shape:
                self._place(_Piece(source, 0, 0))
        misses = 0
        unexplained = self._unexplained()
        while len(unexplained):
            if misses == _MAX_MISSES or len(self.pieces) == _MAX_PIECES:
                return False
            piece = self._find_piece(unexplained)
            if piece and self._place(piece):
                misses = 0
                unexplained = self._unexplained()
            else:
                misses += 1
        return bool(self.pieces)

    def _unexplained(self) -> np.ndarray:
        """Return the flat indices of pixels that have no owner, and are not the background."""
        is_free = self.owners == _NO_OWNER
        free = np.flatnonzero(is_free)
        if not len(free):
            return free
        stride = len(free) // _BACKGROUND_SAMPLES + 1
        rows, columns = np.divmod(free[::stride], is_free.shape[1])
        colours, counts = np.unique(self._result[:, rows, columns], axis=1, return_counts=True)
        background = colours[:, counts.argmax(), None, None]
        return np.flatnonzero(is_free & ~_equal_pixels(self._result, background))

    def _find_piece(self, pixels: np.ndarray) -> _Piece | None:
        """Return the piece that best explains a patch around one of these pixels, or None."""
        height, width = self._result.shape[1:]
        rows, columns = np.divmod(self._random.choice(pixels, _PATCH_CANDIDATES), width)
        tops = (rows - _PATCH_SIDE // 2).clip(0, height - _PATCH_SIDE).tolist()
        lefts = (columns - _PATCH_SIDE // 2).clip(0, width - _PATCH_SIDE).tolist()

        def usefulness(corner: tuple[int, int]) -> tuple[int, int]:
            """Rank a patch by its pixels without an owner, and then by its distinct values."""
            top, left = corner
            window = np.s_[top : top + _PATCH_SIDE, left : left + _PATCH_SIDE]
            free = np.count_nonzero(self.owners[window] == _NO_OWNER)
            return int(free), len(np.unique(self._result[0][window]))

        top, left = max(zip(tops, lefts, strict=True), key=usefulness)

        def score(piece: _Piece) -> int:
            agreement = piece.agreement(self._images[piece.source], self._result, stride=3)
            return int(np.count_nonzero(agreement))

        return max(self._pieces_with_patch(top, left), key=score, default=None)

    def _pieces_with_patch(self, top: int, left: int) -> Iterator[_Piece]:
        """Yield each piece that has exactly the result's values in the patch with this corner."""
        patch = self._result[:, top : top + _PATCH_SIDE, left : left + _PATCH_SIDE]
        for source, image in self._images.items():
            rows, columns = likely_corners(patch, image)
            for row, column in zip(rows[:_MAX_POSITIONS], columns[:_MAX_POSITIONS], strict=True):
                candidate = image[:, row : row + _PATCH_SIDE, column : column + _PATCH_SIDE]
                if np.array_equal(candidate, patch):
                    yield _Piece(source, top - int(row), left - int(column))

    def _place(self, piece: _Piece) -> bool:
        """Assign a piece its pixels, and return whether it explains any that had no owner."""
        image = self._images[piece.source]
        is_equal = piece.agreement(image, self._result)
        owners = self.owners[piece.windows(image, self._result)[1]]
        # Single pixels are equal by chance, but hardly squares of four.
        is_square = is_equal[1:, 1:] & is_equal[1:, :-1] & is_equal[:-1, 1:] & is_equal[:-1, :-1]
        if not (is_square & (owners[1:, 1:] == _NO_OWNER)).any():
            return False
        rows = np.flatnonzero(is_square.any(1))
        columns = np.flatnonzero(is_square.any(0))
        bounds = np.s_[rows[0] : rows[-1] + 2, columns[0] : columns[-1] + 2]
        if is_equal[bounds].all():  # a whole rectangle was pasted over what lay there
            owners[bounds] = len(self.pieces)
        else:
            owners[is_equal & (owners == _NO_OWNER)] = len(self.pieces)
        self.pieces.append(piece)
        return True


def _match_pieces(
    inputs: Sequence[Sample], images: dict[int, np.ndarray], after: Sample, result: np.ndarray
) -> _Composite | None:
    """Explain the result as pieces on a plain canvas. The arguments are as for `_match_blend`."""
    puzzle = _Puzzle(images, result)
    if not puzzle.solve():
        return None
    layers = []
    is_real = np.zeros(after.size, bool)
    # A photo of one colour cannot be told from the background.
    is_known = not any(map(is_one_color, images.values()))
    for index, piece in sorted(enumerate(puzzle.pieces), key=lambda pair: pair[1].source):
        is_own = puzzle.owners == index
        if not is_own.any():
            continue
        before = inputs[piece.source]
        warp = Warp(
            before.size, after.size, shift(piece.left, piece.top), shown=shown_nodes(is_own)
        )
        layers.append(Layer((warp,), piece.source))
        was_real = before.is_real()
        if was_real is None:
            is_known = False
        else:
            own, window = piece.windows(images[piece.source], result)
            is_real[window] |= was_real[own] & is_own[window]
    return _Composite(layers, is_real if is_known else None)
