"""Separate a folder's label masks from its images, and pair each mask with its image.

A label mask is in a folder that is named for labels (`masks/1.png`), or has a word for labels at
the end of its *stem*, the name without folder or suffix (`1_mask.png`).
"""

import re
from typing import NamedTuple

import numpy as np

from vistx.data.folders import File
from vistx.data.formats.common.names import LABEL_WORDS, folder_of, holds_labels, stem_of
from vistx.data.formats.common.pairing import ImageIndex, Unpaired
from vistx.data.formats.common.references import ImageReference
from vistx.data.formats.common.tree import FileTree
from vistx.data.formats.masks.encoding import MAX_USUAL_ID
from vistx.images.files import SUFFIXES, upright_size
from vistx.images.label_masks import MaskKind, read_mask

# The end of a stem that marks a label mask, as in `1_mask` or Cityscapes' `1_gtFine_labelIds`.
_MASK_ENDING = re.compile(rf"[_ .-]({LABEL_WORDS}|gtfine_labelids)$")
# These endings are too short to identify a mask, but are ignored when it is paired with its image.
_SHORT_MASK_ENDING = re.compile(r"_(l|lab|m)$")
# The end of an image's stem that its mask does not share, as in `1_sat.jpg` and `1_mask.png`.
_IMAGE_ENDING = re.compile(r"[_-](image|img|sat|leftimg8bit)$")

_VOC_MASK_FOLDER = re.compile(r"(?:^|/)segmentation(class|object)\w*/", re.IGNORECASE)
# VOC and Cityscapes keep instance masks and previews among their label masks.
_INSTANCES_OR_PREVIEW = re.compile(r"segmentationobject|_(color|instanceids)\.", re.IGNORECASE)

# In a label mask, more than this share of the pixels equal their neighbours. In a photo, few do.
_MIN_FLAT_SHARE = 0.7
# Scaled to its image's short side, a mask's long side is within this many pixels of the image's.
_MAX_SHAPE_ERROR = 8


class MasksAndImages(NamedTuple):
    """A folder's pictures, sorted into label masks and the images that they may belong to."""

    masks: list[File]
    images: list[File]


def separate_masks_from_images(tree: FileTree) -> MasksAndImages:
    """Sort a folder's pictures by their names, or by where the user says that the labels are."""
    candidates = []
    if tree.has_chosen_labels:  # with `load_annotated(annotations=...)`
        candidates = tree.annotation_files(*SUFFIXES)
    # If the chosen folder contains the images too, only the names can separate the two.
    if not candidates or set(tree.images) <= set(candidates):
        candidates = [file for file in tree.images if _is_named_as_mask(file.name)]
    if not candidates:
        return MasksAndImages(masks=[], images=[])

    not_images = set(candidates)  # `tree.images` has every picture, the masks too
    images = [file for file in tree.images if file not in not_images]
    masks = [file for file in candidates if not _INSTANCES_OR_PREVIEW.search(file.name)]
    if tree.has_chosen_labels:
        # The masks that the user did not choose are not images either.
        images = [file for file in images if not _is_named_as_mask(file.name)]
        if not masks:
            masks = candidates  # the user chose the instance masks or the previews
    return MasksAndImages(masks, images)


def pair_masks(files: MasksAndImages) -> list[tuple[File, File | Unpaired]]:
    """Return each label mask with its image, or else with the reason why it has none."""
    index = ImageIndex(files.images, stem=_bare_image_stem)
    references = []
    for mask in files.masks:
        references.append(ImageReference.from_label_file(mask, _find_image_stem(mask, index)))
    return list(zip(files.masks, index.pair(references), strict=True))


def is_in_voc_masks(name: str) -> bool:
    """Return whether a file is in VOC's SegmentationClass or SegmentationObject."""
    return bool(_VOC_MASK_FOLDER.search(name))


def looks_like_mask(file: File) -> bool:
    """Return whether most pixels equal their left neighbour, or all are as low as class ids."""
    mask = read_mask(file.path)
    equals_neighbour = mask.values[:, 1:] == mask.values[:, :-1]
    if equals_neighbour.size == 0 or equals_neighbour.mean() > _MIN_FLAT_SHARE:
        return True

    levels = mask.values
    if mask.kind is MaskKind.COLOR:
        levels = levels.view(np.uint8)  # a colour is one integer, 0xRRGGBB; split its channels
    return bool(levels.max() < MAX_USUAL_ID)


def have_same_aspect_ratio(image: File, mask: File) -> bool:
    """Return whether two pictures have the same aspect ratio, whichever way up they are."""
    short_side, long_side = sorted(upright_size(image.path))
    mask_short_side, mask_long_side = sorted(upright_size(mask.path))
    scaled_long_side = mask_long_side * short_side / mask_short_side
    return abs(scaled_long_side - long_side) < _MAX_SHAPE_ERROR


def _is_named_as_mask(name: str) -> bool:
    return holds_labels(folder_of(name)) or bool(_MASK_ENDING.search(stem_of(name)))


def _bare_image_stem(name: str) -> str:
    """Return an image's stem without an ending such as `_sat`."""
    return _IMAGE_ENDING.sub("", stem_of(name))


def _find_image_stem(mask: File, index: ImageIndex) -> str:
    """Return the stem under which the index has a mask's image, or else the mask's own stem."""
    own_stem = stem_of(mask.name)
    spellings = (own_stem, _MASK_ENDING.sub("", own_stem), _SHORT_MASK_ENDING.sub("", own_stem))
    for spelling in spellings:
        stem = _IMAGE_ENDING.sub("", spelling)
        if stem in index:
            return stem
    return own_stem
