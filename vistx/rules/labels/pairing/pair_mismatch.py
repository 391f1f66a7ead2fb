"""The rule pair-mismatch reports an item that reads the label file of another image."""

import os
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from vistx.analysis.roles.label_masks import is_label_mask
from vistx.data.folders import suffix_of
from vistx.data.outputs.names import file_key
from vistx.records.finding import Level
from vistx.records.item import Role, source_files
from vistx.rules.labels.alignment.cases import OUT_OF_PLACE
from vistx.rules.labels.boxes.box_outside import BoxOutside
from vistx.rules.labels.examples import WITH_MASKS
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.label_size import LabelSize
from vistx.rules.labels.masks.state import MaskState, read_picture
from vistx.rules.labels.pairing.file_names import are_in_matching_folders, find_other_owner
from vistx.rules.rule import Docs, Scope
from vistx.rules.scales import on_unit_scale
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Violation

_ANNOTATION_SUFFIXES = (".txt", ".xml", ".json", ".csv", ".pts", ".npy", ".npz", ".mat")
# A step that paints over a part of an image leaves more than this share of it unchanged. A flip or
# a change of colour leaves less.
_MIN_UNPAINTED_SHARE = 0.1
# Values in 0..1 that differ by less count as unchanged, which allows for a change of type.
_SAME_VALUE = 1e-4
_FIX = "Make each label's path from its image's name. Two listings need not be in one order."


class PairMismatch(FollowedLabelsRule):
    """Compare the names of the files that an item opens with the name of its image."""

    code = "pair-mismatch"
    level = Level.ERROR
    scope = Scope.ITEM
    supersedes = supersedes_in_set = (LabelSize, *OUT_OF_PLACE, BoxOutside)
    docs = Docs(
        summary="An item reads the label file of another image.",
        finds="""
            An item reads the label file that bears another image's name, and its own exists. The
            file need not be returned: boxes may be made from it.
        """,
        why="""
            The model is trained on labels that have nothing to do with the picture. It usually
            comes from two listings of folders that are in different orders.
        """,
        example=WITH_MASKS
        + """
            def prepare(image, mask):
                return image, np.array(mask)

            masks.reverse()  # os.listdir and glob give files in any order
            findings = vistx.diagnose(Parks())
        """,
        fix="""
            masks = [SAMPLE_SETS[MASKS] / "masks" / f"{path.stem}.png" for path in images]
            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="""
            An unpaired second image, and a file that may be a hole or an occluder: one that is
            drawn at random, one within which the image is painted over, or one that is not
            returned while any part of the image is painted over.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        labelled = image.shared(LabelledImage)
        path = image.item.path
        if not (path and labelled.result and labelled.result.targets):
            return
        opened = [file for file in image.trace.files if file != path]
        for file in opened:
            owner = find_other_owner(file, path, opened)
            if not owner or not _holds_labels(labelled, file, path):
                continue
            namesakes = [other for other in opened if file_key(other) == file_key(file)]
            if any(_is_second_image(image, namesake) for namesake in namesakes):
                continue
            if _is_drawn_at_random(labelled, file):
                continue
            message = (
                f"{_folder_and_name(path)} is paired with {_folder_and_name(file)}, which by its "
                f"name belongs to the image {os.path.basename(owner)}."
            )
            paths = tuple(mask.path for mask in labelled.masks if mask.first.file == file)
            paths = paths or image.first_label(Role.BOXES)
            yield Violation(PairMismatch, LOADING, message, _FIX, labels=paths)
            return


def _holds_labels(image: LabelledImage, file: str, image_file: str) -> bool:
    """Return whether the item's labels were made from a file, though it need not be returned."""
    for history in image.masks:
        if history.first.file == file:
            return not _is_hole(image.traced, history.last)
    for output in image.traced.trace.record.outputs.values():
        if output.stages and file in source_files(output.stages):
            return False  # it is returned as a picture of another kind
    if suffix_of(file) in _ANNOTATION_SUFFIXES:
        return bool(image.snapshots)
    picture = read_picture(file)
    if not (picture and is_label_mask("", picture.sample)):
        return False
    if _painted_areas(image.traced):
        return False  # it may be the shape of a hole or of an occluder
    # Inpainting draws its holes from a folder of masks that belong to no image.
    return bool(image.snapshots) or are_in_matching_folders(file, image_file)


def _is_second_image(image: TracedImage, file: str) -> bool:
    """Return whether a file is an ordinary picture, such as an image from another domain."""
    picture = read_picture(file)
    if not (picture and image.loaded) or picture.sample.channels not in (3, image.loaded.channels):
        return False
    return not is_label_mask("", picture.sample)


def _is_drawn_at_random(image: LabelledImage, file: str) -> bool:
    """Return whether the same image comes without this file under another seed."""
    for other in image.under_other_seeds():
        is_same_image = other.traced.item.path == image.traced.item.path
        if is_same_image and file not in other.traced.trace.files:
            return True
    return False


def _is_hole(image: TracedImage, mask: MaskState) -> bool:
    """Return whether a step paints over the image within the mask's foreground alone."""
    return any(area.shape == mask.size and mask.plane[area].all() for area in _painted_areas(image))


def _painted_areas(image: TracedImage) -> list[np.ndarray]:
    """Return an (H, W) mask for each of the user's steps that changes only a part of the image."""
    areas = []
    for run in image.image_runs:
        keeps_shape = (
            run.before.size == run.after.size and run.before.channels == run.after.channels
        )
        if run.stage.effect or run.is_skipped or not keeps_shape:
            continue
        is_same = np.isclose(on_unit_scale(run.before), on_unit_scale(run.after), atol=_SAME_VALUE)
        is_kept = is_same.all(axis=0)
        if _MIN_UNPAINTED_SHARE < is_kept.mean() < 1:
            areas.append(~is_kept)
    return areas


def _folder_and_name(path: str) -> str:
    return "/".join(PurePath(path).parts[-2:])
