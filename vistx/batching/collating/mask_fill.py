"""Choose what label masks are padded with, so that padding is never foreground.

In a mask of class ids, 255 is the ignore index. In a binary mask it is the foreground, or a loss
reads it as a probability. The values of the whole batch distinguish the two. If they are
ambiguous, the padding is 0, which is foreground in neither.

    values in the batch      read as              padded with
    0, 3, 7                  class ids            255
    0, 1 as int64            two classes          255
    0, 1 as uint8            a binary mask        0
    0, 255                   a binary mask        0
    0, 128, 255              a trimap             0

So a batch of class masks that happens to look binary is padded with 0, unlike the other batches of
its dataset. Only the user's `mask_fill` rules that out.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from vistx.errors import VistxError
from vistx.records.schema import IGNORE

WHITE = 255
WHITE_16_BIT = 65_535
MID_GREY = WHITE // 2
# JPEG compression moves black and white by about this many grey levels.
JPEG_NOISE = 16
# A label mask has at most this many distinct values, and a grey picture has more.
MAX_CLASSES_IN_IMAGE = 64
# Seen as a picture, class ids below this are nearly black.
SMALL_ID_BOUND = 64
# Rounding makes the gaps between evenly spaced levels differ by this much, as in 0, 128 and 255.
MAX_GAP_DIFFERENCE = 1


def choose_mask_fill(masks: Sequence[Tensor], name: str, *, may_be_picture: bool) -> int:
    """Return the ignore index for masks that show class ids, and 0 for all others.

    Args:
        masks: The mask of each sample, each (..., H, W).
        name: Their key or position in a sample, for the error message.
        may_be_picture: Whether they may be grey images. A tv_tensors.Mask is not, nor is a field
            with a key such as "mask".

    Raises:
        VistxError: The values are not binary, and do not fit 0..255, as in a 16-bit picture.
    """
    if masks[0].is_floating_point():
        return 0
    if are_binary(masks) and not _are_two_classes(masks):
        return 0

    id_masks = [mask.long() for mask in masks]
    _check_ignore_index_fits(id_masks, masks[0].dtype, name)

    # (N, 256): the number of pixels that each mask has of each value. The check above has
    # made sure that none is over 255.
    histograms = torch.stack([mask.flatten().bincount(minlength=WHITE + 1) for mask in id_masks])
    if may_be_picture and histograms.count_nonzero(dim=1).max() > MAX_CLASSES_IN_IMAGE:
        return 0
    batch_histogram = histograms.sum(dim=0)
    if _has_evenly_spaced_levels(batch_histogram) or _have_soft_edges(id_masks, batch_histogram):
        return 0
    return IGNORE


def are_binary(masks: Sequence[Tensor]) -> bool:
    """Return whether all values are 0 or one foreground value, which is 1 or white."""
    for foreground in (1, WHITE, WHITE_16_BIT):
        if all(_has_only_zero_and(foreground, mask) for mask in masks):
            return True
    return False


def have_only_small_ids(masks: Sequence[Tensor]) -> bool:
    """Return whether planes that are stored like grey pictures look more like class ids.

    Binary planes do not count: as label masks they would be padded with 0, as pictures usually are.
    """
    values = torch.cat([mask.flatten() for mask in masks]).long()
    is_id = (values < SMALL_ID_BOUND) | (values == IGNORE)
    return bool(is_id.all()) and not are_binary(masks)


def _has_only_zero_and(foreground: int, mask: Tensor) -> bool:
    values = mask.float()  # every foreground value fits a float, but not every integer dtype
    return bool(((values == 0) | (values == foreground)).all())


def _are_two_classes(binary_masks: Sequence[Tensor]) -> bool:
    """Return whether the masks are int64, as `cross_entropy` takes classes, and contain a 1."""
    is_for_cross_entropy = binary_masks[0].dtype == torch.int64
    return is_for_cross_entropy and any((mask == 1).any() for mask in binary_masks)


def _check_ignore_index_fits(id_masks: Sequence[Tensor], dtype: torch.dtype, name: str) -> None:
    """Raise unless the class ids lie in 0..255, and their original `dtype` can hold 255."""
    lowest = min(int(mask.min()) for mask in id_masks)
    highest = max(int(mask.max()) for mask in id_masks)
    if lowest < 0 or highest > IGNORE or dtype == torch.int8:
        raise VistxError(
            f"{IGNORE} cannot be the ignore index of field {name}, got {dtype} values "
            f"from {lowest} to {highest}; say what to pad it with, as in "
            "functools.partial(vistx.pad_collate, mask_fill=-1), with your loss's ignore_index, "
            "or with 0 if it holds no classes"
        )


def _has_evenly_spaced_levels(histogram: Tensor) -> bool:
    """Return whether the levels run evenly from black to white, as a trimap's 0, 128 and 255 do.

    `histogram` has the (256,) number of pixels of each value.
    """
    levels = histogram.nonzero().flatten().tolist()
    if levels[0] != 0 or levels[-1] != WHITE:
        return False
    gaps = [upper - lower for lower, upper in pairwise(levels)]
    return min(gaps) > JPEG_NOISE and max(gaps) - min(gaps) <= MAX_GAP_DIFFERENCE


def _have_soft_edges(masks: Sequence[Tensor], histogram: Tensor) -> bool:
    """Return whether these look like black and white masks that were resized or saved as JPEG.

    Their grey pixels lie in thin bands, whereas a class fills an area. So most of their grey pixels
    differ from the pixel below or the pixel to the right. `histogram` has the (256,) number of
    pixels of each value in all masks.
    """
    is_mostly_black_or_white = histogram[JPEG_NOISE:-JPEG_NOISE].sum() < histogram.sum() / 2
    has_light_grey = histogram[MID_GREY:WHITE].any()
    if not (is_mostly_black_or_white and has_light_grey):
        return False

    num_grey = 0
    num_flat_grey = 0
    for mask in masks:
        pixels = mask[..., :-1, :-1]
        below = mask[..., 1:, :-1]
        to_the_right = mask[..., :-1, 1:]
        is_grey = (pixels > 0) & (pixels < WHITE)
        is_flat = (pixels == below) & (pixels == to_the_right)
        num_grey += int(is_grey.sum())
        num_flat_grey += int((is_grey & is_flat).sum())
    return num_flat_grey < num_grey / 2
