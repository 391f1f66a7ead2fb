"""Find the names of a dataset's classes and keypoints among its attributes."""

from collections.abc import Sequence

from vistx.data.outputs.targets import is_coordinates
from vistx.records.schema import PERSON, Schema, Skeleton

_MAX_WRAPPERS = 4
# A longer list of words under such a name holds files.
_MAX_KEYPOINTS = 200


def schema_of(dataset: object) -> Schema:
    """Return what the dataset says of its labels, or else what a dataset that it wraps says."""
    for _ in range(_MAX_WRAPPERS):
        attributes: dict[str, object] = {}
        for holder in (*reversed(type(dataset).__mro__), dataset):
            attributes.update(getattr(holder, "__dict__", {}))
        schema = attributes.get("schema")
        if isinstance(schema, Schema):
            return schema._replace(box_format="")

        word_lists: dict[str, Sequence[str]] = {}
        for name, value in attributes.items():
            if isinstance(value, list | tuple) and value and isinstance(value[0], str):
                word_lists[name.lower()] = value
        classes = word_lists.get("classes") or word_lists.get("class_names") or ()
        skeleton = _skeleton(word_lists)
        if classes or skeleton:
            return Schema(classes, skeleton)
        dataset = attributes.get("dataset")
    return Schema()


def _skeleton(word_lists: dict[str, Sequence[str]]) -> Skeleton | None:
    for name, words in word_lists.items():
        names_points = is_coordinates(name, None) and "box" not in name
        if names_points and len(words) < _MAX_KEYPOINTS and "/" not in words[0]:
            return PERSON if tuple(words) == PERSON.names else Skeleton(words)
    return None
