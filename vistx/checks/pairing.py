"""Checks that an image and its labels come from files that belong together, the same way up."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath

from vistx.checks.boxes import fits
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage
from vistx.data.folders import suffix_of
from vistx.errors import VistxError, dims
from vistx.images.files import header_of

_AFFIXES = (
    "masks?|labels?|labelids|seg|segmentation|gt|gtfine|ann|annotation|img|images?|leftimg8bit"
)
_AFFIX = re.compile(rf"(?<![a-z])({_AFFIXES})(?![a-z])|[^\w]|_")


def pair_mismatch(image: LabelledImage) -> Iterator[Mistake]:
    """Only if the label file bears the name of another image, so that no naming rule is assumed."""
    path, files = image.traced.item.path, image.traced.trace.files
    labels = [x[0].file for x in image.masks if x[0].file]
    labels += [x for x in files if suffix_of(x) in (".txt", ".xml") and image.seen]
    if not path or not labels or image.is_mixed or _key(path) in map(_key, labels):
        return
    images, others = (_listing(x, os.stat(x).st_mtime_ns) for x in map(_folder, (path, labels[0])))
    if (owner := images.get(_key(labels[0]))) and _key(path) in others:
        names = ("/".join(PurePath(each).parts[-2:]) for each in (path, labels[0]))
        what = (
            "{} is paired with {}, which by its name belongs to the image ".format(*names)
            + f"{owner}."
        )
        fix = "Make each label's path from its image's name. Two listings need not be in one order."
        yield Mistake("pair-mismatch", 0, what, fix)


def _folder(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))


def _key(path: str) -> str:
    return _AFFIX.sub("", os.path.splitext(os.path.basename(path))[0].lower())


@lru_cache(16)
def _listing(folder: str, changed_at: int) -> dict[str, str]:
    return {_key(name): name for name in sorted(os.listdir(folder), reverse=True)}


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
