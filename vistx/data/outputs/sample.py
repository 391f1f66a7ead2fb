"""Read a sample out of what the user's code returns."""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

from torchvision import tv_tensors

from vistx._compat import tree_leaves, tree_map
from vistx.data.outputs.fields import (
    MOST_PARTS,
    image_index,
    image_key,
    is_picture,
    is_record,
    members_of,
)
from vistx.records.layout import Image, guess_axes, is_image, shape_of
from vistx.records.sample import Sample, are_pathways, grouped

_TARGET_NAMES: dict[type, str] = {
    tv_tensors.Mask: "masks",
    tv_tensors.BoundingBoxes: "boxes",
    tv_tensors.KeyPoints: "keypoints",
    int: "label",
}


def split_item(item: object) -> tuple[object, dict[str, object]]:
    """Return what stands in the image's place in a tuple or a dict, and the rest by name."""
    if is_record(item):
        item = dict(members_of(item))
    if isinstance(item, Mapping):
        key = image_key(item)
        image = item.get(key, item)
        if key == "pixel_values":  # a processor makes a batch of one
            is_listed = isinstance(image, list) and len(image) == 1
            image = image[0] if is_listed else without_batch(image)
        return image, {str(name): value for name, value in item.items() if name != key}
    if not isinstance(item, tuple | list) or not item:
        return item, {}
    index = image_index(item)
    others = by_name([*item[:index], *item[index + 1 :]])
    if are_pathways(item[index]):
        return item[index], others
    image, targets = split_item(item[index])
    return image, targets | others


def by_name(parts: Sequence[object]) -> dict[str, object]:
    """Return the targets among what follows an image."""
    targets: dict[str, object] = {}
    for place, target in enumerate(parts, 1):
        if isinstance(target, Mapping):
            targets.update(target)
            continue
        name = default_name(target)
        targets[f"{name} {place}" if name in targets else name] = target
    return targets


def default_name(target: object) -> str:
    """Return the name of a target that has no key."""
    return _TARGET_NAMES.get(type(target), "target")


def named_targets(target: object) -> dict[str, object]:
    return by_name(target if isinstance(target, tuple) else [target])


def pictures_in(value: Any, depth: int = 4, most: int = MOST_PARTS) -> list[Image]:
    """Return the images and label masks near the top of a structure, but no table of boxes.

    A list of over `most` members is passed over, since it may be a dataset's whole store.
    """
    if isinstance(value, Image):
        return [value] if is_picture(value) else []
    if isinstance(value, UserDict):
        value = value.data
    elif is_dataclass(value):
        value = dict(members_of(value))
    if not depth or not isinstance(value, tuple | list | dict) or len(value) > most:
        return []
    parts = value.values() if isinstance(value, dict) else value
    return [picture for part in parts for picture in pictures_in(part, depth - 1, most)]


def without_batch(image: Any) -> Any:
    """(1, C, H, W) -> (C, H, W). Anything else stays."""
    shape = shape_of(image)
    return image[0] if len(shape) == 4 and shape[0] == 1 and shape[1] <= 4 else image


def with_image(item: object, image: object, moved: Mapping[str, object] | None = None) -> object:
    """The same tuple or dict around another image, and the targets that have `moved` with it."""
    old, targets = split_item(item)
    new = {id(x): moved[name] for name, x in targets.items() if moved and name in moved}
    new[id(old)] = image
    return image if old is item else tree_map(lambda leaf: new.get(id(leaf), leaf), item)


def interpret(
    item: object, axes_of: Callable[[Image], str] = guess_axes, *, is_bare: bool = False
) -> Sample | None:
    """None if it holds no image.

    What was made from a bare image has no targets, so a list of images alike is then its parts.
    """
    if is_bare and (sample := _of_parts(item, axes_of)):
        return sample
    image, targets = split_item(item)
    if is_image(image):
        return Sample(image, axes_of(image), targets=targets)
    sample = _of_parts(image, axes_of)
    return sample and replace(sample, targets=targets)


def _of_parts(item: object, axes_of: Callable[[Image], str]) -> Sample | None:
    images = tree_leaves(item) if isinstance(item, tuple | list) else []
    if not all(is_image(x) and type(x) not in _TARGET_NAMES for x in images):
        return None
    # The slow pathway may have too few frames to tell them from channels.
    parts = [Sample(x, axes_of(images[-1] if are_pathways(images) else x)) for x in images]
    is_alike = len({part.axes for part in parts}) == 1
    return replace(parts[-1], views=grouped(parts)) if is_alike else None
