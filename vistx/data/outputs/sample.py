"""Split what the user's code returns into a main image and its targets, and put it back together.

`(image, 7)`, `(7, image)` and `{"img": image, "label": 7}` all give `image` and `{"label": 7}`. A
`Sample` holds the two together with the image's axes, such as "CHW".
"""

from collections import UserDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

from numpy import ndarray
from torch import Tensor
from torchvision import tv_tensors

from vistx._compat import tree_leaves, tree_map
from vistx.data.outputs.fields import (
    MAX_LIST_LENGTH,
    image_index,
    image_key,
    is_picture,
    is_record,
    members_of,
)
from vistx.records.layout import MAX_CHANNELS, Image, guess_axes, is_image, shape_of
from vistx.records.sample import Sample, are_pathways, group_views

# A target without a key is named after its type.
_NAMES_BY_TYPE: dict[type, str] = {
    tv_tensors.Mask: "masks",
    tv_tensors.BoundingBoxes: "boxes",
    tv_tensors.KeyPoints: "keypoints",
    int: "label",
}
# `pictures_in` runs for each function that a watched dataset calls, so by default it looks no
# deeper than this.
_SEARCH_DEPTH = 4


def split_item(item: object) -> tuple[object, dict[str, object]]:
    """Return an item's main image, and its other values by name in a new dict.

    If the item has no image, the first result is the first element of a tuple or a list, and
    otherwise the item itself.
    """
    if is_record(item):
        item = dict(members_of(item))
    if isinstance(item, Mapping):
        return _split_mapping(item)
    if not isinstance(item, tuple | list) or not item:
        return item, {}

    index = image_index(item)
    other_targets = _name_targets([*item[:index], *item[index + 1 :]])
    # The video model SlowFast takes [slow clip, fast clip], which counts as one image.
    if are_pathways(item[index]):
        return item[index], other_targets
    # The element with the image may be a tuple or a dict itself. ((crop, other_crop), 7) gives
    # `crop` and {"target": other_crop, "label": 7}.
    image, inner_targets = split_item(item[index])
    return image, inner_targets | other_targets


def _split_mapping(item: Mapping[object, object]) -> tuple[object, dict[str, object]]:
    key = image_key(item)
    image = item.get(key, item)
    if key == "pixel_values":  # a Hugging Face processor makes a batch of one
        image = _first_of_batch(image)
    targets = {str(name): value for name, value in item.items() if name != key}
    return image, targets


def _first_of_batch(batch: object) -> object:
    """Return the image in a batch of one, which may be a list. Any other value is unchanged."""
    if isinstance(batch, list) and len(batch) == 1:
        return batch[0]
    return without_batch(batch)


def _name_targets(values: Sequence[object]) -> dict[str, object]:
    """Name the elements of a tuple other than its image. A dict among them is merged in."""
    targets: dict[str, object] = {}
    for position, value in enumerate(values, start=1):
        if isinstance(value, Mapping):
            targets.update(value)
            continue
        name = default_name(value)
        if name in targets:
            name = f"{name} {position}"
        targets[name] = value
    return targets


def default_name(target: object) -> str:
    """Return the name of a target that has no key, such as "boxes" or "target"."""
    return _NAMES_BY_TYPE.get(type(target), "target")


def named_targets(target: object) -> dict[str, object]:
    """Name the values in the `target` of `step(image, target)`: a dict, a tuple or one value."""
    if isinstance(target, tuple):
        return _name_targets(target)
    return _name_targets([target])


