"""Find the annotation files of a folder, and open them."""

import gc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vistx.data.annotated_set import AnnotatedSet
from vistx.data.folders import clean_path, suffix_of
from vistx.data.formats import FORMATS, format_of
from vistx.data.formats.masks import Masks, is_in_voc_masks
from vistx.data.formats.reading import Ambiguous, BadFile, BadRecord, Reading, Unlisted
from vistx.data.formats.tree import ANNOTATION_SUFFIXES, Tree, split_in
from vistx.data.formats.yolo_config import root_of
from vistx.data.image_set import MANY, HastyImageSet, ImageSet, load_images
from vistx.errors import VistxError, check_choice
from vistx.images.files import StrPath, current_limits

_SPLIT_FOLDER = re.compile("(train|val|valid|test)(ing|ation)?[0-9]*", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(f"(jpeg)?images|imgs?|{_SPLIT_FOLDER.pattern}", re.IGNORECASE)
_PART_OF_A_SET = re.compile(
    r"^(train|val|test|ann|gt$|seg)|label|mask|^data\.ya?ml$", re.IGNORECASE
)


def load_annotated(
    path: StrPath,
    annotations: StrPath | None = None,
    *,
    format: str | None = None,
    transforms: Callable[..., Any] | None = None,
    split: str | None = None,
    crowds: bool = True,
) -> AnnotatedSet:
    """A lazy Dataset of (PIL image, target) from COCO, YOLO, Pascal VOC or label masks.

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
        (N, H, W), "keypoints" (N, K, 2) with their "visibility" (N, K), and "segmentation" (H, W).
        Class 0 is a real class, VOC's corners are as written, and images are upright:
        docs/formats.md has the rest.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    if not (split is None or isinstance(split, str)):
        raise VistxError(f'split must be a name, such as "train", got {split!r}')
    if not (transforms is None or callable(transforms)):
        raise VistxError(f"transforms must be callable, got {type(transforms).__name__}")
    root, chosen = _existing(path), None if annotations is None else _existing(annotations)
    if chosen is None and not root.is_dir():
        root, chosen = _folder_for(root), root
    tree = Tree(root, chosen, current_limits())
    name = format or format_of(tree)
    is_here = bool(chosen or (name and FORMATS[name].sign(tree)))
    if not is_here:
        tree, name = _around(tree, format) or (tree, name)
    if not name:
        hint = "" if chosen else "; say where they are with annotations= (--annotations)"
        where = f"{chosen.name}, " if chosen else ""
        raise VistxError(
            f"found no COCO JSON, YOLO text, VOC XML or label masks in {where}{root.name}{hint}"
        )
    dataset = _opened(tree, FORMATS[name], root, split, crowds)
    given = {"annotations": chosen and str(chosen), "format": format, "split": split}
    dataset.options = {key: x for key, x in given.items() if x} | (
        {} if crowds else {"crowds": False}
    )
    dataset.transforms = transforms
    return dataset


def load_folder(path: StrPath, *, is_hasty: bool = False) -> AnnotatedSet | ImageSet:
    """With its labels if it has any. If they cannot be read, its images open and say why."""
    place = clean_path(path)
    if place.is_file() and suffix_of(place.name) in ANNOTATION_SUFFIXES:
        return load_annotated(place)
    if not (os.fspath(path).strip() and place.is_dir()):
        return load_images(path)
    tree, problems = Tree(_existing(place), None, current_limits()), []
    try:
        if name := format_of(tree):
            return _with_the_unlisted(_opened(tree, FORMATS[name], tree.root), tree)
    except VistxError as error:
        problems.append(
            (BadRecord if isinstance(error, Ambiguous) else BadFile)(tree.root.name, str(error))
        )
    if not tree.pictures and not tree.skipped:
        return load_images(path)
    kind = HastyImageSet if is_hasty and len(tree.pictures) > MANY else ImageSet
    return kind(tree.pictures, [*tree.skipped, *problems])


def _with_the_unlisted(dataset: AnnotatedSet, tree: Tree) -> AnnotatedSet:
    """Whoever gave only a folder must learn if some of its images are passed over."""
    if not isinstance(dataset.reading, Masks):
        taken = {*dataset.paths}
        left = [x.name for x in tree.images if x.path not in taken and not is_in_voc_masks(x.name)]
        if left and not dataset.skipped:
            reason = "no annotation file has it, so it is left out; --format none takes all images"
            dataset.skipped += [Unlisted(name, reason) for name in left]
    return dataset


def reopened(dataset: AnnotatedSet) -> AnnotatedSet:
    return load_annotated(dataset.root, transforms=dataset.transforms, **dataset.options)


def _opened(
    tree: Tree, kind: type[Reading], root: Path, split: str | None = None, crowds: bool = True
) -> AnnotatedSet:
    """set/val is read with the rest of `set`, so that it numbers its classes as set/train does."""
    if not tree.is_chosen and _SPLIT_FOLDER.fullmatch(tree.root.name) and _is_in_a_set(tree.root):
        with suppress(VistxError):
            return _read(Tree(tree.root.parent, None, tree.limits), kind(split, crowds), root)
    return _read(tree, kind(split, crowds), root)


def _read(tree: Tree, reading: Reading, root: Path) -> AnnotatedSet:
    with _without_collecting():
        reading.read(tree)
    if len(dataset := AnnotatedSet(tree, reading, root)):
        return dataset
    if reading.split is not None and (reading.splits or not dataset.skipped):
        splits = split_in(root.name) or ", ".join(dataset.splits) or "none"
        raise VistxError(f"split must be one that has images ({splits}), got {reading.split!r}")
    why = "".join(f": {name}: {reason}" for name, reason in dataset.skipped[:1])
    raise VistxError(f"no image in {root.name} has labels that can be read as {reading.title}{why}")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Millions of new lists would keep setting off the cycle collector, which doubles the time."""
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
    if not os.fspath(path).strip() or not (place := clean_path(path)).exists():
        raise VistxError(f"there is no such folder or file; check the path, got {path}")
    return Path(os.path.abspath(place))


def _folder_for(file: Path) -> Path:
    if suffix_of(file.name) in (".yaml", ".yml"):
        return Path(os.path.abspath(root_of(file)))
    return file.parents[1] if file.parent.name.lower().startswith("ann") else file.parent


def _around(tree: Tree, format: str | None) -> tuple[Tree, str] | None:
    """The labels of set/images/train are to be found from `set`."""
    folder = tree.root
    while _IMAGE_FOLDER.fullmatch(folder.name):
        if _is_in_a_set(folder):
            wider = Tree(folder.parent, None, tree.limits)
            if (name := format or format_of(wider)) and FORMATS[name].sign(wider):
                return wider, name
        folder = folder.parent
    return None


def _is_in_a_set(folder: Path) -> bool:
    """By what lies beside it, so that ~/images does not have the whole home folder listed."""
    with suppress(OSError):
        return any(_PART_OF_A_SET.search(x.name) for x in folder.parent.iterdir() if x != folder)
    return False
