"""Parse a data.yaml, and check the fields that vistx uses: classes, splits and keypoints."""

from contextlib import suppress
from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import normalize_class_name, split_named_in, stem_of
from vistx.data.formats.common.tree import read_text
from vistx.data.formats.yolo.lines import PoseShape
from vistx.errors import VistxError
from vistx.records.schema import Skeleton

YamlMapping = dict[str, object]
"""A mapping from a YAML file. Its values are strings, lists and mappings, and never numbers."""

# These limits keep a malicious file from using much time or memory.
MAX_CLASSES = 100_000
_MAX_FILE_BYTES = 2**20
_MAX_PATHS_PER_SPLIT = 64
_MAX_KEYPOINTS = 3000
_MAX_KEYPOINT_DIGITS = len(str(_MAX_KEYPOINTS))
# This limits a name or a path, which YAML's aliases could otherwise repeat into gigabytes.
_MAX_TEXT_LENGTH = 1000

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "minival")
# The loader leaves "no value" as text. "None" is what a Python script writes for it.
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_MERGE_KEY = "<<"


class SplitPath(NamedTuple):
    """The path of a folder or a list file that a data.yaml gives for a split, with no backslash."""

    split: str
    path: str


def parse_yaml(file: File) -> YamlMapping:
    """Return the mapping at the top of a YAML file. It is empty if the file holds anything else."""
    # Imported late, so that the rest of vistx runs on a machine that has only torch.
    import yaml

    text = read_text(file, _MAX_FILE_BYTES)
    # Every YAML file is tried, and others may well be empty. One named like data.yaml should not.
    if not text.strip() and "data" in stem_of(file.name):
        raise VistxError("the file is empty")
    try:
        # BaseLoader makes only strings, lists and dicts. It runs no code, and `no` is not False.
        # YAML forbids tabs as indentation, but people type them.
        document = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = f"it is not valid YAML: {getattr(error, 'problem', '')}"
        mark = getattr(error, "problem_mark", None)
        if mark:
            reason = f"line {mark.line + 1}: {reason}"
        raise VistxError(reason) from error

    if not isinstance(document, dict):
        return {}
    return _apply_merge_keys(document)


def read_base_path(document: YamlMapping) -> str:
    """Return the field `path`, at which the paths of the splits start, or "" if there is none."""
    return _as_text(document.get("path")).replace("\\", "/")


def read_split_paths(document: YamlMapping) -> list[SplitPath]:
    """Return the paths in fields such as `train` and `val`. A field has one path, or a list."""
    split_paths = []
    for key in _SPLIT_KEYS:
        value = document.get(key)
        values = value if isinstance(value, list) else [value]
        if len(values) > _MAX_PATHS_PER_SPLIT:
            raise VistxError(
                f"{key} has at most {_MAX_PATHS_PER_SPLIT:,} paths, got {len(values):,}"
            )

        split = split_named_in(key) or key  # "valid" becomes "val", and "minival" stays
        distinct_paths = dict.fromkeys(map(_as_text, values))
        for path in distinct_paths:
            if path:
                split_paths.append(SplitPath(split, path.replace("\\", "/")))
    return split_paths


def read_class_names(document: YamlMapping) -> dict[int, str]:
    """Return the name of each class id, from the field `names`, which is a list or a mapping."""
    names = document.get("names")
    if not names or names in _NULLS:
        return {}
    if isinstance(names, list):
        names = {str(class_id): name for class_id, name in enumerate(names)}

    message = "names must be a list of texts, or have one under each class's number"
    if not isinstance(names, dict):
        raise VistxError(message)

    names_by_id = {}
    for key, name in _apply_merge_keys(names).items():
        if not _is_class_id(key) or not isinstance(name, str):
            raise VistxError(message)
        _check_length(name)
        names_by_id[int(key)] = normalize_class_name(name) or key
    return names_by_id


def read_class_count(document: YamlMapping) -> int:
    """Return the field `nc`, or 0 if it is missing. A bad value gives 0 too if `names` exists."""
    written = _as_text(document.get("nc")) or "0"
    with suppress(ValueError):
        count = float(written)
        if count.is_integer() and 0 <= count <= MAX_CLASSES:
            return int(count)
    if document.get("names"):
        return 0
    raise VistxError(f"nc must be the number of classes, got {written!r:.40}")


def read_pose_shape(document: YamlMapping) -> PoseShape | None:
    """Return the field `kpt_shape`, such as [17, 3], or None if there is none."""
    match document.get("kpt_shape"):
        case None:
            return None
        case [str(count), "2" | "3" as numbers_per_point] if _is_keypoint_count(count):
            return PoseShape(int(count), int(numbers_per_point))
    raise VistxError("kpt_shape must be the number of keypoints, and 2 or 3")


def read_skeleton(document: YamlMapping) -> Skeleton | None:
    """Return the keypoints' names from the field `kpt_names`. Only its first class is used."""
    names_by_class = document.get("kpt_names")
    if not isinstance(names_by_class, dict):
        return None
    first_names = next(iter(names_by_class.values()), None)
    if not isinstance(first_names, list):
        return None

    names = []
    for name in first_names[:_MAX_KEYPOINTS]:
        if isinstance(name, str):
            _check_length(name)
            names.append(normalize_class_name(name))
    return Skeleton(names) if names else None


def _apply_merge_keys(mapping: YamlMapping) -> YamlMapping:
    """Return a mapping with the fields that `<<: *base` merges in, which BaseLoader ignores.

    A mapping's own fields win over merged ones, and in `<<: [*a, *b]`, those of `a` win.
    """
    merged: YamlMapping = {}
    visited_ids = set()  # aliases can repeat a mapping without end
    stack: list[object] = [mapping]
    while stack:
        node = stack.pop()
        if id(node) in visited_ids:
            continue
        visited_ids.add(id(node))
        if isinstance(node, list):
            stack.extend(reversed(node))
        elif isinstance(node, dict):
            merged = node | merged
            stack.append(node.get(_MERGE_KEY))
    merged.pop(_MERGE_KEY, None)
    return merged


def _as_text(value: object) -> str:
    """Return a value if it is text, and "" if it is null, a list or a mapping."""
    if not isinstance(value, str) or value in _NULLS:
        return ""
    _check_length(value)
    return value


def _check_length(text: str) -> None:
    if len(text) > _MAX_TEXT_LENGTH:
        raise VistxError(f"a name or a path has at most {_MAX_TEXT_LENGTH:,} letters, got more")


def _is_class_id(text: str) -> bool:
    # The length is tested first, since int() refuses thousands of digits.
    return text.isdecimal() and len(text) < _MAX_TEXT_LENGTH and int(text) < MAX_CLASSES


def _is_keypoint_count(text: str) -> bool:
    if not text.isdecimal() or len(text) > _MAX_KEYPOINT_DIGITS:
        return False
    return 0 < int(text) <= _MAX_KEYPOINTS
