"""Read a dataset that has a label mask for each image: a picture whose pixels are classes.

The masks may store class ids, a colour for each class, or black and white. That is their
*encoding*, which `inference.py` works out once for the whole dataset.
"""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torchvision import tv_tensors

from vistx.data.folders import File
from vistx.data.formats.common.base import AnnotatedImage, FormatReader
from vistx.data.formats.common.class_lists import read_class_list
from vistx.data.formats.common.names import folder_of
from vistx.data.formats.common.objects import Target
from vistx.data.formats.common.pairing import ImageIndex, Unpaired
from vistx.data.formats.common.splits import read_split_lists
from vistx.data.formats.common.tree import FileTree
from vistx.data.formats.masks.color_tables import read_color_table
from vistx.data.formats.masks.encoding import WHITE_LEVEL, MaskEncoding
from vistx.data.formats.masks.files import (
    have_same_aspect_ratio,
    is_in_voc_masks,
    looks_like_mask,
    pair_masks,
    separate_masks_from_images,
)
from vistx.data.formats.masks.inference import infer_encoding
from vistx.data.formats.masks.voc_palette import VOC_CLASSES
from vistx.data.sampling import pick_evenly
from vistx.images.files import UnreadableError, upright_size
from vistx.images.label_masks import distinct_values, read_mask
from vistx.records.schema import IGNORE, Schema
from vistx.transforms._sizes import Size

# Detection decodes at most this many masks. More would slow down opening classification folders.
_SNIFFED_FILES = 8
# The highest value of a 16-bit file, which serves there as the ignore index.
_IGNORE_16_BITS = 2**16 - 1


class MaskReader(FormatReader[File]):
    """The reader of label masks. It keeps each mask's file, and decodes that for each target."""

    name = "masks"
    title = "label masks"
    file_kind = ""  # the masks are pictures, and there is no annotation file
    reports_unlabelled_images = True

    def __init__(self, split: str | None = None, *, keeps_crowds: bool = True) -> None:
        super().__init__(split, keeps_crowds=keeps_crowds)
        self._masks: list[File] = []  # of all splits
        self._encoding = MaskEncoding()

    @classmethod
    def detect(cls, tree: FileTree) -> str | None:
        """Return the name of a label mask that has an image, or None if there seems to be none."""
        files = separate_masks_from_images(tree)
        pairs = [(mask, image) for mask, image in pair_masks(files) if isinstance(image, File)]
        for mask, image in pick_evenly(pairs, _SNIFFED_FILES):
            if tree.has_chosen_labels:  # the user has said that these are the labels
                return mask.name
            # Class folders may be named "mask" and "no mask" too, so the pixels are checked.
            with suppress(UnreadableError):
                if looks_like_mask(mask) and have_same_aspect_ratio(image, mask):
                    return mask.name
        return None

    def read(self, tree: FileTree) -> None:
        files = separate_masks_from_images(tree)
        pairs = {}
        for mask, image in pair_masks(files):
            if isinstance(image, Unpaired):
                self.log.report_unpaired(mask, image)
            else:
                pairs[mask] = image
        self._masks = list(pairs)
        self.log.handled.update(files.masks)

        splits = read_split_lists(tree, self.log, ImageIndex(files.images), voc_task="segmentation")
        for mask, image in pairs.items():
            image_splits = splits.splits_of(image)
            self.add(AnnotatedImage(image, source=mask.name, labels=mask, splits=image_splits))

        is_voc = bool(files.masks) and is_in_voc_masks(files.masks[0].name)
        # VOC has label masks for only some of its images, so that is not worth reporting.
        if not is_voc:
            self._report_images_without_mask(files.images, set(pairs.values()))
        self._read_classes(tree, is_voc=is_voc)

    def make_target(self, annotated: AnnotatedImage[File], size: Size) -> Target:
        class_ids = self._encoding.to_class_ids(read_mask(annotated.labels.path))
        return {"segmentation": tv_tensors.Mask(torch.from_numpy(class_ids))}

    def class_names(self) -> list[str]:
        """Return the listed names, or else decode every label mask to find the highest id."""
        if self.schema.classes:
            return list(self.schema.classes)

        used_ids: set[int] = set()
        for file in self._masks:
            with suppress(UnreadableError):  # it is reported when its item is loaded
                class_ids = self._encoding.to_class_ids(read_mask(file.path))
                used_ids.update(distinct_values(class_ids).tolist())
        if self.schema.has_ignore:
            used_ids -= {IGNORE, _IGNORE_16_BITS}
        # A 32-bit file could otherwise ask for billions of names.
        highest_id = min(max(used_ids, default=-1), _IGNORE_16_BITS)
        return [str(class_id) for class_id in range(highest_id + 1)]

    def stated_size(self, annotated: AnnotatedImage[File]) -> Size | None:
        """Return the size of the label mask, from its header."""
        try:
            return upright_size(annotated.labels.path)
        except UnreadableError:
            return None

    def label_problems(self, annotated: AnnotatedImage[File]) -> Iterator[str]:
        mask = read_mask(annotated.labels.path)
        stray_pixels = self._encoding.count_stray_pixels(mask)
        if stray_pixels:
            yield f"{stray_pixels:,} pixels have a colour of no class"

        # That the masks are binary with the foreground 1 was inferred from a sample of them. One
        # outside that sample may have the foreground 255, which would then be ignored.
        if self._encoding.foreground == 1 and not self.schema.classes:
            used_ids = distinct_values(self._encoding.to_class_ids(mask)).tolist()
            if used_ids == [0, IGNORE]:
                yield "it has 0 and 255, which is the ignore index where the others have 0 and 1"

    def _report_images_without_mask(self, images: list[File], masked: set[File]) -> None:
        """Report each image that has no mask. It is a warning if others in its folder have one."""
        masked_folders = {folder_of(image.name) for image in masked}
        reason = "it has no label mask, and is left out"
        for image in images:
            if image in masked:
                continue
            if folder_of(image.name) in masked_folders:
                self.log.report_bad_record(image.name, reason)
            else:
                self.log.report_note(image.name, reason)

    def _read_classes(self, tree: FileTree, *, is_voc: bool) -> None:
        """Find the names of the classes and the masks' encoding, and set the schema."""
        table = read_color_table(tree, self.log)
        names = table.class_names or read_class_list(tree, self.log)
        if not names and is_voc:
            names = VOC_CLASSES

        self._encoding = infer_encoding(
            self._masks, table.class_by_color, is_voc=is_voc, has_class_names=bool(names)
        )
        if names and self._encoding.is_order_arbitrary:
            reason = (
                "the class list does not say which colour is which class, so the classes are "
                "numbered instead; list them in a class_dict.csv with name, r, g and b"
            )
            self.log.report_bad_record(self._masks[0].name, reason)
            names = []

        # 255 is the ignore index, unless it is a binary dataset's foreground or has a class name.
        is_255_foreground = self._encoding.foreground == WHITE_LEVEL and len(names) <= 2
        is_255_named = len(names) > IGNORE
        self.schema = Schema(names, has_ignore=not (is_255_foreground or is_255_named))
