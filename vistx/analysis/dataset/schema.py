"""Find the names of a dataset's classes and keypoints among its attributes."""

from collections.abc import Mapping, Sequence

from vistx.data.outputs.targets import is_coordinates
from vistx.records.schema import PERSON, Schema, Skeleton

# The search follows `.dataset`, as a Subset has, through this many datasets. That also ends cycles.
_MAX_NESTED_DATASETS = 4
# A list of this many strings or more, under a name such as "keypoints", holds file names.
_MAX_KEYPOINTS = 200


def schema_of(dataset: object) -> Schema:
    """Return what the dataset says about its labels, or else what a dataset inside it says."""
    for _ in range(_MAX_NESTED_DATASETS):
        attributes = _all_attributes(dataset)
        schema = attributes.get("schema")
        if isinstance(schema, Schema):
            # The format is that of the files, and need not be that of the returned boxes.
            return schema._replace(box_format="")

        string_lists = _select_string_lists(attributes)
        classes = string_lists.get("classes") or string_lists.get("class_names") or ()
        skeleton = _find_skeleton(string_lists)
        if classes or skeleton:
            return Schema(classes, skeleton)
        dataset = attributes.get("dataset")
    return Schema()


def _all_attributes(dataset: object) -> dict[str, object]:
    """Return the attributes of an object and of its classes, without running any property."""
    attributes: dict[str, object] = {}
    for holder in (*reversed(type(dataset).__mro__), dataset):
        attributes.update(getattr(holder, "__dict__", {}))
    return attributes


def _select_string_lists(attributes: Mapping[str, object]) -> dict[str, Sequence[str]]:
    """Return the attributes that are lists of strings, by their names in lower case."""
    string_lists: dict[str, Sequence[str]] = {}
    for name, value in attributes.items():
        if isinstance(value, list | tuple) and value and isinstance(value[0], str):
            string_lists[name.lower()] = value
    return string_lists


def _find_skeleton(string_lists: Mapping[str, Sequence[str]]) -> Skeleton | None:
    """Return a skeleton from the first list that names keypoints, or None if no list does."""
    for name, strings in string_lists.items():
        if not is_coordinates(name, value=None) or "box" in name:
            continue
        holds_files = len(strings) >= _MAX_KEYPOINTS or "/" in strings[0]
        if holds_files:
            continue
        if tuple(strings) == PERSON.names:
            return PERSON
        return Skeleton(strings)
    return None
