"""Tell an unknown step's image from padding that is made of the image's own pixels.

A reflected border, a repeated edge and a fill in the border's colour all depend on the input. They
are padding all the same, and are known by lying where the warp has no image.
"""

from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import fitting
from vistx.analysis.pixels.coordinates import Response
from vistx.analysis.pixels.fitting import Measured
from vistx.records.warp import Warp, are_inside, pixel_centres, transformed
from vistx.transforms._sizes import Size

_MIN_SIDE = 12
"""Below this, a resize by the nearest pixel cannot be told from a repeated edge."""
_THINNEST = 0.3
"""In pixels. A warp may round a pixel in from just outside, but no padding is that thin."""
_BLUR_REACH = 0.06  # of a side: how far from the edges a blur may seem to move pixels
_MIN_SURE = 0.98
_STALLED = 0.1  # of the progress that the warp makes elsewhere
_MAX_STALLED = 0.12
"""Of the pixels along one edge. A strong elastic warp folds fewer by itself."""


class Geometry(NamedTuple):
    """Where a step has put its input.

    Attributes:
        warp: The move.
        is_image: (H, W), False at padding. None if copies of the image cannot be told from it.
    """

    warp: Warp
    is_image: np.ndarray | None


def find_geometry(response: Response) -> Geometry | None:
    """Return the warp that the probes have gone through, if they agree on one."""
    input_size = response.prober.before.size
    is_reached = response.is_reached
    measured = fitting.measure(response.locate, response.is_whole)
    # A repeated edge shows the input's outermost pixels, so they are no guide.
    inner = measured.where(_beyond(measured.places, input_size) < -1)
    if len(inner.points) < 3:
        return None
    if is_reached.shape == input_size and _stays_in_place(measured, input_size):
        return Geometry(fitting.warp_of(np.eye(3), is_reached, input_size), is_reached)

    exact = fitting.exact_matrix(inner)
    for back in fitting.most_agreed_matrices(inner) if exact is None else [exact]:
        back = fitting.snapped(back, input_size, response.prober.after.size)
        is_inside = are_inside(transformed(back, measured.points), input_size)
        if measured.where(is_inside).agrees_with(back).all():
            return _without_copies(response, measured, back)

    columns, rows = measured.points.astype(int).T
    if response.is_sure(rows, columns).mean() < _MIN_SURE:
        return None
    warp = fitting.bent_warp(response.locate, measured, response.is_whole, is_reached, input_size)
    if warp is None:
        return None
    return Geometry(warp, None if _stalls_at_an_edge(response, warp) else is_reached)


def _beyond(places: np.ndarray, size: Size) -> np.ndarray:
    """Return how far each place lies beyond an image's edge. Inside it is negative."""
    across = np.abs(places[..., 0] - size[1] / 2) - size[1] / 2
    down = np.abs(places[..., 1] - size[0] / 2) - size[0] / 2
    return np.maximum(across, down)


def _stays_in_place(measured: Measured, size: Size) -> bool:
    """Return whether no pixel moves, but for what a blur does near the edges."""
    if min(size) < _MIN_SIDE:
        return False
    margin = 1 + _BLUR_REACH * max(size)
    errors = measured.errors(np.eye(3))
    is_central = _beyond(measured.points, size) < -margin
    if not is_central.any():
        return False
    return bool(errors[is_central].max() < _THINNEST and errors.max() < margin)


def _without_copies(response: Response, measured: Measured, back: np.ndarray) -> Geometry | None:
    """Take all that lies outside the input for padding."""
    input_size = response.prober.before.size
    size = response.prober.after.size
    overhangs = _beyond(transformed(back, measured.points), input_size)
    pixel = np.abs(back[:2, :2]).sum(1).min()
    if overhangs.max() <= _THINNEST * pixel:
        warp = fitting.warp_of(back, response.is_reached, input_size)
        return Geometry(warp, response.is_reached)

    # Otherwise the image itself cannot be told from its reflections.
    is_upright = back[0, 0] > 0 and back[1, 1] > 0 and overhangs.max() <= max(input_size)
    # A roll brings in pixels that are nowhere else, and those are real.
    originals = transformed(np.linalg.inv(back), measured.places[overhangs > 0])
    are_copies = (_beyond(originals, size) < 2).mean() >= 0.5
    if min(input_size) < _MIN_SIDE or not (is_upright and are_copies):
        return None
    is_outside = ~are_inside(transformed(back, pixel_centres(size)), input_size)
    is_image = response.is_reached & ~(is_outside & response.is_whole)
    return Geometry(fitting.warp_of(back, is_image, input_size), is_image)


def _stalls_at_an_edge(response: Response, warp: Warp) -> bool:
    """Return whether the picture stands still or runs backwards there, as copied borders do."""
    back = np.linalg.inv(warp.matrix)[:2, :2]
    for outer, step in fitting.edges(response.is_whole):
        inner = (outer + step).clip(0, np.subtract(warp.size, 1))
        is_pair = response.is_whole[tuple(inner.T)]
        moved = response.locate(*inner[is_pair].T) - response.locate(*outer[is_pair].T)
        usual = back @ step[::-1]
        progress = moved @ usual / (usual @ usual)
        if np.count_nonzero(progress < _STALLED) > _MAX_STALLED * len(progress):
            return True
    return False
