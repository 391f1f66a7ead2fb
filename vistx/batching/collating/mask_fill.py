"""Choose what label masks are padded with, so that padding is never foreground.

In a mask of class ids, 255 is the ignore index. In a binary mask it is the foreground, or a loss
reads it as a probability. The values of the whole batch tell the two apart, and where they leave it
open the padding is 0, which is no foreground in either.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from vistx.errors import VistxError
from vistx.records.schema import IGNORE

WHITE = 255
WHITE_16_BIT = 65_535
# JPEG noise moves black and white by about so many grey levels.
NOISE = 16
# A grey picture has more levels than this, and one image has fewer classes.
MAX_CLASSES_IN_IMAGE = 64


def fill_for(masks: Sequence[Tensor], name: str, *, may_be_picture: bool) -> int:
    """Return the ignore index for masks that show class ids, and 0 for all others.

    Args:
        masks: One field of a batch, each (..., H, W).
        name: The field's key or position, for the error.
        may_be_picture: Whether neither its type nor its key says that it is a label mask.
    """
    if masks[0].is_floating_point() or (is_binary(masks) and not _are_two_classes(masks)):
        return 0

    ids = [mask.long() for mask in masks]
    lowest = min(int(mask.min()) for mask in ids)
    highest = max(int(mask.max()) for mask in ids)
    if lowest < 0 or highest > IGNORE or masks[0].dtype == torch.int8:
        raise VistxError(
            f"{IGNORE} cannot be the ignore index of field {name}, got {masks[0].dtype} values "
            f"from {lowest} to {highest}; say what to pad it with, as in "
            "functools.partial(vistx.pad_collate, mask_fill=-1), with your loss's ignore_index, "
            "or with 0 if it holds no classes"
        )

    counts = torch.stack([mask.flatten().bincount(minlength=WHITE + 1) for mask in ids])
    if may_be_picture and counts.count_nonzero(dim=1).max() > MAX_CLASSES_IN_IMAGE:
        return 0
    histogram = counts.sum(dim=0)
    if _are_spread_to_white(histogram) or _have_soft_edges(ids, histogram):
        return 0
    return IGNORE


def is_binary(masks: Sequence[Tensor]) -> bool:
    """Return whether all values are 0 or one foreground value, which is 1 or white."""
    for foreground in (1, WHITE, WHITE_16_BIT):
        values = (mask.float() for mask in masks)
        if all(((mask == 0) | (mask == foreground)).all() for mask in values):
            return True
    return False


def has_only_small_ids(masks: Sequence[Tensor]) -> bool:
    """Return whether the values look like class ids, which would make a nearly black picture."""
    values = torch.cat([mask.flatten() for mask in masks]).long()
    is_id = (values < MAX_CLASSES_IN_IMAGE) | (values == IGNORE)
    return bool(is_id.all()) and not is_binary(masks)


def _are_two_classes(binary_masks: Sequence[Tensor]) -> bool:
    """Return whether they are 0 and 1 as int64, the type that only a loss of classes takes."""
    is_for_cross_entropy = binary_masks[0].dtype == torch.int64
    return is_for_cross_entropy and any((mask == 1).any() for mask in binary_masks)


def _are_spread_to_white(histogram: Tensor) -> bool:
    """Return whether the levels run evenly from black to white, as a trimap's 0, 128 and 255."""
    levels = histogram.nonzero().flatten().tolist()
    if levels[0] != 0 or levels[-1] != WHITE:
        return False
    gaps = [upper - lower for lower, upper in pairwise(levels)]
    return min(gaps) > NOISE and max(gaps) - min(gaps) <= 1


def _have_soft_edges(masks: Sequence[Tensor], histogram: Tensor) -> bool:
    """Return whether these are black and white masks that were resized or saved as JPEG.

    Their grey pixels lie in thin bands, whereas a class fills an area.
    """
    is_mostly_black_or_white = histogram[NOISE:-NOISE].sum() < histogram.sum() / 2
    has_light_grey = histogram[WHITE // 2 : WHITE].any()
    if not (is_mostly_black_or_white and has_light_grey):
        return False

    grey_pixels = 0
    flat_pixels = 0
    for mask in masks:
        inner = mask[..., :-1, :-1]
        is_grey = (inner > 0) & (inner < WHITE)
        is_flat = (inner == mask[..., 1:, :-1]) & (inner == mask[..., :-1, 1:])
        grey_pixels += int(is_grey.sum())
        flat_pixels += int((is_grey & is_flat).sum())
    return flat_pixels < grey_pixels / 2
