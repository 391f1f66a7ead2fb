"""Tell from the pixels whether a second image has gone into a result.

Each test compares three images: the `result`, the `base` that is known to be in it, and the `added`
image that may be in it too. There is a test for each usual way to combine two images:

    stacked   np.dstack([base, added])
    patched   base[y0:y1, x0:x1] = added[y0:y1, x0:x1]          CutMix
    blended   0.7 * base + 0.3 * added                          MixUp
    matted    alpha * base + (1 - alpha) * added                with an alpha for each pixel
    pasted    base[:h, :w] = added                              a mosaic

Arrays have the shape (planes, H, W), unless a docstring says otherwise.
"""

import numpy as np

from vistx.analysis.pixels.searching import find_within
from vistx.analysis.roles.label_masks import is_label_mask
from vistx.data.outputs.arrays import as_numbers
from vistx.records.sample import Sample

# Blends and mattes are tested on a grid of about this many pixels a side. More would be slower.
_GRID_SIDE = 24

# An image is part of a blend if it explains all but this share of what the base leaves unexplained.
_MAX_UNEXPLAINED_SHARE = 0.1
# If the base leaves less than this share of a plane's variance unexplained, that is rounding.
_ROUNDING_VARIANCE_SHARE = 1e-4

# A patch is from the added image if at least this share of the changed pixels is.
_MIN_PATCH_SHARE = 0.9

# Casting a matte's result to integers may move a value by this share of the image's range.
_ROUNDING_RANGE_SHARE = 0.005
# A few changed pixels may lie between the two images by chance. This is one row of the grid.
_MIN_MATTED_PIXELS = _GRID_SIDE
# In fewer planes than RGB has, a value too easily lies between two others.
_MIN_MATTED_PLANES = 3

# This many pixels in a row do not agree by chance.
_STRIP_LENGTH = 12
# Strips are taken at these (y, x) shares of a tile. Pasted in part, it shows a corner or a middle.
_STRIP_POSITIONS = ((0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1), (0.25, 0.25), (0.75, 0.75))


def has_gone_into(result: Sample, added: Sample, base: Sample) -> bool:
    """Return whether `result` holds pixels of `added` that `base` does not account for."""
    result_planes = _all_planes(result)
    added_planes = _all_planes(added)
    base_planes = _all_planes(base)
    planes = (result_planes, added_planes, base_planes)
    if len(added_planes) != len(base_planes) and len(result_planes) <= len(base_planes):
        return False  # such as a label mask that was used to cut the image out

    if added.size == result.size == base.size:
        return _is_stacked_or_patched(*planes) or _is_blended(*planes) or _is_matted(*planes)

    if _is_pasted(result_planes[0], added_planes[0], base_planes[0]):
        return True
    if _accounts_for_change(*planes):
        return True
    # If the two images share flat areas, no strip tells them apart. Look for the whole image.
    if result_planes.shape == base_planes.shape or len(added_planes) != len(result_planes):
        return False
    return find_within(added_planes, result_planes) is not None


def are_merged_masks(result: Sample, added: Sample, base: Sample) -> bool:
    """Return whether a label mask has regions that neither of two other masks accounts for alone.

    Code often gives a mask new ids as it merges it in, so its values are not found in the result.
    """
    masks = (result, added, base)
    if result.size not in (added.size, base.size):
        return False
    if any(mask.channels > 1 for mask in masks):
        return False
    if not all(is_label_mask("mask", mask) for mask in masks):
        return False
    return not (is_renumbered(result, added) or is_renumbered(result, base))


def is_renumbered(new: Sample, old: Sample) -> bool:
    """Return whether all pixels of each class in the `old` label mask have one id in the `new`."""
    if new.size != old.size:
        return False
    _, first_pixels, old_classes = np.unique(
        old.values().ravel(), return_index=True, return_inverse=True
    )
    new_ids = new.values().ravel()
    new_id_of_class = new_ids[first_pixels]
    return np.array_equal(new_id_of_class[old_classes], new_ids)


def _all_planes(sample: Sample) -> np.ndarray:
    """Return each channel of each frame, as (planes, H, W)."""
    if len(sample.axes) < 4:
        return sample.values()
    frames = as_numbers(sample.image)
    assert frames is not None
    spatial_axes = [sample.axes.index("H"), sample.axes.index("W")]
    return np.moveaxis(frames, spatial_axes, [-2, -1]).reshape(-1, *sample.size)


