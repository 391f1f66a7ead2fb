"""Recognise binary masks that hold no classes: masks of padding, of patches and of holes.

They look like label masks, but the rules for labels would only raise false alarms about them.
"""

import numpy as np
from torchvision import tv_tensors

from vistx.analysis.roles.item_picture import ItemPicture
from vistx.analysis.roles.label_masks import is_binary
from vistx.data.outputs import names

# A vision transformer's patch has a side of at least this many pixels.
_MIN_PATCH_SIDE = 4
# Holes cover at least this share of the image. Fewer pixels may be black by chance.
_MIN_HOLE_SHARE = 0.005


def is_padding_mask(picture: ItemPicture, main: ItemPicture) -> bool:
    """Return whether a mask marks a rectangle at the top left, outside which the image is blank."""
    if picture.files - main.files or picture.sample.size != main.sample.size:
        return False
    if picture.sample.channels > 1 or not is_binary(picture.pixels):
        return False
    plane = picture.pixels[0]
    is_real = plane == plane[0, 0]
    if is_real.all():
        return plane.dtype == bool and bool(plane[0, 0])
    rectangle = np.outer(is_real[:, 0], is_real[0])
    if not np.array_equal(is_real, rectangle):
        return False
    outside = main.pixels[:, ~is_real]
    inside = main.pixels[:, is_real]
    return bool((outside == outside[:, :1]).all() and (inside != inside[:, :1]).any())


def is_patch_mask(picture: ItemPicture, main: ItemPicture) -> bool:
    """Return whether a mask has one value for each patch of the image, as in masked modelling."""
    if picture.files or isinstance(picture.value, tv_tensors.Mask):
        return False
    if picture.key not in ("", "mask") and "patch" not in picture.key:
        return False
    height, width = picture.sample.size
    patch_side = main.sample.size[0] // height
    if patch_side < _MIN_PATCH_SIDE:
        return False
    if main.sample.size != (patch_side * height, patch_side * width):
        return False
    was_shrunk = picture.original is not None and picture.original.size[0] > height
    return not was_shrunk and picture.sample.channels == 1 and is_binary(picture.pixels)


def is_hole_mask(picture: ItemPicture, main: ItemPicture) -> bool:
    """Return whether a mask from an unrelated file was multiplied into the image, to inpaint it."""
    if picture.sample.size != main.sample.size or not (picture.files and main.files):
        return False
    if set(map(names.file_key, picture.files)) & set(map(names.file_key, main.files)):
        return False
    is_black = np.asarray(~main.pixels.any(axis=0))
    for hole_value in (0, 1):
        is_hole = (picture.pixels == hole_value).all(axis=0)
        if is_hole.mean() >= _MIN_HOLE_SHARE and is_black[is_hole].all():
            assert main.original
            # The black pixels are only holes if most of them were not in the file.
            was_black = ~main.original.values().any(axis=0)
            return bool(was_black.mean() < is_hole.mean() / 2)
    return False
