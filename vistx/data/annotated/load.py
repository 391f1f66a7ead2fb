"""Find the annotation files of a folder, and open them."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.annotated.surroundings import set_of_split, sets_around
from vistx.data.annotated.unread import drop_false_backgrounds, is_named_for_labels, unread_labels
from vistx.data.folders import clean_path, suffix_of
from vistx.data.formats import FORMATS, format_of
from vistx.data.formats.common.reading import BadFile, BadRecord, Reading, Unlisted
from vistx.data.formats.common.splits import check_is_one_fold
from vistx.data.formats.common.tree import ANNOTATION_SUFFIXES, YAML_SUFFIXES, Tree
from vistx.data.formats.masks.reader import Masks, is_in_voc_masks
from vistx.data.formats.yolo.config import root_of
from vistx.data.image_set import MANY, ImageSet, LazyHeaderImageSet, load_images
from vistx.errors import VistxError, check_choice
from vistx.images.files import StrPath, current_limits


class _Found(NamedTuple):
    """The outcome of the search for a folder's labels."""

    tree: Tree
    format: str | None
    unread: list[BadRecord]  # where there is no format, the files that look like labels


class _NotInSet(VistxError):
    """The labels around a folder are those of other images."""


def load_annotated(
    path: StrPath,
    annotations: StrPath | None = None,
    *,
    format: str | None = None,
    transforms: Callable[..., Any] | None = None,
    split: str | None = None,
    crowds: bool = True,
) -> AnnotatedSet:
    """Open COCO, YOLO, Pascal VOC or label masks as a lazy Dataset of (PIL image, target).

    Args:
        path: The folder of the set or of its images, a COCO file, or a data.yaml.
        annotations: The file or folder with the labels, if it is elsewhere or one of several.
        format: "coco", "yolo", "voc" or "masks", where more than one fits.
        transforms: Is called with the image and the target, as a v2 transform is.
        split: Such as "train" or "val". By default, all of them.
        crowds: Whether COCO's crowd regions are among the objects.

    Returns:
        A Dataset with `.names`, `.sizes`, `.classes`, `.splits` and `.skipped`. As far as the
        files have them, a target holds "boxes" (N, 4) as XYXY pixels, "labels" (N,), "masks"
        (N, H, W), "keypoints" (N, K, 2) with their "visibility" (N, K), COCO's "iscrowd" (N,),
        and "segmentation" (H, W). Class 0 is a real class, VOC's corners are as written, and
        images are upright: docs/formats.md has the rest.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    if not (split is None or isinstance(split, str)):
        raise VistxError(f'split must be a name, such as "train", got {split!r}')
    if not (transforms is None or callable(transforms)):
        raise VistxError(f"transforms must be callable, got {type(transforms).__name__}")

    root = _existing(path)
    chosen = None if annotations is None else _existing(annotations)
    if chosen is None and not root.is_dir():
        chosen = root
        root = _folder_for(chosen)

    found = _find_labels(Tree(root, chosen, current_limits()), format)
    if not found.format:
        raise VistxError(_why_none_is_found(root, chosen, found.unread))
    dataset = _opened(found.tree, FORMATS[found.format], root, split, crowds)
    dataset.transforms = transforms

    options = {"annotations": chosen and str(chosen), "format": format, "split": split}
    dataset.options = {key: value for key, value in options.items() if value}
    if not crowds:
        dataset.options["crowds"] = False
    return dataset


def load_folder(path: StrPath, *, lazy_headers: bool = False) -> AnnotatedSet | ImageSet:
    """Open a folder with its labels. If they cannot be read, its images open and say why."""
    place = clean_path(path)
    if place.is_file() and suffix_of(place.name) in ANNOTATION_SUFFIXES:
        return load_annotated(place)
    if not (os.fspath(path).strip() and place.is_dir()):
        return load_images(path)

    tree = Tree(_existing(place), None, current_limits())
    problems: list[BadRecord] = []
    try:
        found = _find_labels(tree, None)
        if found.format:
            dataset = _opened(found.tree, FORMATS[found.format], tree.root)
            _report_unlisted(dataset, tree)
            return dataset
        problems = found.unread
    except _NotInSet:
        pass
    except VistxError as error:
        problems = [BadFile(tree.root.name, str(error))]

    if not tree.pictures and not tree.skipped:
        return load_images(path)
    kind = LazyHeaderImageSet if lazy_headers and len(tree.pictures) > MANY else ImageSet
    return kind(tree.pictures, [*tree.skipped, *problems])


def reopened(dataset: AnnotatedSet) -> AnnotatedSet:
    return load_annotated(dataset.root, transforms=dataset.transforms, **dataset.options)


def _find_labels(tree: Tree, format: str | None) -> _Found:
    """Look for labels in the tree, and then in the folders around it."""
    name = _format_in(tree, format)
    if name:
        return _Found(tree, name, [])

    around: list[BadRecord] = []
    for wider in () if tree.is_chosen else sets_around(tree):
        name = _format_in(wider, format)
        if name:
            return _Found(wider, name, [])
        # Much lies around a folder of images, so only what is named for labels counts.
        if not around:
            around = [each for each in unread_labels(wider, None) if is_named_for_labels(each.name)]
    return _Found(tree, format, unread_labels(tree, None) or around)


def _format_in(tree: Tree, format: str | None) -> str | None:
    if format is None:
        return format_of(tree)
    return format if FORMATS[format].sign(tree) else None


def _why_none_is_found(root: Path, chosen: Path | None, unread: list[BadRecord]) -> str:
    where = f"{chosen.name}, {root.name}" if chosen else root.name
    message = f"found no COCO JSON, YOLO text, VOC XML or label masks in {where}"
    if unread:
        return f"{message}: {unread[0].name}: {unread[0].reason}"
    if chosen:
        return message
    return f"{message}; say where they are with annotations= (--annotations)"


def _opened(
    tree: Tree, kind: type[Reading], root: Path, split: str | None = None, crowds: bool = True
) -> AnnotatedSet:
    """Read `set/val` with the rest of `set`, so that it numbers its classes as `set/train` does."""
    whole = set_of_split(tree)
    if whole:
        with suppress(VistxError):
            return _read(whole, kind(split, crowds), root)
    return _read(tree, kind(split, crowds), root)


def _read(tree: Tree, reading: Reading, root: Path) -> AnnotatedSet:
    with _without_collecting():
        reading.read(tree)
    check_is_one_fold(reading)
    drop_false_backgrounds(tree, reading)
    for problem in unread_labels(tree, reading):
        if tree.root == root or is_named_for_labels(problem.name):
            reading.problems.append(problem)
    dataset = AnnotatedSet(tree, reading, root)

    # With no label read, a set of background images is all that would be left.
    failures = [each for each in reading.problems if each.name in reading.failed]
    if len(dataset) and (reading.has_labels or not failures):
        return dataset

    causes = [*failures, *dataset.skipped]
    why = f": {causes[0].name}: {causes[0].reason}" if causes else ""
    if reading.split is not None and reading.has_labels and not reading.records:
        splits = ", ".join(dataset.splits) or "none"
        raise VistxError(
            f"split must be one that has images ({splits}), got {reading.split!r}{why}"
        )
    is_elsewhere = tree.root != root and reading.has_labels and not failures
    error = _NotInSet if is_elsewhere else VistxError
    raise error(f"no image in {root.name} has labels that can be read as {reading.title}{why}")


def _report_unlisted(dataset: AnnotatedSet, tree: Tree) -> None:
    """Tell whoever gave only a folder which of its images are passed over."""
    if isinstance(dataset.reading, Masks):  # it does so itself
        return
    known = {*dataset.paths, *(image.path for image in dataset.left_out)}
    reason = "no annotation file has it, so it is left out; --format none takes all images"
    for image in tree.images:
        if image.path not in known and not is_in_voc_masks(image.name):
            dataset.skipped.append(Unlisted(image.name, reason))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the cycle collector, which millions of new lists would keep setting off."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this files them as old, without a pass over them
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def _existing(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise VistxError(f"give the path of a folder or a file, got {type(path).__name__}")
    if not os.fspath(path).strip() or not clean_path(path).exists():
        raise VistxError(f"there is no such folder or file; check the path, got {path}")
    return Path(os.path.abspath(clean_path(path)))


def _folder_for(file: Path) -> Path:
    """Return the folder that holds the images of an annotation file."""
    if suffix_of(file.name) in YAML_SUFFIXES:
        return root_of(file)
    if file.parent.name.lower().startswith("ann"):
        return file.parents[1]
    return file.parent
