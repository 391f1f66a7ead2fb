"""The annotation formats that vistx reads, and how the format of a folder is detected.

To add a format, subclass `FormatReader` (see `common/base.py`) and list the class in `READERS`.
Detection, `format=`, `--format` and the messages that name the formats all follow from that list.
"""

from vistx.data.formats.coco.reader import CocoReader
from vistx.data.formats.common.base import FormatReader
from vistx.data.formats.common.reading import Ambiguous
from vistx.data.formats.common.tree import FileTree
from vistx.data.formats.masks.files import is_in_voc_masks
from vistx.data.formats.masks.reader import MaskReader
from vistx.data.formats.voc import VocReader
from vistx.data.formats.yolo.reader import YoloPolygonReader, YoloPoseReader, YoloReader

ReaderClass = type[FormatReader[object]]

READERS: list[ReaderClass] = [
    CocoReader,
    YoloReader,
    VocReader,
    MaskReader,
    YoloPolygonReader,
    YoloPoseReader,
]
"""Every format, in the order in which messages name them. The order gives no priority."""

FORMATS = {reader.name: reader for reader in READERS}
"""The reader for each value of `format=`."""

# The variants "yolo-polygons" and "yolo-poses" are used only if the user names them.
_DETECTED_READERS = [reader for reader in READERS if reader.is_auto_detected]

FILE_KINDS = ", ".join(reader.file_kind for reader in _DETECTED_READERS if reader.file_kind)
"""The kinds of annotation file that are read, for messages: "COCO JSON, YOLO text, VOC XML"."""


def detect_format(tree: FileTree) -> ReaderClass | None:
    """Return the reader of the one format that a folder's files are in, or None if none fits.

    Raises:
        Ambiguous: If several formats fit.
    """
    evidence: dict[ReaderClass, str] = {}
    for reader in _DETECTED_READERS:
        file_name = reader.detect(tree)
        if file_name:
            evidence[reader] = file_name

    # The label masks in SegmentationClass are part of a VOC dataset, and not a second format.
    if VocReader in evidence and is_in_voc_masks(evidence.get(MaskReader, "")):
        del evidence[MaskReader]

    if len(evidence) > 1:
        found = " and ".join(f"{reader.title} ({name})" for reader, name in evidence.items())
        choices = " or ".join(f'format="{reader.name}"' for reader in evidence)
        raise Ambiguous(f"the labels can be read as {found}; choose with {choices} (--format)")
    return next(iter(evidence), None)
