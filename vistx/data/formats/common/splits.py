"""Read which images are in which split, from lists such as train.txt or VOC's ImageSets.

The *requested* split is the one that the user opens, as with `split="val"`. The log knows it, since
a fault in that split's list stops the dataset from opening, and one in another list does not.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from vistx.data.folders import File
from vistx.data.formats.common.names import folder_of, split_named_in, stem_of
from vistx.data.formats.common.pairing import ImageIndex, Unpaired
from vistx.data.formats.common.reading import Ambiguous, ReadingLog
from vistx.data.formats.common.references import ImageReference
from vistx.data.formats.common.tree import FileTree

# Names such as train.txt, val_list.txt or Ultralytics' autosplit_train.txt, without the suffix.
_LIST_STEMS = "(autosplit_)?(train|trainval|val|valid|validation|test)(_?list)?"
# A fold of a cross-validation, such as `fold1`, `kfold_2` or `split-3`. The group is its number.
_FOLD = re.compile(r"(?<![a-z])k?(?:fold|split)[_-]?([0-9]+)", re.IGNORECASE)
# VOC's folder ImageSets, with the rest of the path after it.
_IMAGE_SETS = re.compile("(^|/)imagesets(/|$).*", re.IGNORECASE)

_ImagesByList = dict[File, set[File]]
"""The images that each list of one split names."""


@dataclass
class SplitMembership:
    """The images that a dataset's lists, or its data.yaml, put in each split."""

    images_by_split: dict[str, set[File]] = field(default_factory=dict)

    def splits_of(self, image: File) -> list[str]:
        """Return the splits that an image is in.

        An image that is not listed gets the split in its folder's name, but only if that split has
        no list. So an image in `train/` that train.txt leaves out is in no split.
        """
        listed = [split for split, images in self.images_by_split.items() if image in images]
        if listed:
            return listed
        folder_split = split_named_in(folder_of(image.name))
        if folder_split and folder_split not in self.images_by_split:
            return [folder_split]
        return []

    def listed_images(self) -> set[File]:
        """Return the images of all splits together."""
        return _union(self.images_by_split.values())


def read_split_lists(
    tree: FileTree, log: ReadingLog, index: ImageIndex, voc_task: str = "main"
) -> SplitMembership:
    """Read the lists in VOC's ImageSets, or else the lists that are named like train.txt.

    Lists for one class, such as cat_train.txt, are ignored. The result is useful even if there
    is no list, since it then uses the names of the folders.

    Args:
        tree: The files of the dataset.
        log: Receives the problems, and the names of the splits that are found.
        index: The images that the lists may name.
        voc_task: The folder in ImageSets whose lists apply: "main" or "segmentation".
    """
    lists_by_split: dict[str, _ImagesByList] = {}
    for file in _find_lists(tree, index, voc_task):
        stem = stem_of(file.name)
        split = split_named_in(stem) or stem
        images = read_image_list(tree, log, index, file, split)
        # Outside ImageSets, a file that names no image is probably not a list at all.
        if images or _IMAGE_SETS.search(file.name):
            lists_by_split.setdefault(split, {})[file] = images

    for split, lists in lists_by_split.items():
        if len(lists) > 1 and log.is_requested(split):
            _check_joined_lists_do_not_leak(split, lists_by_split)

    log.listed_splits.update(lists_by_split)
    images_by_split = {split: _union(lists.values()) for split, lists in lists_by_split.items()}
    return SplitMembership(images_by_split)


def read_image_list(
    tree: FileTree, log: ReadingLog, index: ImageIndex, file: File, split: str
) -> set[File]:
    """Return the images that a list of `split` names, one to a line. Report the missing ones."""
    text = ""  # it stays empty if the list of another split cannot be read
    with log.reading(file, is_essential=log.is_requested(split), purpose="lists the split"):
        text = tree.read_text(file)

    results = index.pair(list(_references_in(text, file, index)))
    missing = [result for result in results if isinstance(result, Unpaired)]
    if missing:
        reason = f"{len(missing):,} of its {len(results):,} images are not found: {missing[0]}"
        log.report_bad_record(file.name, reason)
    return {result for result in results if isinstance(result, File)}


