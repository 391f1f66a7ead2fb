"""Checks that an image and its labels come from files that belong together, the same way up."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from numbers import Real

import numpy as np
import torch

from vistx.checks.boxes import fits
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage
from vistx.data.folders import suffix_of
from vistx.errors import VistxError, dims
from vistx.images.files import SUFFIXES, header_of

_AFFIXES = (
    "masks?|labels?|labelids|seg|segmentation|gt|gtfine|ann|annotation|img|images?|leftimg8bit"
)
_AFFIX = re.compile(rf"(?<![a-z])({_AFFIXES})(?![a-z])|[^\w]|_")
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_TEXT, _LONGEST_TEXT, _MOST_NUMBERS = (".txt", ".xml", ".json", ".csv"), 50_000, 5000


def pair_mismatch(image: LabelledImage) -> Iterator[Mistake]:
    """Only if the label file bears the name of another image, so that no naming rule is assumed."""
    path, files = image.traced.item.path, image.traced.trace.files
    labels = [x[0].file for x in image.masks if x[0].file]
    labels += [x for x in files if suffix_of(x) in (".txt", ".xml") and image.seen]
    if not path or not labels or image.is_mixed or _key(path) in map(_key, labels):
        return
    images, others = (_listing(x, os.stat(x).st_mtime_ns) for x in map(_folder, (path, labels[0])))
    if (owner := images.get(_key(labels[0]))) and _key(path) in others:
        names = (os.path.basename(each) for each in (path, labels[0]))
        what = "{} is paired with {}, which by its name belongs to ".format(*names) + f"{owner}."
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


def numbers_of(dataset: object, index: int, files: Sequence[str]) -> list[float]:
    """Those in an item's annotation: in the text files that it opened, or kept by its dataset."""
    found: list[float] = []
    for path in (each for each in files if suffix_of(each) in _TEXT):
        with suppress(OSError), open(path, "rb") as file:
            if len(text := file.read(_LONGEST_TEXT)) < _LONGEST_TEXT:
                found += map(float, re.findall(_NUMBER.encode(), text))
    held = [*getattr(dataset, "__dict__", {}).values()]
    held += [each.imgToAnns for each in held if "imgToAnns" in getattr(each, "__dict__", ())]
    count = len(dataset) if isinstance(dataset, Sequence) or hasattr(dataset, "__len__") else -1
    rows = [x[index] for x in held if isinstance(x, list | tuple) and len(x) == count]
    names = [os.path.basename(each) for each in files if suffix_of(each) in SUFFIXES]
    ids = [x.get("id") if isinstance(x, dict) else x for x in rows]
    keys = [
        index,
        *names,
        *(os.path.splitext(x)[0] for x in names),
        *(x for x in ids if isinstance(x, int | str)),
    ]
    rows += [
        x[key] for x in held if isinstance(x, Mapping) for key in keys[bool(ids) :] if key in x
    ]
    for value in rows:  # which grows
        if len(rows) > _MOST_NUMBERS:
            break
        if isinstance(value, Real) or (isinstance(value, str) and re.fullmatch(_NUMBER, value)):
            found.append(float(value))
        elif isinstance(value, np.ndarray | torch.Tensor) and np.prod(value.shape) < _MOST_NUMBERS:
            rows += value.flatten().tolist()
        elif isinstance(value, Mapping):
            rows += [x for key, x in value.items() if key not in ("segmentation", "keypoints")]
        elif isinstance(value, list | tuple):
            rows += value
    return found
