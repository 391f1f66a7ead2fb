"""Run a format's reader over a dataset, check the result, and wrap it in a Dataset."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vistx.data.annotated.dataset import AnnotatedSet
from vistx.data.annotated.sniffing import is_named_for_labels
from vistx.data.annotated.surroundings import whole_dataset_of_split
from vistx.data.annotated.unread import drop_false_backgrounds, find_unread_labels
from vistx.data.formats import ReaderClass
from vistx.data.formats.common.base import FormatReader
from vistx.data.formats.common.splits import check_is_one_fold
from vistx.data.formats.common.tree import FileTree
from vistx.errors import VistxError


class LabelsOfOtherImages(VistxError):
    """The labels above the user's folder are valid, but are all for images outside that folder.

    `load_folder` then opens the bare images, and reports nothing.
    """


def open_dataset(
    tree: FileTree,
    reader_class: ReaderClass,
    root: Path,
    *,
    split: str | None = None,
    keeps_crowds: bool = True,
) -> AnnotatedSet:
    """Read a dataset in one format, and return the Dataset of its images below `root`.

    Args:
        tree: The files in which the labels were found.
        reader_class: The format.
        root: The folder that the user gave. It is the root of `tree`, or is below that, as
            `coco/images/val` is if its labels were found in `coco`.
        split: The split to open, or None for all.
        keeps_crowds: Whether COCO's crowd regions are among the objects.

    Raises:
        LabelsOfOtherImages: If all the labelled images are outside `root`.
        VistxError: If no image is left, or the files can be read in several ways.
    """
    # `pets/val` is read with the rest of `pets`, so that its class ids match those of `pets/train`.
    parent_tree = whole_dataset_of_split(tree)
    if parent_tree:
        with suppress(VistxError):  # the split may still open by itself
            return _read_dataset(parent_tree, reader_class(split, keeps_crowds=keeps_crowds), root)
    return _read_dataset(tree, reader_class(split, keeps_crowds=keeps_crowds), root)


def _read_dataset(tree: FileTree, reader: FormatReader[object], root: Path) -> AnnotatedSet:
    with _cycle_collector_paused():
        reader.read(tree)

    # "train" must not join `fold1/train` and `fold2/train` of a cross-validation.
    check_is_one_fold(reader.log, (annotated.source for annotated in reader.images.values()))
    # An image with no YOLO file, but with an XML file beside it, is not an image without objects.
    drop_false_backgrounds(tree, reader)

    is_wider_than_root = tree.root != root
    for problem in find_unread_labels(tree, reader):
        # The folders above the user's may have unrelated files, so only label-like names count.
        if not is_wider_than_root or is_named_for_labels(problem.name):
            reader.log.problems.append(problem)

    dataset = AnnotatedSet(tree, reader, root)
    _check_is_usable(dataset, reader, is_wider_than_root=is_wider_than_root)
    return dataset


def _check_is_usable(
    dataset: AnnotatedSet, reader: FormatReader[object], *, is_wider_than_root: bool
) -> None:
    """Raise if a dataset has no images, or has no labels because every label file failed."""
    # A problem's `name` is that of its file. A failure is a problem that cost the whole file.
    failures = [problem for problem in reader.log.problems if problem.name in reader.log.failed]
    have_all_files_failed = bool(failures) and not reader.has_labels
    if len(dataset) > 0 and not have_all_files_failed:
        return

    first_cause = ""
    causes = [*failures, *dataset.skipped]
    if causes:
        first_cause = f": {causes[0].name}: {causes[0].reason}"

    if reader.split is not None and reader.has_labels and not reader.images:
        splits = ", ".join(dataset.splits) or "none"
        raise VistxError(
            f"split must be one that has images ({splits}), got {reader.split!r}{first_cause}"
        )

    folder = dataset.root.name
    message = f"no image in {folder} has labels that can be read as {reader.title}{first_cause}"
    if is_wider_than_root and reader.has_labels and not failures:
        raise LabelsOfOtherImages(message)
    raise VistxError(message)


@contextmanager
def _cycle_collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which parsing millions of lists would keep triggering."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Once enabled, the collector would go through all the new objects. Freezing and unfreezing
        # spares that, by moving them to the oldest generation.
        has_user_frozen_objects = gc.get_freeze_count() > 0  # those must stay frozen
        if not has_user_frozen_objects:
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
