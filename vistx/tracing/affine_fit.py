"""From where each output pixel came, find the one affine map of a step, and what it copied in."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

_POINTS = 4000
_GUESSES = 64
_LEAST_SIDE = 12
"""Below this, a nearest-neighbour resize cannot be told from edge padding."""


class Rim(NamedTuple):
    """A side of the input that has copies beyond it."""

    axis: int
    end: int  # 0 or -1
    depth: int
    is_shown: np.ndarray  # the output pixels that should show the input's outermost `depth` lines


class AffineFit(NamedTuple):
    is_copied: np.ndarray
    """Outside the image, yet made of its pixels: padding by reflection, edge or border colour."""
    rims: list[Rim]
    zoom: tuple[float, float] | None
    """Of the height and the width; None if the image is also turned."""
    is_identity: bool


class _Points(NamedTuple):
    """Output pixels, and the input's (row, column) that each shows."""

    places: np.ndarray  # (row, column, 1)
    found: np.ndarray


def fit_affine(
    sources: np.ndarray, is_whole: np.ndarray, is_reached: np.ndarray, size: tuple[int, int]
) -> AffineFit | None:
    """`sources` is (2, H, W), from 0 to 1 across an input of `size`, and valid where `is_whole`.

    `is_reached` also has the pixels that blend the image with padding.
    """
    lengths = np.array(size)

    def points(rows: np.ndarray, columns: np.ndarray) -> _Points:
        places = np.column_stack([rows, columns, np.ones_like(rows)])
        return _Points(places, sources[:, rows, columns].T * (lengths - 1))

    stride = math.isqrt(np.count_nonzero(is_whole) // _POINTS) + 1
    grid = points(*(stride * each for each in is_whole[::stride, ::stride].nonzero()))
    # Not from the input's rim, which edge padding repeats.
    is_inner = (_beyond(grid.found, lengths) < -1 - lengths / 250).all(1)
    matrix = _most_agreed(grid.places[is_inner], grid.found[is_inner], 0.6 + lengths / 128)
    if matrix is None:
        return None

    # Nearest-neighbour steps bias a fit, so a plain resize comes first where it fits as well.
    scale = lengths / is_whole.shape
    resize = np.vstack([np.diag(scale), (scale - 1) / 2])
    if is_whole.all() and (np.abs(grid.places @ resize - grid.found) <= 0.52 + lengths / 255).all():
        matrix = resize

    linear, edges = matrix[:2], [points(*edge) for edge in _edges(is_whole)]
    reach = np.abs(linear).sum(0)
    zoom = (1 / abs(linear[0, 0]), 1 / abs(linear[1, 1])) if _is_level(linear, 0.01) else None

    def furthest(outline: Iterable[_Points]) -> float:
        """Beyond the input, in output pixels."""
        return max((_beyond(x.places @ matrix, lengths) / reach).max() for x in outline)

    # A warp may round a pixel in from just outside; no padding is that thin everywhere.
    has_copies = (overhang := furthest(edges)) > 0.3
    blended = furthest(points(*edge) for edge in _edges(is_reached)) - max(overhang, 0)
    # The first is no kernel's doing, and the second may be a slight perspective.
    if blended > 3 / min(1, *reach) or (has_copies and overhang < 3 and not _is_level(linear)):
        return None
    is_identity = is_whole.shape == size and all(
        (np.abs(x.places @ matrix - x.places[:, :2]) < 0.5 + 0.02 * lengths).all() for x in edges
    )

    def errors(some: _Points) -> np.ndarray:
        """Of those that lie inside the input."""
        expected = some.places @ matrix
        return (some.found - expected)[(_beyond(expected, lengths) <= 0).all(1)]

    bend = 0.06 * lengths * is_identity  # a blur bends a ramp at its ends
    if any((np.abs(errors(x)) > 1 + reach + lengths / 100 + bend).any() for x in [grid, *edges]):
        return None
    # Along an edge the noise of 8 bits cancels, which shows thin padding around a crop.
    drifts = (np.abs(each.mean(0)) for each in map(errors, edges) if len(each))
    if any((drift > 0.65 * np.maximum(reach, 1) + lengths / 400 + bend).any() for drift in drifts):
        return None
    if not has_copies:
        return AffineFit(np.zeros_like(is_whole), [], zoom, is_identity)
    # A coarser copy of the image looks like a small shift with its edge carried on.
    if is_identity or min(size) < _LEAST_SIDE:
        return None
    copies = _copies(points(*is_whole.nonzero()), matrix, is_whole, lengths)
    return copies and AffineFit(*copies, zoom, is_identity=False)


def _beyond(places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """How far each lies beyond the input's edge, in input pixels; inside is negative."""
    return np.abs(places - (lengths - 1) / 2) - lengths / 2


def _is_level(linear: np.ndarray, within: float = 0.002) -> bool:
    return np.abs(linear[[0, 1], [1, 0]]).max() < within * np.abs(linear.diagonal()).min()


def _edges(region: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The (rows, columns) of its leftmost, rightmost, top and bottom pixels."""
    for axis, lines in enumerate((region, region.T)):
        along = np.flatnonzero(lines.any(1))
        for across in (lines.argmax(1), lines.shape[1] - 1 - lines[:, ::-1].argmax(1)):
            yield (across[along], along) if axis else (along, across[along])


def _copies(
    every: _Points, matrix: np.ndarray, is_whole: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, list[Rim]] | None:
    expected, linear = every.places @ matrix, matrix[:2]
    beyond = _beyond(expected, lengths)
    is_outside = beyond.max(1) > 0
    shown_at = (every.found[is_outside] - matrix[2]) @ np.linalg.inv(linear)
    is_shown = ((shown_at > -2) & (shown_at < np.add(is_whole.shape, 1))).all(1)
    # Else the image is rolled, or one cannot tell it from its reflections.
    if is_shown.mean() < 0.5 or (beyond > lengths).any() or (linear.diagonal() <= 0).any():
        return None

    def picture(chosen: np.ndarray) -> np.ndarray:
        pixels = np.zeros_like(is_whole)
        pixels[is_whole] = chosen
        return pixels

    rims = []
    for axis, end in product((0, 1), (0, -1)):
        at_end = (expected[:, axis] > lengths[axis] / 2) == bool(end)
        depth = math.ceil(np.abs(linear[:, axis]).sum() - 0.01)
        if (at_end & (beyond[:, axis] > 0)).any():
            is_rim = at_end & ~is_outside & (beyond[:, axis] > -0.75 * depth)
            rims.append(Rim(axis, end, depth, picture(is_rim)))
    return picture(is_outside), rims


def _most_agreed(places: np.ndarray, found: np.ndarray, tolerance: np.ndarray) -> np.ndarray | None:
    """By random samples, since padding made of real pixels would mislead a plain least squares."""

    def agreeing(matrix: np.ndarray) -> np.ndarray:
        return (np.abs(places @ matrix - found) <= tolerance).all(1)

    def fitted(among: np.ndarray | slice) -> np.ndarray:
        return np.linalg.lstsq(places[among], found[among], rcond=None)[0]

    if len(places) < 3 or np.linalg.matrix_rank(places) < 3:
        return None
    guesses = [fitted(slice(None))]
    if not agreeing(guesses[0]).all():
        triples = np.random.default_rng(0).integers(len(places), size=(_GUESSES, 3))
        guesses += map(fitted, triples)
    if not (guesses := [each for each in guesses if abs(np.linalg.det(each[:2])) > 1e-4]):
        return None
    matrix = max(guesses, key=lambda each: agreeing(each).sum())
    for _ in range(3):
        matrix = fitted(agreeing(matrix))
    return matrix