def check_is_one_fold(log: ReadingLog, label_file_names: Iterable[str]) -> None:
    """Raise if the requested split joins several folds, such as `fold1/train` and `fold2/train`.

    The training images of one fold are the validation images of another. This goes by the names of
    files and folders, so it is skipped for a split that a list or a data.yaml defines.

    Args:
        log: The reader's log, after it has read the dataset.
        label_file_names: For each image in the split, the file that has its boxes or its mask.
    """
    if log.requested_split is None:
        return
    if any(log.is_requested(split) for split in log.listed_splits):
        return

    first_file_by_fold: dict[str, str] = {}
    for name in label_file_names:
        fold = _FOLD.search(name)
        if fold:
            first_file_by_fold.setdefault(fold[1], name)
    if len(first_file_by_fold) > 1:
        first, second, *_ = first_file_by_fold.values()
        raise Ambiguous(
            f"{first} and {second} are of different folds; give the folder or the file of one"
        )


def _find_lists(tree: FileTree, index: ImageIndex, voc_task: str) -> list[File]:
    # The pattern must match the whole stem, so `cat_train.txt`, a list for one class, is left out.
    voc_lists = tree.find_files(f"imagesets/({voc_task}/)?[a-z]+", ".txt")
    if voc_lists:
        return voc_lists

    lists = []
    for file in tree.find_files(_LIST_STEMS, ".txt"):
        # test.txt may also be the label file of test.jpg.
        is_label_file = stem_of(file.name) in index
        is_for_other_task = _IMAGE_SETS.search(folder_of(file.name))
        if not is_label_file and not is_for_other_task:
            lists.append(file)
    return lists


def _references_in(text: str, file: File, index: ImageIndex) -> Iterator[ImageReference]:
    """Yield a reference for each line of a list that is not blank or a comment."""
    # A list in VOC2007/ImageSets means the images of VOC2007, though VOC2012 may repeat the names.
    voc_folder = ""
    if _IMAGE_SETS.search(file.name):
        voc_folder = _IMAGE_SETS.sub("", file.name)

    for raw_line in text.splitlines():
        line = raw_line.strip().strip('"')
        if not line.strip() or line.startswith("#"):
            continue
        reference = _reference_on_line(line, file, index)
        if voc_folder:
            reference = reference._replace(folder=f"{voc_folder}/{reference.folder}")
        yield reference


def _reference_on_line(line: str, file: File, index: ImageIndex) -> ImageReference:
    """Return the reference to the image that one line of a list names.

    A space may be part of the path, as in `my photo.jpg`. Or a class or the path of a label mask
    may follow it, as in `1.jpg masks/1.png`.
    """
    whole_line = ImageReference.from_path(line, file.name)
    first_word = ImageReference.from_path(line.split()[0], file.name)
    if first_word.stem not in index:
        return whole_line  # `my photo.jpg`, and there is no image `my`
    if first_word.suffix or whole_line.stem not in index:
        return first_word  # `1.jpg masks/1.png`, or `1 cat`
    return whole_line  # `my photo.jpg`, although there is an image `my` too


def _check_joined_lists_do_not_leak(split: str, lists_by_split: dict[str, _ImagesByList]) -> None:
    """Raise if joining the lists of a split would put validation images among the training images.

    That happens if `b/train.txt` has an image that is in `a/val.txt` and not in `a/train.txt`. An
    overlap within one folder, as of train.txt and trainval.txt, is intended.
    """
    own_lists = lists_by_split[split]
    joined = _union(own_lists.values())
    own_images_by_folder = {folder_of(file.name): images for file, images in own_lists.items()}

    for other_split, other_lists in lists_by_split.items():
        if other_split == split:
            continue
        for other_list, other_images in other_lists.items():
            folder = folder_of(other_list.name)
            if folder not in own_images_by_folder:
                continue
            leaked = (other_images & joined) - own_images_by_folder[folder]
            if leaked:
                image = min(leaked)
                own_list = next(file for file, images in own_lists.items() if image in images)
                raise Ambiguous(
                    f"{image.name} is in both {own_list.name} and {other_list.name}; keep the "
                    "lists of one fold, or name them in a data.yaml and give that"
                )


def _union(sets: Iterable[set[File]]) -> set[File]:
    return set().union(*sets)
