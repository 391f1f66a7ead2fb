"""Label masks in a folder beside the images, or with a suffix to their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors

from vistx.data.folders import File
from vistx.data.formats.common.class_lists import listed_classes
from vistx.data.formats.common.names import LABEL_WORDS, folder_of, holds_labels, stem_of
from vistx.data.formats.common.pairing import ImageIndex, Reference, Unpaired
from vistx.data.formats.common.reading import BadRecord, Reading, Record, Target, Unlisted
from vistx.data.formats.common.splits import listed_splits
from vistx.data.formats.common.tree import Tree
from vistx.data.formats.masks.coding import MAX_USUAL_ID, VOC_CLASSES, coding_of
from vistx.data.formats.masks.color_tables import color_table
from vistx.data.sampling import spread
from vistx.images.files import SUFFIXES, UnreadableError, upright_size
from vistx.images.label_masks import MaskKind, distinct_values, read_mask
from vistx.records.schema import IGNORE, Schema
from vistx.transforms._sizes import Size

_MASK_END = re.compile(rf"[_ .-]({LABEL_WORDS}|gtfine_labelids)$")
_END_IN_FOLDER = re.compile(r"_(l|lab|m)$")
_IMAGE_END = re.compile(r"[_-](image|img|sat|leftimg8bit)$")
_VOC_FOLDER = re.compile(r"(?:^|/)segmentation(class|object)\w*/", re.IGNORECASE)
# These lie among label masks, and are none.
_OTHER_RENDERINGS = re.compile(r"segmentationobject|_(color|instanceids)\.", re.IGNORECASE)

_SNIFFED_FILES = 8
# In a label mask, at least this share of the pixels equal their neighbours. In a photo, few do.
_MIN_FLAT_SHARE = 0.7
# A label mask at another scale has its image's shape to within so many pixels.
_MAX_SHAPE_ERROR = 8
_IGNORE_16_BITS = 2**16 - 1


class _Files(NamedTuple):
    masks: list[File]
    images: list[File]


class Masks(Reading):
    """The reader of sets with a label mask for each image."""

    title = "label masks"

    @classmethod
    def sign(cls, tree: Tree) -> str:
        # Classes may be named "mask" and "no mask" too, so the files must look the part.
        files = _sorted_out(tree)
        pairs = [(mask, image) for mask, image in _pairs(files) if isinstance(image, File)]
        for mask, image in spread(pairs, _SNIFFED_FILES):
            with suppress(UnreadableError):
                if tree.is_chosen or (looks_like_mask(mask) and _have_one_shape(image, mask)):
                    return mask.name
        return ""

    def read(self, tree: Tree) -> None:
        files = _sorted_out(tree)
        pairs = {}
        for mask, image in _pairs(files):
            if isinstance(image, Unpaired):
                self.report_unpaired(mask, image)
            else:
                pairs[mask] = image
        self._files = list(pairs)
        self.opened.update(files.masks)

        splits = listed_splits(tree, self, ImageIndex(files.images), "segmentation")
        for mask, image in pairs.items():
            self.add(Record(image, mask.name, mask, None, splits.of(image)))

        is_voc = any(is_in_voc_masks(mask.name) for mask in files.masks[:1])
        if not is_voc:  # which has label masks for some of its images only
            self._report_unmasked(files.images, set(pairs.values()))

        table = color_table(tree, self)
        names = table.names or listed_classes(tree, self) or (VOC_CLASSES if is_voc else [])
        self._coding = coding_of(self._files, table.colors, is_voc=is_voc, has_names=bool(names))
        if names and self._coding.is_order_made_up:
            reason = (
                "the class list does not say which colour is which class, so the classes are "
                "numbered instead; list them in a class_dict.csv with name, r, g and b"
            )
            self.problems.append(BadRecord(self._files[0].name, reason))
            names = []
        is_binary = self._coding.foreground == IGNORE and len(names) < 3
        self.schema = Schema(names, has_ignore=not is_binary and len(names) <= IGNORE)

    def target(self, record: Record, size: Size) -> Target:
        ids = self._coding.ids(read_mask(record.data.path))
        return {"segmentation": tv_tensors.Mask(torch.from_numpy(ids))}

    def classes(self) -> list[str]:
        """Return the listed names, or else read every label mask to find the highest id."""
        if self.schema.classes:
            return list(self.schema.classes)
        ids: set[int] = set()
        for file in self._files:
            with suppress(UnreadableError):  # it says so when it is indexed
                ids.update(distinct_values(self._coding.ids(read_mask(file.path))).tolist())
        if self.schema.has_ignore:
            ids -= {IGNORE, _IGNORE_16_BITS}
        highest = min(max(ids, default=-1), _IGNORE_16_BITS)
        return [str(index) for index in range(highest + 1)]

    def stated_size(self, record: Record) -> Size | None:
        with suppress(UnreadableError):
            return upright_size(record.data.path)
        return None

    def flaws(self, record: Record) -> Iterator[str]:
        mask = read_mask(record.data.path)
        strays = self._coding.strays(mask)
        if strays:
            yield f"{strays:,} pixels have a colour of no class"
        # Opening a large set compares only some of its files.
        is_undecided = self._coding.foreground == 1 and not self.schema.classes
        if is_undecided and distinct_values(self._coding.ids(mask)).tolist() == [0, IGNORE]:
            yield "it has 0 and 255, which is the ignore index where the others have 0 and 1"

    def _report_unmasked(self, images: list[File], masked: set[File]) -> None:
        folders = {folder_of(image.name) for image in masked}
        for image in images:
            if image not in masked:
                kind = BadRecord if folder_of(image.name) in folders else Unlisted
                self.problems.append(kind(image.name, "it has no label mask, and is left out"))


def is_in_voc_masks(name: str) -> bool:
    return bool(_VOC_FOLDER.search(name))


def looks_like_mask(file: File) -> bool:
    """Return whether a picture is made of flat areas, or is as dark as class ids are."""
    mask = read_mask(file.path)
    is_same = mask.values[:, 1:] == mask.values[:, :-1]
    if not is_same.size or is_same.mean() > _MIN_FLAT_SHARE:
        return True
    numbers = mask.values.view(np.uint8) if mask.kind is MaskKind.COLOR else mask.values
    return bool(numbers.max() < MAX_USUAL_ID)


def _have_one_shape(image: File, mask: File) -> bool:
    short, long = sorted(upright_size(image.path))
    mask_short, mask_long = sorted(upright_size(mask.path))
    return abs(mask_long * short / mask_short - long) < _MAX_SHAPE_ERROR


def _sorted_out(tree: Tree) -> _Files:
    """Tell the label masks from the images."""
    chosen = tree.annotations(*SUFFIXES) if tree.is_chosen else []
    if not chosen or set(tree.images) <= set(chosen):
        chosen = [file for file in tree.images if _is_named_as_mask(file.name)]
    if not chosen:
        return _Files([], [])

    taken = set(chosen)
    images = [file for file in tree.images if file not in taken]
    masks = [file for file in chosen if not _OTHER_RENDERINGS.search(file.name)]
    if tree.is_chosen:
        images = [file for file in images if not _is_named_as_mask(file.name)]
        masks = masks or chosen
    return _Files(masks, images)


def _is_named_as_mask(name: str) -> bool:
    return holds_labels(folder_of(name)) or bool(_MASK_END.search(stem_of(name)))


def _pairs(files: _Files) -> list[tuple[File, File | Unpaired]]:
    index = ImageIndex(files.images, stem=lambda name: _IMAGE_END.sub("", stem_of(name)))
    references = []
    for mask in files.masks:
        own = stem_of(mask.name)
        spellings = (own, _MASK_END.sub("", own), _END_IN_FOLDER.sub("", own))
        stems = (_IMAGE_END.sub("", spelling) for spelling in spellings)
        stem = next((each for each in stems if each in index), own)
        references.append(Reference.to_namesake(mask, stem))
    return list(zip(files.masks, index.pair(references), strict=True))
