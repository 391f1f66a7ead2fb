"""Open a folder with its labels: `load_annotated` for users, and `load_folder` for vistx's tools.

Both list the folder as a `FileTree`, search it and its surroundings for a format (`search.py`), and
have that format's reader read it (`opening.py`). They differ where that fails: `load_annotated`
raises, and `load_folder` falls back on the images without labels.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.annotated.opening import LabelsOfOtherImages, open_dataset
from vistx.data.annotated.search import find_labels
from vistx.data.folders import clean_path, suffix_of
from vistx.data.formats import FILE_KINDS, FORMATS
from vistx.data.formats.common.reading import BadFile, BadRecord, Unlisted
from vistx.data.formats.common.tree import ANNOTATION_SUFFIXES, YAML_SUFFIXES, FileTree
from vistx.data.formats.masks.files import is_in_voc_masks
from vistx.data.formats.yolo.yaml_paths import find_dataset_root
from vistx.data.image_set import MAX_EAGER_HEADERS, ImageSet, LazyHeaderImageSet, load_images
from vistx.errors import VistxError, check_choice
from vistx.images.files import StrPath, current_limits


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
        path: The folder of the dataset or of its images, a COCO file, or a data.yaml. From a folder
            such as `images/val`, the labels are also looked for in the folders that enclose it.
        annotations: The file or folder with the labels, if it is elsewhere or one of several.
        format: "coco", "yolo", "voc" or "masks", where more than one fits.
        transforms: Called with the image and the target, as a v2 transform is.
        split: The split to open, such as "train" or "val". By default, all are opened together.
        crowds: Whether COCO's crowd regions are among the objects.

    Returns:
        A Dataset with `.names`, `.sizes`, `.classes`, `.splits` and `.skipped`. As far as the
        files have them, a target has "boxes" (N, 4) as XYXY pixels, "labels" (N,), "masks"
        (N, H, W), "keypoints" (N, K, 2) with their "visibility" (N, K), COCO's "iscrowd" (N,),
        and "segmentation" (H, W). Class 0 is a real class, VOC's corners are not shifted by 1,
        and the EXIF orientation is applied. See docs/formats.md for details.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    if split is not None and not isinstance(split, str):
        raise VistxError(f'split must be a name, such as "train", got {split!r}')
    if transforms is not None and not callable(transforms):
        raise VistxError(f"transforms must be callable, got {type(transforms).__name__}")

    root = _existing_path(path)
    chosen_labels = None
    if annotations is not None:
        chosen_labels = _existing_path(annotations)
    elif not root.is_dir():
        chosen_labels = root
        root = _root_for_annotation_file(chosen_labels)

    tree = FileTree(root, chosen_labels, current_limits())
    found = find_labels(tree, FORMATS[format] if format else None)
    if found.reader_class is None:
        raise VistxError(_explain_no_labels(root, chosen_labels, found.unread))
    dataset = open_dataset(found.tree, found.reader_class, root, split=split, keeps_crowds=crowds)
    dataset.transforms = transforms

    # Only what differs from the defaults is kept, since exported scripts repeat these options.
    if chosen_labels:
        dataset.options["annotations"] = str(chosen_labels)
    if format:
        dataset.options["format"] = format
    if split:
        dataset.options["split"] = split
    if not crowds:
        dataset.options["crowds"] = False
    return dataset


def load_folder(path: StrPath, *, lazy_headers: bool = False) -> AnnotatedSet | ImageSet:
    """Open a folder with its labels, or as bare images if it has none that can be read.

    The reason why labels could not be read is then in the result's `.skipped`.

    Args:
        path: A folder, an image or an annotation file.
        lazy_headers: Whether a large folder of bare images reads each header only on demand.
    """
    cleaned = clean_path(path)
    if cleaned.is_file() and suffix_of(cleaned.name) in ANNOTATION_SUFFIXES:
        return load_annotated(cleaned)
    is_blank = not os.fspath(path).strip()
    if is_blank or not cleaned.is_dir():
        return load_images(path)  # it opens a single image, or says what is wrong with the path

    tree = FileTree(_existing_path(cleaned), annotations=None, limits=current_limits())
    problems: list[BadRecord]
    try:
        found = find_labels(tree)
        if found.reader_class is not None:
            dataset = open_dataset(found.tree, found.reader_class, tree.root)
            _report_unlabelled_images(dataset, tree)  # `found.tree` may be of a folder above
            return dataset
        problems = found.unread
    except (
        LabelsOfOtherImages
    ):  # as for `coco/images/test` beside labels for `train`; nothing is wrong
        problems = []
    except VistxError as error:
        problems = [BadFile(tree.root.name, str(error))]

    # Without labels, a labelling tool's previews count as images too, hence `all_images`.
    if not tree.all_images and not tree.skipped:
        return load_images(path)  # it says that there are no images
    skipped = [*tree.skipped, *problems]
    if lazy_headers and len(tree.all_images) > MAX_EAGER_HEADERS:
        return LazyHeaderImageSet(tree.all_images, skipped)
    return ImageSet(tree.all_images, skipped)


def reopen(dataset: AnnotatedSet) -> AnnotatedSet:
    """Open a dataset again with the same arguments, to see its files as they are at present."""
    return load_annotated(dataset.root, transforms=dataset.transforms, **dataset.options)


def _explain_no_labels(root: Path, chosen_labels: Path | None, unread: list[BadRecord]) -> str:
    """Return the message for a folder in which no format was detected."""
    searched = root.name
    if chosen_labels:
        searched = f"{chosen_labels.name}, {root.name}"
    message = f"found no {FILE_KINDS} or label masks in {searched}"
    if unread:
        return f"{message}: {unread[0].name}: {unread[0].reason}"
    if chosen_labels:
        return message
    return f"{message}; say where they are with annotations= (--annotations)"


def _report_unlabelled_images(dataset: AnnotatedSet, tree: FileTree) -> None:
    """Add to `skipped` each image that is left out only because no annotation file has it.

    Someone who gave vistx just a folder may expect to see all of its images.
    """
    if dataset.reader.reports_unlabelled_images:
        return
    accounted_for = set(dataset.paths)
    accounted_for.update(image.path for image in dataset.left_out)  # these have a reason already
    reason = "no annotation file has it, so it is left out; --format none takes all images"
    for image in tree.images:
        if image.path not in accounted_for and not is_in_voc_masks(image.name):
            dataset.skipped.append(Unlisted(image.name, reason))


def _existing_path(path: StrPath) -> Path:
    """Return a user's path as an absolute one. Raise if it is not a path, or does not exist."""
    if not isinstance(path, str | os.PathLike):
        raise VistxError(f"give the path of a folder or a file, got {type(path).__name__}")
    if not os.fspath(path).strip() or not clean_path(path).exists():
        raise VistxError(f"there is no such folder or file; check the path, got {path}")
    return Path(os.path.abspath(clean_path(path)))


def _root_for_annotation_file(file: Path) -> Path:
    """Return the folder in which to look for the images of an annotation file."""
    if suffix_of(file.name) in YAML_SUFFIXES:
        return find_dataset_root(file)
    is_in_annotations_folder = file.parent.name.lower().startswith("ann")
    if is_in_annotations_folder:
        return file.parent.parent
    return file.parent
