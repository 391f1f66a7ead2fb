"""Label masks in a folder beside the images, or with a suffix to their names."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from torchvision import tv_tensors

from vistx.data.folders import File
from vistx.data.formats import palettes
from vistx.data.formats.reading import BadRecord, Reading, Record, Target, Unlisted
from vistx.data.formats.tree import Tree, folder_of, partner, stem_of
from vistx.data.formats.voc_sets import image_sets
from vistx.data.schema import IGNORE, Schema
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES, UnreadableError, upright_size
from vistx.images.read import read_values
from vistx.transforms._sizes import Size

_Each = TypeVar("_Each")

_WORDS = "masks?|labels?|segs?|segmentations?|gts?|gtfine|ground_?truths?|ann|annots?|annotations?"
_FOLDER = re.compile(rf"(?:^|[/_ .-])({_WORDS}|trimaps|segmentation\w+|\w+annot)(?:$|[/_ .-])")
_MASK_END = re.compile(rf"[_ .-]({_WORDS}|gtfine_labelids)$")
_END_IN_FOLDER = re.compile(r"_(l|lab|m)$")
_IMAGE_END = re.compile(r"[_-](image|img|sat|leftimg8bit)$")
_VOC_FOLDER = re.compile(r"(?:^|/)segmentation(class|object)\w*/", re.IGNORECASE)
# These lie among label masks, and are none.
_OTHER_RENDERINGS = re.compile(r"segmentationobject|_(color|instanceids)\.", re.IGNORECASE)
_SAMPLED = 16
_FLAT_SHARE = 0.7


class Masks(Reading):
    title = "label masks"

    @classmethod
    def sign(cls, tree: Tree) -> str:
        """Classes may be named "mask" and "no mask" too, so the files must look the part."""
        masks, images = _sorted_out(tree)
        for mask in _spread(masks)[:4]:
            with suppress(VistxError):
                image, values = _image_of(mask, images), read_values(mask.path)
                if tree.is_chosen or _is_flat(values) or values.max() < 32:
                    (short, long), own = sorted(upright_size(image.path)), sorted(values.shape[:2])
                    if tree.is_chosen or abs(own[1] * short / own[0] - long) < 8:
                        return mask.name
        return ""

    def read(self, tree: Tree) -> None:
        (masks, images), paired = _sorted_out(tree), dict[File, File]()
        splits = image_sets(tree, "segmentation")
        for mask in masks:
            with self.skipping(mask):
                paired[mask] = image = _image_of(mask, images)
                self.add(Record(image, mask.name, mask, None, splits.get(stem_of(image.name), ())))
        self._files = list(paired)
        is_voc = any(is_in_voc_masks(mask.name) for mask in masks[:1])
        if not is_voc:  # which has label masks for some of its images only
            photos = {image for alike in images.values() for image in alike}
            folders = {folder_of(image.name) for image in paired.values()}
            for image in sorted(photos - set(paired.values())):
                kind = BadRecord if folder_of(image.name) in folders else Unlisted
                self.problems.append(kind(image.name, "it has no label mask, and is left out"))
        sample = list(_decoded(_spread(self._files)))
        names, self._colors = palettes.listed(tree, self)
        names = names or self.listed_classes(tree) or (palettes.VOC_CLASSES if is_voc else [])
        if not self._colors and any(values.ndim == 3 for values in sample):
            self._colors = palettes.found(sample, _decoded(self._files))
        is_binary = all(np.isin(self._ids(x), (0, IGNORE)).all() for x in sample) and len(names) < 3
        self.schema = Schema(names, has_ignore=not is_binary and len(names) <= IGNORE)

    def target(self, record: Record, size: Size) -> Target:
        ids = self._ids(read_values(record.data.path))
        return {"segmentation": tv_tensors.Mask(torch.from_numpy(ids))}

    def classes(self) -> list[str]:
        """Without a list of names, every label mask is read to find the highest id."""
        if self.schema.classes:
            return list(self.schema.classes)
        ids = {int(x) for values in _decoded(self._files) for x in np.unique(self._ids(values))}
        ids -= {IGNORE, 2**16 - 1} if self.schema.has_ignore else set()
        return [str(index) for index in range(min(max(ids, default=-1) + 1, 2**16))]

    def stated_size(self, record: Record) -> Size | None:
        with suppress(UnreadableError):
            return upright_size(record.data.path)
        return None

    def flaws(self, record: Record) -> Iterator[str]:
        values = read_values(record.data.path)
        if values.ndim == 3 and (strays := palettes.strays(values, self._colors)):
            yield f"{strays:,} pixels have a colour of no class"

    def _ids(self, values: np.ndarray) -> np.ndarray:
        return palettes.ids_of(values, self._colors) if values.ndim == 3 else values


def is_in_voc_masks(name: str) -> bool:
    return bool(_VOC_FOLDER.search(name))


@lru_cache(1024)
def _holds_masks(folder: str) -> bool:
    """By the last part that says, since "segmentation/images" holds images."""
    parts = (x for x in reversed(folder.lower().split("/")) if _FOLDER.search(x) or "im" in x[:6])
    last = next(parts, "")
    return bool(_FOLDER.search(last)) and not re.search("images?$|imgs?$", last)


def _sorted_out(tree: Tree) -> tuple[list[File], dict[str, list[File]]]:
    """The label masks, and the other images by their stems."""
    chosen = tree.annotations(*SUFFIXES) if tree.is_chosen else []
    if not chosen or set(tree.images) <= set(chosen):
        chosen = [x for x in tree.images if _is_mask(x.name)]
    masks, images = set(chosen), dict[str, list[File]]()
    for image in tree.images if masks else ():
        if image not in masks and not (tree.is_chosen and _is_mask(image.name)):
            images.setdefault(_IMAGE_END.sub("", stem_of(image.name)), []).append(image)
    return [
        x for x in chosen if not _OTHER_RENDERINGS.search(x.name)
    ] or chosen * tree.is_chosen, images


def _is_mask(name: str) -> bool:
    return _holds_masks(folder_of(name)) or bool(_MASK_END.search(name.lower().rpartition(".")[0]))


def _image_of(mask: File, images: dict[str, list[File]]) -> File:
    stem = stem_of(mask.name)
    stems = stem, _MASK_END.sub("", stem), _END_IN_FOLDER.sub("", stem)
    keys = (_IMAGE_END.sub("", each) for each in stems)
    return partner(next((images[key] for key in keys if key in images), ()), mask.name)


def _is_flat(values: np.ndarray) -> bool:
    is_same = values[:, 1:] == values[:, :-1]
    return not is_same.size or is_same.mean() > _FLAT_SHARE


def _spread(items: Sequence[_Each]) -> Sequence[_Each]:
    return items[:: len(items) // _SAMPLED + 1]


def _decoded(files: Sequence[File]) -> Iterator[np.ndarray]:
    for file in files:
        with suppress(UnreadableError):  # it says so when it is indexed
            yield read_values(file.path)
