"""Which images are in which split, by lists such as train.txt and those in VOC's ImageSets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from vistx.data.folders import File
from vistx.data.formats.common.names import folder_of, split_in, stem_of
from vistx.data.formats.common.pairing import ImageIndex, Reference, Unpaired
from vistx.data.formats.common.reading import Ambiguous, BadRecord, Reading
from vistx.data.formats.common.tree import Tree

_LIST_NAMES = "(autosplit_)?(train|trainval|val|valid|validation|test)(_?list)?"
_FOLD = re.compile(r"(?<![a-z])k?(?:fold|split)[_-]?([0-9]+)", re.IGNORECASE)
_IMAGE_SETS = re.compile("(^|/)imagesets(/|$).*", re.IGNORECASE)


@dataclass
class Splits:
    """The images that the files put in each split."""

    members: dict[str, set[File]] = field(default_factory=dict)

    def listing(self, image: File) -> list[str]:
        """Return the splits that list the image."""
        return [split for split, images in self.members.items() if image in images]

    def of(self, image: File) -> list[str]:
        """Return the image's splits. A folder's name counts only for one that no file lists."""
        listed = self.listing(image)
        by_folder = split_in(folder_of(image.name))
        if listed or not by_folder or by_folder in self.members:
            return listed
        return [by_folder]


def listed_splits(tree: Tree, reading: Reading, index: ImageIndex, task: str = "main") -> Splits:
    """Read the lists in ImageSets/<task>, or else those named like train.txt.

    Lists for one class, such as cat_train.txt, are passed over.
    """
    files = tree.named(f"imagesets/({task}/)?[a-z]+", ".txt")
    if not files:
        for file in tree.named(_LIST_NAMES, ".txt"):
            # test.txt may as well be the label file of test.jpg.
            if stem_of(file.name) not in index and not _IMAGE_SETS.search(folder_of(file.name)):
                files.append(file)

    lists: dict[str, dict[File, set[File]]] = {}
    for file in files:
        split = split_in(stem_of(file.name)) or stem_of(file.name)
        images = listed_images(tree, reading, index, file, split)
        if images or _IMAGE_SETS.search(file.name):
            lists.setdefault(split, {})[file] = images
    _check_lists_agree(reading, lists)
    reading.listed_splits.update(lists)
    return Splits({split: set().union(*own.values()) for split, own in lists.items()})


def listed_images(
    tree: Tree, reading: Reading, index: ImageIndex, file: File, split: str
) -> set[File]:
    """Return the images that a list has on its lines, and report those that are missing."""
    text = ""
    with reading.skipping(file, unless_it="lists the split" if reading.is_chosen(split) else ""):
        text = tree.text(file)

    references = list(_references(text, file, index))
    results = index.pair(references)
    missing = [result for result in results if isinstance(result, Unpaired)]
    if missing:
        reason = f"{len(missing):,} of its {len(results):,} images are not found: {missing[0]}"
        reading.problems.append(BadRecord(file.name, reason))
    return {result for result in results if isinstance(result, File)}


def check_is_one_fold(reading: Reading) -> None:
    """Refuse a split that only names put together from several folds, as of fold1 and fold2.

    The training images of one fold are the validation images of another.
    """
    if reading.split is None or any(map(reading.is_chosen, reading.listed_splits)):
        return
    folds: dict[str, str] = {}
    for record in reading.records.values():
        fold = _FOLD.search(record.source)
        if fold:
            folds.setdefault(fold[1], record.source)
    if len(folds) > 1:
        first, second, *_ = folds.values()
        raise Ambiguous(
            f"{first} and {second} are of different folds; give the folder or the file of one"
        )


def _references(text: str, file: File, index: ImageIndex) -> Iterable[Reference]:
    is_in_image_sets = bool(_IMAGE_SETS.search(file.name))
    own_set = _IMAGE_SETS.sub("", file.name)
    for line in text.splitlines():
        line = line.strip().strip('"')
        if not line or line.startswith("#"):
            continue
        reference = Reference.to_path(line, file.name)
        first_word = Reference.to_path(line.split()[0], file.name)
        # A label or a label mask's path may follow the image's.
        if first_word.suffix or reference.stem not in index:
            reference = first_word if first_word.stem in index else reference
        if is_in_image_sets and own_set:
            reference = reference._replace(folder=f"{own_set}/{reference.folder}")
        yield reference


def _check_lists_agree(reading: Reading, lists: dict[str, dict[File, set[File]]]) -> None:
    """Refuse to unite the lists of several folds, which would put validation images in training."""
    for split, own in lists.items():
        if len(own) < 2 or not reading.is_chosen(split):
            continue
        united = set().union(*own.values())
        by_folder = {folder_of(file.name): images for file, images in own.items()}
        for other in (each for each in lists.values() if each is not own):
            for file, images in other.items():
                strays = (images & united) - by_folder.get(folder_of(file.name), united)
                if strays:
                    image = min(strays)
                    rival = next(each for each in own if image in own[each])
                    raise Ambiguous(
                        f"{image.name} is in both {rival.name} and {file.name}; keep the lists of "
                        "one fold, or name them in a data.yaml and give that"
                    )
