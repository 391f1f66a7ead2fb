"""Convert a target to a NumPy array, and test whether it may be a label mask or keypoints.

A target is a value that the user's dataset returns beside its image, under a key such as "seg".
"""

from contextlib import suppress

import numpy as np
import PIL.Image
import torch

from vistx.data.outputs import names
from vistx.data.outputs.fields import MAX_TABLE_COLUMNS, NUMERIC_KINDS
from vistx.transforms._sizes import Size

MAX_MASK_CLASSES = 64
"""An array with more distinct values is a label mask only if its key or the user says so.

A grey photo usually has more values than this, and the label mask of one image has fewer.
"""

# albumentations adds an angle, a scale and labels to a keypoint's x and y.
_MAX_KEYPOINT_COLUMNS = 7
# These turn (red, green, blue) into the one number 0xRRGGBB.
_RGB_WEIGHTS = (0x10000, 0x100, 1)


def as_numbers(value: object) -> np.ndarray | None:
    """Return a tensor, array, PIL image or list of numbers as an array, and others as None.

    The array may share its memory with the value.
    """
    with suppress(ValueError, TypeError, RuntimeError):  # the value is sparse, or ragged
        if isinstance(value, torch.Tensor):
            if value.dtype == torch.bfloat16:  # NumPy has no such type
                return value.float().numpy(force=True)
            return value.numpy(force=True)
        if isinstance(value, np.ndarray | PIL.Image.Image | list | tuple):
            array = np.asarray(value)
            if array.dtype.kind in NUMERIC_KINDS:
                return array
    return None


def are_whole_numbers(array: np.ndarray) -> bool:
    """Return whether all the values of an array are whole numbers, whatever its dtype."""
    if array.dtype.kind != "f":
        return True
    return bool((np.isfinite(array) & (array == array.round())).all())


def as_table(array: np.ndarray) -> np.ndarray:
    """Return one row (K,) as (1, K), a batch of one (1, N, K) as (N, K), and others unchanged."""
    if array.ndim == 1 and len(array) > 0:
        return array[None]
    if array.ndim == 3 and len(array) == 1:
        return array[0]
    return array


def are_keypoints(array: np.ndarray) -> bool:
    """Return whether an array is (K, 2) or (N, K, 2), or is that with a few more columns."""
    return array.ndim in (2, 3) and 2 <= array.shape[-1] <= _MAX_KEYPOINT_COLUMNS


def as_label_mask(
    name: str, array: np.ndarray, size: Size, *, is_declared: bool = False, may_differ: bool = False
) -> np.ndarray | None:
    """Return an array as a label mask, or None if it does not look like one.

    Args:
        name: The array's key.
        array: (H, W), (N, H, W) or (H, W, N).
        size: The (height, width) of its image.
        is_declared: Whether the user has said that it is a label mask. That overrules its key, but
            its shape and values must still be those of a mask.
        may_differ: Accept another size than the image's under any key. By default, that needs a
            key such as "mask".

    Returns:
        (H, W) of class ids, or (N, H, W) of 0 and 1 with one plane for each object or class. The
        colours of an RGB mask are numbered within that mask, so its ids hold for no other.
    """
    is_named_mask = is_declared or bool(names.MASKS.search(name))
    # Move the planes of (H, W, N) to the front.
    if array.ndim == 3 and array.shape[:2] == size and array.shape[1:] != size:
        array = array.transpose(2, 0, 1)
    if array.ndim not in (2, 3):
        return None

    mask_size = array.shape[-2:]
    if min(mask_size) < 2:
        return None
    if names.NOT_CLASS_IDS.search(name) and not is_declared:
        return None
    if mask_size != size:
        may_be_table = min(mask_size) <= MAX_TABLE_COLUMNS  # such as (N, 4) boxes
        if may_be_table or not (is_named_mask or may_differ):
            return None
    if not are_whole_numbers(array):
        return None

    # Under a plural such as "masks", one plane is one object. Otherwise it is a channel.
    if array.ndim == 3 and len(array) == 1 and not name.endswith("s"):
        array = array[0]
    if array.ndim == 2:
        return array if is_named_mask or _has_few_values(array) else None

    may_be_rgb = len(array) == 3
    is_binary = array.min(initial=0) >= 0 and array.max(initial=0) <= 1
    if is_binary and (is_named_mask or not may_be_rgb):
        return array
    if is_declared and may_be_rgb:
        return _ids_of_colors(array)
    return None


def _has_few_values(plane: np.ndarray) -> bool:
    # A quarter of the pixels is enough, and is quicker to sort.
    return len(np.unique(plane[::2, ::2])) <= MAX_MASK_CLASSES


def _ids_of_colors(planes: np.ndarray) -> np.ndarray:
    """Convert a (3, H, W) mask with one colour for each class to (H, W) ids. Black is always 0."""
    colors = np.tensordot(_RGB_WEIGHTS, planes.astype(np.int64), axes=1)
    sorted_colors = np.union1d(colors, [0])
    return np.searchsorted(sorted_colors, colors)
