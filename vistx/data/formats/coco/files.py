"""Find the COCO files among a folder's JSON files, and parse them."""

import re
from collections.abc import Iterator
from typing import Any

from vistx.data.folders import File
from vistx.data.formats.common.json_files import parse_json
from vistx.data.formats.common.names import depth_of
from vistx.data.formats.common.tree import FileTree, read_ends
from vistx.errors import VistxError

JsonObject = dict[str, Any]
"""An object from a user's JSON file. Its values may be of any type until they are checked."""

RECORD_ERRORS = (VistxError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What using a malformed record may raise.

A file can have a million records, so the type of each field is not checked beforehand. A record is
used as if it were right, and these errors are caught.
"""

# A file may have hundreds of MB, so it is recognised by this many bytes at each of its ends.
_SNIFFED_BYTES = 2**15
# The search ends after this many JSON files that are not COCO. The folder then probably has a JSON
# file for each image.
_MAX_OTHER_FILES = 200

_ANY_KEY = re.compile(rb'"(\w+)"\s*:')
_COCO_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def find_coco_files(tree: FileTree) -> Iterator[File]:
    """Yield the JSON files that look like COCO, the topmost first."""
    files = sorted(tree.annotation_files(".json"), key=lambda file: depth_of(file.name))
    if tree.has_chosen_labels and len(files) == 1:
        # The user gave this file as the labels, and should be told what is wrong if it is not COCO.
        yield files[0]
        return

    other_files = 0
    for file in files:
        if _looks_like_coco(read_ends(file, _SNIFFED_BYTES)):
            yield file
            continue
        other_files += 1
        if other_files == _MAX_OTHER_FILES:
            return


def parse_coco_file(tree: FileTree, file: File) -> JsonObject:
    """Return a file's content, which has the list "images", and "annotations" or "categories"."""
    text = tree.read_text(file)
    # Refuse a huge file before it is parsed, by rough estimates: each annotation has a category_id,
    # and most commas follow the x or the y of a vertex.
    objects = text.count('"category_id"')
    vertices = text.count(",") // 2
    tree.count_against_limits(file, objects=objects, vertices=vertices)

    document = parse_json(text)
    if not isinstance(document, dict) or not _has_coco_lists(document):
        raise VistxError('COCO JSON is an object with the lists "images" and "annotations"')
    return document


def explain_record_error(error: Exception) -> str:
    """Return the reason to show for a record that raised one of `RECORD_ERRORS`."""
    if isinstance(error, VistxError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it has no {error}"
    return "it is not as COCO has it"


def _looks_like_coco(ends: bytes) -> bool:
    """Return whether the first and last bytes of a JSON file look like COCO's object labels."""
    keys = set(_ANY_KEY.findall(ends))
    has_annotation_records = bool(keys & {b"caption", b"category_id"})
    has_geometry = bool(keys & {b"bbox", b"segmentation", b"keypoints"})
    if has_annotation_records and not has_geometry:
        return False  # captions, and classes of whole images, have COCO's layout too

    lists = set(_COCO_LIST.findall(ends))
    if keys & {b"file_name", b"category_id"}:
        return bool(lists)
    # With no record in these bytes, "categories" alone is not enough: Label Studio's notes have it.
    return b"categories" in lists and len(lists) > 1


def _has_coco_lists(document: JsonObject) -> bool:
    """Return whether "images", "annotations" and "categories" are lists.

    One of the last two may instead be missing, null or empty.
    """
    if not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    categories = document.get("categories")
    if isinstance(annotations, list):
        return isinstance(categories, list) or not categories
    return isinstance(categories, list) and not annotations