def with_image(item: object, image: object, moved: Mapping[str, object] | None = None) -> object:
    """Return a copy of an item's tuples and dicts, with another main image in them.

    Values are replaced by identity, so one object under two keys is replaced under both. Other
    containers, such as a dataclass or a UserDict, are kept as they are.

    Args:
        item: The item, which is not changed.
        image: Replaces the main image.
        moved: Targets that were transformed with the image, by their names in `split_item`. They
            replace the old targets.
    """
    old_image, old_targets = split_item(item)
    if old_image is item:
        return image

    replacements = {}  # by the id of the old value
    if moved:
        for name, old_target in old_targets.items():
            if name in moved:
                replacements[id(old_target)] = moved[name]
    replacements[id(old_image)] = image
    batch = _batch_of_one_in(item)
    if batch is not None:
        replacements[id(batch)] = image[None] if isinstance(image, Tensor | ndarray) else image
    return tree_map(
        lambda leaf: replacements.get(id(leaf), leaf),
        item,
        is_leaf=lambda value: value is old_image,  # it may be a list of clips or crops
    )


def _batch_of_one_in(item: object) -> object:
    """Return the (1, C, H, W) array that `split_item` takes the main image out of, or None."""
    if isinstance(item, tuple | list) and item:
        return _batch_of_one_in(item[image_index(item)])
    if not isinstance(item, dict):
        return None
    batch = item.get("pixel_values")
    return None if without_batch(batch) is batch else batch


def sample_from_item(
    item: object, axes_of: Callable[[Image], str] = guess_axes, *, is_bare: bool = False
) -> Sample | None:
    """Return a Sample of an item's main image and targets, or None if the item has no image.

    Args:
        item: What a dataset or a transform has returned.
        axes_of: Returns the axes of an image, such as "CHW".
        is_bare: Whether the transform was given only an image, so that it cannot have returned
            targets. A tuple of images is then several views of that image, as FiveCrop returns.
    """
    if is_bare:
        sample = _sample_of_views(item, axes_of)
        if sample is not None:
            return sample

    image, targets = split_item(item)
    if is_image(image):
        return Sample(image, axes_of(image), targets=targets)
    sample = _sample_of_views(image, axes_of)  # as for {"image": [crop, crop]}
    if sample is None:
        return None
    return replace(sample, targets=targets)


def _sample_of_views(value: object, axes_of: Callable[[Image], str]) -> Sample | None:
    """Return one Sample for a tuple or a list of images that have the same axes, or else None.

    Its `views` has them all. Its own image is the last, which of SlowFast's two is the full clip.
    """
    if not isinstance(value, tuple | list):
        return None
    images = tree_leaves(value)
    if not images or not all(map(_is_image_and_no_target, images)):
        return None

    if are_pathways(images):
        # The slow clip may have so few frames that they look like channels.
        fast_axes = axes_of(images[-1])
        views = [Sample(image, fast_axes) for image in images]
    else:
        views = [Sample(image, axes_of(image)) for image in images]
    if len({view.axes for view in views}) > 1:
        return None
    return replace(views[-1], views=group_views(views))


def _is_image_and_no_target(value: object) -> bool:
    return is_image(value) and type(value) not in _NAMES_BY_TYPE


def pictures_in(
    value: object, depth: int = _SEARCH_DEPTH, max_members: int = MAX_LIST_LENGTH
) -> list[Image]:
    """Return the images and label masks near the top of a structure, but no table of boxes.

    These are *pictures*. `Image` and `is_image` are wider: they accept a table too.

    Args:
        value: A picture, or nested tuples, lists, dicts and dataclasses.
        depth: How many of those containers to go into.
        max_members: A longer container is skipped, since it may be a whole dataset.
    """
    if isinstance(value, Image):
        return [value] if is_picture(value) else []
    if isinstance(value, UserDict):  # as a Hugging Face processor returns
        value = value.data
    elif is_dataclass(value):
        value = dict(members_of(value))
    if depth == 0 or not isinstance(value, tuple | list | dict) or len(value) > max_members:
        return []

    members: Iterable[object] = value.values() if isinstance(value, dict) else value
    pictures = []
    for member in members:
        pictures += pictures_in(member, depth - 1, max_members)
    return pictures


def without_batch(image: Any) -> Any:
    """Return a batch of one image, (1, C, H, W), as (C, H, W). Any other value is unchanged."""
    shape = shape_of(image)
    if len(shape) == 4 and shape[0] == 1 and shape[1] <= MAX_CHANNELS:
        return image[0]
    return image
