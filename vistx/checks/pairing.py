"""Checks that an image and its labels come from files that belong together, the same way up."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath

import numpy as np

from vistx.checks.boxes import fits
from vistx.checks.finding import Mistake
from vistx.checks.labelled import OTHER_SEEDS, LabelledImage, MaskState, is_label_mask, read_picture
from vistx.checks.scales import on_unit_scale
from vistx.data.folders import suffix_of
from vistx.errors import VistxError, dims
from vistx.images.files import SUFFIXES, header_of

_AFFIXES = (
    "masks?|labels?|labelids|seg|segmentation|gt|gtfine|ann|annotation|img|images?|leftimg8bit"
)
_ANNOTATIONS = (".txt", ".xml", ".json", ".csv", ".pts", ".npy", ".npz", ".mat")
_AFFIX = re.compile(rf"(?<![a-z])({_AFFIXES})(?![a-z])|[^\w]|_")
_UNPAINTED = 0.1
"""Of an image. A flip or a change of colour leaves fewer of its pixels as they were."""


def pair_mismatch(image: LabelledImage) -> Iterator[Mistake]:
    """Find a label file that bears the name of another image, so that no naming rule is assumed."""
    path = image.traced.item.path
    if not (path and image.result and image.result.targets):
        return
    opened = [file for file in image.traced.trace.files if file != path]
    for file in opened:
        owner = _owner(file, path, opened)
        if not owner or not _holds_labels(image, file):
            continue
        namesakes = [each for each in opened if _key(each) == _key(file)]
        if any(_is_second_image(image, each) for each in namesakes):
            continue
        if _is_drawn_at_random(image, file):
            continue
        what = f"{_short(path)} is paired with {_short(file)}, which by its name belongs to the "
        what += f"image {os.path.basename(owner)}."
        fix = "Make each label's path from its image's name. Two listings need not be in one order."
        yield Mistake("pair-mismatch", 0, what, fix)
        return


def _owner(file: str, path: str, opened: list[str]) -> str | None:
    """Return the image that `file` is named after, if the one named after `path` was left shut."""
    if _key(file) == _key(path):
        return None
    own = [x for x in _namesakes(path, beside=file) if suffix_of(x) == suffix_of(file)]
    if not own or any(os.path.abspath(each) in own for each in opened):
        return None
    suffixes = {*SUFFIXES, suffix_of(path)}
    return next((x for x in _namesakes(file, beside=path) if suffix_of(x) in suffixes), None)


def _namesakes(file: str, beside: str) -> list[str]:
    paths = _listing(beside).get(_key(file), [])
    return [each for each in paths if each != os.path.abspath(file)]


def _holds_labels(image: LabelledImage, file: str) -> bool:
    """Return whether the item's labels were made from it, though it need not be returned."""
    for history in image.masks:
        if history[0].file == file:
            return not _is_hole(image, history[-1])
    for stages in image.traced.trace.histories.values():
        if stages[0].sample and file in stages[0].sample.files:
            return False  # it is returned as a picture of another kind
    if suffix_of(file) in _ANNOTATIONS:
        return bool(image.seen)
    picture = read_picture(file)
    if not (picture and is_label_mask("", [picture])):
        return False
    if _painted_areas(image):
        return False  # it may be the shape of a hole or of an occluder
    # Inpainting draws its holes from a folder of masks that belong to no image.
    assert image.traced.item.path
    return bool(image.seen) or _have_same_keys(_folder(file), _folder(image.traced.item.path))


def _is_drawn_at_random(image: LabelledImage, file: str) -> bool:
    """Return whether the same image comes without this file under another seed."""
    if not image.under_seed:
        return False
    for seed in range(1, 1 + OTHER_SEEDS):
        other = image.under_seed(seed)
        if other.item.path == image.traced.item.path and file not in other.trace.files:
            return True
    return False


def _painted_areas(image: LabelledImage) -> list[np.ndarray]:
    """Return an (H, W) mask for each of the user's steps that changes only a part of the image."""
    areas = []
    for run in image.traced.image_runs:
        is_alike = run.before.size == run.after.size and run.before.channels == run.after.channels
        if run.stage.effect or run.is_skipped or not is_alike:
            continue
        is_kept = np.isclose(on_unit_scale(run.before), on_unit_scale(run.after), atol=1e-4).all(0)
        if _UNPAINTED < is_kept.mean() < 1:
            areas.append(~is_kept)
    return areas


def _is_hole(image: LabelledImage, mask: MaskState) -> bool:
    """Return whether a step paints over the image within the mask's foreground alone."""
    return any(x.shape == mask.size and mask.plane[x].all() for x in _painted_areas(image))


def _is_second_image(image: LabelledImage, file: str) -> bool:
    picture = read_picture(file)
    loaded = image.traced.loaded
    if not (picture and loaded) or picture.sample.channels not in (3, loaded.channels):
        return False
    return not is_label_mask("", [picture])


def _short(path: str) -> str:
    return "/".join(PurePath(path).parts[-2:])


def _key(path: str) -> str:
    return _AFFIX.sub("", os.path.splitext(os.path.basename(path))[0].lower())


def _listing(file: str) -> dict[str, list[str]]:
    """Return the paths of all files in its folder, by their keys."""
    return _listing_at(*_folder(file))


def _folder(file: str) -> tuple[str, int]:
    """Return a file's folder and the time of its last change, by which listings are kept."""
    folder = os.path.dirname(os.path.abspath(file))
    return folder, os.stat(folder).st_mtime_ns


@lru_cache(16)
def _have_same_keys(first: tuple[str, int], second: tuple[str, int]) -> bool:
    return _listing_at(*first).keys() == _listing_at(*second).keys()


@lru_cache(16)
def _listing_at(folder: str, changed_at: int) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder)):
        paths.setdefault(_key(name), []).append(os.path.join(folder, name))
    return paths


def sideways(image: LabelledImage) -> Iterator[Mistake]:
    loaded, path = image.traced.loaded, image.traced.item.path
    if not (loaded and path and (image.masks or image.seen)) or loaded.size[0] == loaded.size[1]:
        return
    try:
        stored, is_turned = header_of(path)
    except VistxError:
        return
    size, turned = loaded.size, loaded.size[::-1]
    first = image.seen[0].labels if image.seen else None
    boxes = first.boxes if first and first.size == size else None
    by_boxes = boxes is not None and len(boxes) and not fits(boxes, size) and fits(boxes, turned)
    if is_turned and (by_boxes or any(x[0].size == turned for x in image.masks)):
        how = "ignores" if size == stored else "applies"
        what = f"The labels were drawn on a photo of {dims(turned)}, but the loader {how} its EXIF "
        what += f"orientation, and gives it as {dims(size)}."
        upright = "Read it with vistx.read_image, or PIL.ImageOps.exif_transpose."
        fix = (
            upright
            if size == stored
            else "Read it with cv2.IMREAD_IGNORE_ORIENTATION, or with PIL."
        )
        yield Mistake("label-misaligned", 0, what, fix, cause="sideways")
