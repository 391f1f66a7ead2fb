"""Decide which image of an item each of its labels belongs to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from vistx.analysis.roles.item_picture import AsRead
from vistx.analysis.roles.verdict import RoleVerdict
from vistx.data.outputs.fields import Field, Keys, is_picture
from vistx.data.outputs.names import file_key
from vistx.data.outputs.targets import SPATIAL_ROLES
from vistx.records.item import Role
from vistx.records.sample import guess_size


class _LabelKind(NamedTuple):
    """Labels of one kind, such as "mask1" and "mask2", differ only in the numbers in their keys.

    Attributes:
        container: The keys of the nearest container around the label that also holds images.
        role: The label's role.
        pattern: The label's remaining keys, without their numbers.
    """

    container: Keys
    role: Role
    pattern: Keys


def find_owners(
    fields: Sequence[Field], verdicts: Mapping[str, RoleVerdict], as_read: AsRead | None
) -> dict[str, str]:
    """Return the path of each label's image, by the label's path.

    1. The candidates are the images in the label's own container, or in the nearest one around it.
    2. Images whose key shares a word with the label's are preferred, as "support_image" is for
       "support_mask".
    3. If there are as many labels of one kind as candidates, they pair off in order, as a clip's
       frames and masks do.
    4. Any other label goes to the first candidate. A picture prefers an image whose file has the
       same name, and then an image of its own size.

    Args:
        fields: The item's values, with the main image first.
        verdicts: The role of each field, by its path.
        as_read: As for `outputs_of`.
    """
    labels = []
    images: list[Field] = []
    for field in fields:
        verdict = verdicts[field.path]
        if verdict.role is not Role.IMAGE:
            labels.append(field)
        elif not images or not verdict.holds_measurements:  # a further depth map has no labels
            images.append(field)
    if not images:
        return {}
    if len(images) == 1:
        return {label.path: images[0].path for label in labels}

    images_by_container: dict[Keys, list[Field]] = defaultdict(list)
    for image in images:
        for depth in range(len(image.keys)):
            images_by_container[image.keys[:depth]].append(image)

    labels_by_kind: dict[_LabelKind, list[Field]] = defaultdict(list)
    for label in labels:
        container = label.keys[:-1]
        while container and container not in images_by_container:
            container = container[:-1]
        pattern = tuple(map(_without_number, label.keys[len(container) :]))
        labels_by_kind[_LabelKind(container, verdicts[label.path].role, pattern)].append(label)

    owners = {}
    for kind, alike in labels_by_kind.items():
        candidates = _candidates(kind, images_by_container[kind.container])
        # In (views, class, index), the two numbers do not pair off with two views.
        may_pair = kind.role in SPATIAL_ROLES or len(kind.pattern) > 1
        if may_pair and len(alike) == len(candidates):
            for label, image in zip(alike, candidates, strict=True):
                owners[label.path] = image.path
        else:
            for label in alike:
                owners[label.path] = _likeliest_owner(label, candidates, as_read).path
    return owners


def _candidates(kind: _LabelKind, nearby: list[Field]) -> list[Field]:
    """Return the nearby images whose keys share a word with these labels', or else all of them."""
    words = _words(kind.pattern)
    depth = len(kind.container)
    return [image for image in nearby if words & _words(image.keys[depth:])] or nearby


def _without_number(key: Hashable) -> str:
    return key.rstrip("0123456789") if isinstance(key, str) else ""


def _words(keys: Keys) -> set[str]:
    text = " ".join(key for key in keys if isinstance(key, str))
    return set(re.findall("[a-z]+", text.lower()))


def _likeliest_owner(label: Field, candidates: Sequence[Field], as_read: AsRead | None) -> Field:
    """Return the first candidate, unless the label is a picture whose file or size tells more."""
    pictures = [image for image in candidates if is_picture(image.value)]
    if not is_picture(label.value) or len(candidates) == 1:
        return candidates[0]
    keys = _file_keys(label, as_read)
    same_name = [image for image in pictures if keys and keys & _file_keys(image, as_read)]
    size = guess_size(label.value)
    for image in same_name or pictures:
        if guess_size(image.value) == size:
            return image
    return (same_name or candidates)[0]


def _file_keys(field: Field, as_read: AsRead | None) -> set[str]:
    original = as_read(field.value) if as_read else None
    if original is None:
        return set()
    return set(map(file_key, original.files))
