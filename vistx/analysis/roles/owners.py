"""Say which image of an item each of its labels belongs to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from vistx.analysis.roles.pictures import AsRead
from vistx.analysis.roles.verdict import RoleVerdict
from vistx.data.outputs.fields import Field, Keys, is_picture
from vistx.data.outputs.names import file_key
from vistx.data.outputs.targets import SPATIAL_ROLES
from vistx.records.item import Role
from vistx.records.layout import guess_axes
from vistx.records.sample import Sample
from vistx.transforms._sizes import Size


def owners_of(
    fields: Sequence[Field], verdicts: Mapping[str, RoleVerdict], as_read: AsRead | None
) -> dict[str, str]:
    """Return the path of each label's image, by the label's path.

    A label looks for images in its own container, and then in the ones around that. It prefers
    those with which its key shares a word, as "support_mask" does with "support_image". As many
    labels of a kind as there are images pair off in their order, as a clip's frames and masks do.
    Any other label goes to the first image. If it is a picture, it prefers one whose file has the
    name of its own, and then one of its size.

    Args:
        fields: With the main image first.
        verdicts: By path.
        as_read: As for `outputs_of`.
    """
    labels = [each for each in fields if verdicts[each.path].role is not Role.IMAGE]
    images = [each for each in fields if verdicts[each.path].role is Role.IMAGE]
    if not images:
        return {}
    images = [images[0], *(x for x in images[1:] if not verdicts[x.path].holds_measurements)]
    if len(images) == 1:
        return {label.path: images[0].path for label in labels}

    images_below: dict[Keys, list[Field]] = defaultdict(list)
    for image in images:
        for depth in range(len(image.keys)):
            images_below[image.keys[:depth]].append(image)

    kinds: dict[tuple[Keys, Role, Keys], list[Field]] = defaultdict(list)
    for label in labels:
        container = label.keys[:-1]
        while container and container not in images_below:
            container = container[:-1]
        pattern: Keys = tuple(map(_without_number, label.keys[len(container) :]))
        kinds[container, verdicts[label.path].role, pattern].append(label)

    owners = {}
    for (container, role, pattern), alike in kinds.items():
        nearby = images_below[container]
        words = _words(pattern)
        candidates = [x for x in nearby if words & _words(x.keys[len(container) :])] or nearby
        may_pair = role in SPATIAL_ROLES or len(pattern) > 1  # (views, class, index) does not
        if may_pair and len(alike) == len(candidates):
            owners.update({x.path: image.path for x, image in zip(alike, candidates, strict=True)})
        else:
            for label in alike:
                owners[label.path] = _owner(label, candidates, as_read).path
    return owners


def _without_number(key: Hashable) -> str:
    return key.rstrip("0123456789") if isinstance(key, str) else ""


def _words(keys: Keys) -> set[str]:
    text = " ".join(key for key in keys if isinstance(key, str))
    return set(re.findall("[a-z]+", text.lower()))


def _owner(label: Field, candidates: Sequence[Field], as_read: AsRead | None) -> Field:
    pictures = [image for image in candidates if is_picture(image.value)]
    if not is_picture(label.value) or len(candidates) == 1:
        return candidates[0]
    keys = _file_keys(label, as_read)
    namesakes = [image for image in pictures if keys and keys & _file_keys(image, as_read)]
    size = _size(label)
    for image in namesakes or pictures:
        if _size(image) == size:
            return image
    return (namesakes or candidates)[0]


def _file_keys(field: Field, as_read: AsRead | None) -> set[str]:
    original = as_read(field.value) if as_read else None
    return set(map(file_key, original.files)) if original else set()


def _size(field: Field) -> Size:
    return Sample(field.value, guess_axes(field.value)).size
