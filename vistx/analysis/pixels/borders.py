"""Tell the image in a custom step's result from padding that is made of the image's own pixels.

A reflected border, a repeated edge and a fill in the border's colour all depend on the input. They
are padding all the same. They are found by fitting a warp to the rest of the result: a pixel that
this warp takes from outside the input is padding.
"""

from typing import NamedTuple

import numpy as np

from vistx.analysis.pixels import fitting
from vistx.analysis.pixels.coordinates import ProbeResponse
from vistx.analysis.pixels.fitting import Correspondences
from vistx.records.warp import Warp, are_inside, pixel_centres, transform_points
from vistx.transforms._sizes import Size

# In a smaller image, a resize by the nearest pixel cannot be told from a repeated edge.
_MIN_SIDE = 12
# A warp may round a pixel in from just outside, but no padding is thinner than this many pixels.
_MIN_PADDING = 0.3
# Within this share of a side from the edges, a blur may seem to move pixels.
_BLUR_REACH = 0.06
# No matrix checks the places of a bent warp, so ramps and waves must agree at this share of them.
_MIN_SURE_SHARE = 0.98
# A pixel is stalled if it advances through the input by less than this share of the usual step.
_STALLED_PROGRESS = 0.1
# An edge with a larger share of stalled pixels is a copied border. A strong elastic warp folds
# fewer by itself.
_MAX_STALLED_SHARE = 0.12
# A border is a copy if this share of its pixels also appear in the result itself, or within so
# many pixels of it.
_MIN_COPIED_SHARE = 0.5
_COPY_SLACK = 2


class Geometry(NamedTuple):
    """A geometry says where a step has put its input.

    Attributes:
        warp: The transformation from the input to the result.
        is_image: (H, W), False at padding. None if a copied border cannot be told from the image.
    """

    warp: Warp
    is_image: np.ndarray | None


def find_geometry(response: ProbeResponse) -> Geometry | None:
    """Return the warp that the probes went through and its padding, or None if no warp fits."""
    input_size = response.prober.before.size
    depends_on_input = response.depends_on_input
    measured = fitting.measure(response.locate, response.is_whole)
    # A repeated edge shows the input's outermost pixels, so they are no guide.
    inner = measured.where(_distance_outside(measured.places, input_size) < -1)
    if len(inner.points) < fitting.MIN_AFFINE_POINTS:
        return None
    if depends_on_input.shape == input_size and _stays_in_place(measured, input_size):
        identity = fitting.matrix_warp(np.eye(3), depends_on_input, input_size)
        return Geometry(identity, depends_on_input)

    exact = fitting.fit_exact_matrix(inner)
    candidates = fitting.ransac_matrices(inner) if exact is None else [exact]
    for candidate in candidates:
        inverse = fitting.snap_matrix(candidate, input_size, response.prober.after.size)
        is_inside = are_inside(transform_points(inverse, measured.points), input_size)
        if measured.where(is_inside).agrees_with(inverse).all():
            return _exclude_copied_border(response, measured, inverse)

    columns, rows = measured.points.astype(int).T
    if response.is_sure(rows, columns).mean() < _MIN_SURE_SHARE:
        return None
    warp = fitting.fit_bent_warp(
        response.locate, measured, response.is_whole, depends_on_input, input_size
    )
    if warp is None:
        return None
    if _stalls_at_an_edge(response, warp):
        return Geometry(warp, is_image=None)
    return Geometry(warp, depends_on_input)


def _distance_outside(places: np.ndarray, size: Size) -> np.ndarray:
    """Return how far each place lies outside an image. The distance is negative inside."""
    across = np.abs(places[..., 0] - size[1] / 2) - size[1] / 2
    down = np.abs(places[..., 1] - size[0] / 2) - size[0] / 2
    return np.maximum(across, down)


def _stays_in_place(measured: Correspondences, size: Size) -> bool:
    """Return whether no pixel moves, but for what a blur does near the edges."""
    if min(size) < _MIN_SIDE:
        return False
    margin = 1 + _BLUR_REACH * max(size)
    errors = measured.errors(np.eye(3))
    is_central = _distance_outside(measured.points, size) < -margin
    if not is_central.any():
        return False
    return bool(errors[is_central].max() < _MIN_PADDING and errors.max() < margin)


def _exclude_copied_border(
    response: ProbeResponse, measured: Correspondences, inverse: np.ndarray
) -> Geometry | None:
    """Mark all that the matrix takes from outside the input as padding. Return None if unsure."""
    input_size = response.prober.before.size
    size = response.prober.after.size
    overhangs = _distance_outside(transform_points(inverse, measured.points), input_size)
    pixel = np.abs(inverse[:2, :2]).sum(1).min()
    if overhangs.max() <= _MIN_PADDING * pixel:
        warp = fitting.matrix_warp(inverse, response.depends_on_input, input_size)
        return Geometry(warp, response.depends_on_input)

    # If the matrix flips, the image itself cannot be told from its reflections.
    is_upright = inverse[0, 0] > 0 and inverse[1, 1] > 0 and overhangs.max() <= max(input_size)
    # A roll brings in pixels that are nowhere else, and those are real.
    originals = transform_points(np.linalg.inv(inverse), measured.places[overhangs > 0])
    is_copy = _distance_outside(originals, size) < _COPY_SLACK
    are_copies = is_copy.mean() >= _MIN_COPIED_SHARE
    if min(input_size) < _MIN_SIDE or not (is_upright and are_copies):
        return None
    is_outside = ~are_inside(transform_points(inverse, pixel_centres(size)), input_size)
    is_image = response.depends_on_input & ~(is_outside & response.is_whole)
    return Geometry(fitting.matrix_warp(inverse, is_image, input_size), is_image)


def _stalls_at_an_edge(response: ProbeResponse, warp: Warp) -> bool:
    """Return whether the places stand still or run backwards at an edge, as in a copied border."""
    inverse = np.linalg.inv(warp.matrix)[:2, :2]
    for outer, step in fitting.edges(response.is_whole):
        inner = (outer + step).clip(0, np.subtract(warp.size, 1))
        is_pair = response.is_whole[tuple(inner.T)]
        moved = response.locate(*inner[is_pair].T) - response.locate(*outer[is_pair].T)
        usual = inverse @ step[::-1]
        progress = moved @ usual / (usual @ usual)
        if np.count_nonzero(progress < _STALLED_PROGRESS) > _MAX_STALLED_SHARE * len(progress):
            return True
    return False