def _sample_grid(planes: np.ndarray) -> np.ndarray:
    """Return a view of evenly spaced pixels, about `_GRID_SIDE` along the shorter side."""
    stride = max(1, min(planes.shape[1:]) // _GRID_SIDE)
    return planes[:, ::stride, ::stride]


def _is_stacked_or_patched(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether the added image is in the result unchanged, as more planes or as a patch."""
    if len(result) > len(base):
        # One row rules most planes out, before whole planes are compared.
        middle = result.shape[1] // 2
        has_same_row = (result[:, middle] == added[0, middle]).all(axis=1)
        return any(np.array_equal(plane, added[0]) for plane in result[has_same_row])

    is_changed = result[0] != base[0]
    if not is_changed.any():
        return False
    is_from_added = result[0] == added[0]
    return bool(is_from_added[is_changed].mean() >= _MIN_PATCH_SHARE)


def _is_blended(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether some plane of the result is a weighted sum that includes the added image.

    The result is fitted by least squares twice: from the base alone, and from both images.
    """
    result_table = _as_centred_table(result)
    base_table = _as_centred_table(base)
    both_table = np.hstack([base_table, _as_centred_table(added)])
    left_by_base = _unexplained_variance(base_table, result_table)
    left_by_both = _unexplained_variance(both_table, result_table)

    needs_more = left_by_base > _ROUNDING_VARIANCE_SHARE * result_table.var(axis=0)
    is_explained = left_by_both < _MAX_UNEXPLAINED_SHARE * left_by_base
    return bool((needs_more & is_explained).any())


def _as_centred_table(planes: np.ndarray) -> np.ndarray:
    """Return the grid's pixels as a (pixels, planes) table whose columns have a mean of 0."""
    table = _sample_grid(planes).reshape(len(planes), -1).T.astype(float)
    table = np.nan_to_num(table, posinf=0, neginf=0)
    return table - table.mean(axis=0)


def _unexplained_variance(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Fit one table from another, and return the variance that is left in each output column."""
    weights = np.linalg.lstsq(inputs, outputs, rcond=None)[0]
    return (outputs - inputs @ weights).var(axis=0)


def _is_matted(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether each changed pixel lies between the base and the added image."""
    if not result.shape == added.shape == base.shape or len(result) < _MIN_MATTED_PLANES:
        return False
    result = _sample_grid(result).astype(float)
    added = _sample_grid(added).astype(float)
    base = _sample_grid(base).astype(float)

    slack = _ROUNDING_RANGE_SHARE * np.ptp(base)
    is_changed = (np.abs(result - base) > slack).any(axis=0)
    lowest = np.minimum(base, added) - slack
    highest = np.maximum(base, added) + slack
    is_between = (result >= lowest) & (result <= highest)
    return is_changed.sum() >= _MIN_MATTED_PIXELS and bool(is_between[:, is_changed].all())


def _is_pasted(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether a strip of the added image is in the result, but not in the base.

    Each argument is one (H, W) plane. They are compared as bytes, which are quick to search.
    """
    result_bytes = result.tobytes()
    base_bytes = base.astype(result.dtype).tobytes()
    height, width = added.shape
    for y_share, x_share in _STRIP_POSITIONS:
        row = round(y_share * (height - 1))
        start = round(x_share * max(0, width - _STRIP_LENGTH))
        strip = added[row, start : start + _STRIP_LENGTH].astype(result.dtype).tobytes()
        if strip in result_bytes and strip not in base_bytes:
            return True
    return False


def _accounts_for_change(result: np.ndarray, added: np.ndarray, base: np.ndarray) -> bool:
    """Return whether the box around all that has changed on a canvas is part of the added image.

    This finds a tile of a label mask, whose strips are on the canvas already.
    """
    if result.shape != base.shape or len(added) != len(result):
        return False
    is_changed = (result != base).any(axis=0)
    rows = np.flatnonzero(is_changed.any(axis=1))
    columns = np.flatnonzero(is_changed.any(axis=0))
    if len(rows) == 0:
        return False
    changed_box = result[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return find_within(changed_box, added) is not None
