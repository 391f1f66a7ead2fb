"""Read what the data.yaml of a YOLO dataset says about its classes, splits and keypoints.

The file may have any name, so every YAML file in the folder is tried.
"""

from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.names import folder_of, split_named_in
from vistx.data.formats.common.reading import Ambiguous, ReadingLog
from vistx.data.formats.common.splits import SplitMembership, read_image_list
from vistx.data.formats.common.tree import ANY_STEM, YAML_SUFFIXES, FileTree
from vistx.data.formats.yolo import yaml_fields
from vistx.data.formats.yolo.lines import PoseShape
from vistx.data.formats.yolo.yaml_fields import SplitPath
from vistx.data.formats.yolo.yaml_paths import SplitPathResolver
from vistx.errors import VistxError
from vistx.records.schema import Skeleton

# At most this many YAML files are tried, the topmost first, so that a folder of them opens quickly.
_MAX_YAML_FILES = 64


class DataYaml(NamedTuple):
    """The content of a data.yaml.

    Attributes:
        source: The name of the file, or "" if the dataset has none.
        class_names: The name of each class id, from `names`.
        class_count: The value of `nc`, or 0.
        splits: The images that `train`, `val` and the like lead to.
        pose_shape: The value of `kpt_shape`, if the dataset has keypoints.
        skeleton: The names of the keypoints, from `kpt_names`.
    """

    source: str
    class_names: dict[int, str]
    class_count: int
    splits: SplitMembership
    pose_shape: PoseShape | None = None
    skeleton: Skeleton | None = None


def read_data_yaml(tree: FileTree, log: ReadingLog) -> DataYaml:
    """Return the content of the folder's data.yaml, which is empty if there is none.

    If there are several, the topmost wins, and the others add the names and splits that it lacks.
    `nc` and the keypoints come from the topmost alone.

    Raises:
        Ambiguous: If two files disagree about the class names, or about the requested split, or if
            that split cannot be found because a file or a path is broken.
    """
    data_yamls = _read_all(tree, log)
    if not data_yamls:
        return DataYaml(source="", class_names={}, class_count=0, splits=SplitMembership())

    merged = data_yamls[0]
    for other in data_yamls[1:]:
        _check_agreement(merged, other, log)
        images_by_split = other.splits.images_by_split | merged.splits.images_by_split
        merged = merged._replace(
            class_names=merged.class_names or other.class_names,
            splits=SplitMembership(images_by_split),
        )
    return merged


def detect_data_yaml(tree: FileTree) -> str | None:
    """Return the name of a YAML file that has classes and leads to images of the folder, if any."""
    unused_log = ReadingLog()  # the problems are reported when the dataset is read
    for data_yaml in _read_all(tree, unused_log):
        has_classes = data_yaml.class_names or data_yaml.class_count
        has_images = any(data_yaml.splits.images_by_split.values())
        if has_classes and has_images:
            return data_yaml.source
    return None


def _check_agreement(first: DataYaml, second: DataYaml, log: ReadingLog) -> None:
    both = f"{first.source} and {second.source}"
    advice = "give one of them in place of the folder"
    if first.class_names and second.class_names and first.class_names != second.class_names:
        raise Ambiguous(f"{both} name the classes differently; {advice}")

    first_splits = first.splits.images_by_split
    second_splits = second.splits.images_by_split
    for split in first_splits.keys() & second_splits.keys():
        if log.is_requested(split) and first_splits[split] != second_splits[split]:
            raise Ambiguous(f'{both} put different images in the split "{split}"; {advice}')


def _read_all(tree: FileTree, log: ReadingLog) -> list[DataYaml]:
    """Read each YAML file that describes a dataset, or only the one that the user has named."""
    files = tree.find_files(ANY_STEM, *YAML_SUFFIXES)[:_MAX_YAML_FILES]
    if tree.has_chosen_yaml:
        files = files[:1]  # `find_files` puts the user's file before all others

    data_yamls = []
    failures = []
    for file in files:
        with log.reading(file):
            try:
                data_yaml = _read_file(tree, log, file)
            except VistxError as error:
                failures.append(f"{file.name}: {error}")
                raise  # the log reports it, and the loop goes on
            if data_yaml is not None:
                data_yamls.append(data_yaml)

    # The broken file may define the split, so the names of the folders cannot be trusted for it.
    if failures and not data_yamls and log.requested_split is not None:
        raise Ambiguous(f"the splits are not known until this is mended: {failures[0]}")
    return data_yamls


def _read_file(tree: FileTree, log: ReadingLog, file: File) -> DataYaml | None:
    """Read one YAML file. Return None if it is of another kind, such as a model's settings."""
    document = yaml_fields.parse_yaml(file)
    split_paths = yaml_fields.read_split_paths(document)
    base_path = yaml_fields.read_base_path(document)
    paths = [split_path.path for split_path in split_paths]
    resolver = SplitPathResolver(tree, file, base_path, paths)
    resolved = {path: resolver.resolve(path) for path in paths}

    leads_to_images = any(name is not None for name in resolved.values())
    # A model's file has nc too, but no splits.
    has_count_and_splits = "nc" in document and bool(split_paths)
    has_labelling_fields = "names" in document or "kpt_shape" in document
    if not (leads_to_images or has_count_and_splits or has_labelling_fields):
        return None

    splits = SplitMembership()
    for split_path in split_paths:
        images = splits.images_by_split.setdefault(split_path.split, set())
        found = resolved[split_path.path]  # a list of images such as "train.txt", or a folder
        if found is None:
            _report_missing_path(tree, log, file, split_path)
        elif found in resolver.lists:
            list_file = resolver.lists[found]
            images |= read_image_list(tree, log, tree.index, list_file, split_path.split)
        else:
            images.update(resolver.images_below[found])

    class_names = yaml_fields.read_class_names(document)
    class_count = yaml_fields.read_class_count(document)
    if class_names and class_count and class_count != len(class_names):
        reason = f"nc is {class_count}, but there are {len(class_names)} names; the names are used"
        log.report_bad_record(file.name, reason)

    pose_shape = yaml_fields.read_pose_shape(document)
    skeleton = yaml_fields.read_skeleton(document) if pose_shape else None
    return DataYaml(file.name, class_names, class_count, splits, pose_shape, skeleton)


def _report_missing_path(
    tree: FileTree, log: ReadingLog, file: File, split_path: SplitPath
) -> None:
    """Report a path that leads to no images, or raise if it is that of the requested split."""
    split, path = split_path
    reason = f"{split}: there are no images at {path!r} in {tree.root.name}"
    if log.is_requested(split):
        raise Ambiguous(f"{file.name}: {reason}; mend that path")
    # People often download only one split. A missing one matters only if the folder has images
    # that the path may have meant.
    if any(split_named_in(folder_of(image.name)) == split for image in tree.images):
        log.report_note(file.name, reason)
