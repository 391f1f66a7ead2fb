"""Read the list "images" of a COCO file, and find the file of each image."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from vistx.data.folders import File
from vistx.data.formats.coco.files import RECORD_ERRORS, JsonObject, explain_record_error
from vistx.data.formats.coco.ids import IdTable
from vistx.data.formats.common.names import split_of_file
from vistx.data.formats.common.pairing import ImageIndex, Unpaired
from vistx.data.formats.common.reading import ReadingLog
from vistx.data.formats.common.references import ImageReference
from vistx.errors import VistxError
from vistx.transforms._sizes import Size


@dataclass(slots=True)
class CocoImage:
    """A record of the list "images". It collects its annotations while the file is read.

    Attributes:
        file: The image's file, or None if the image is left out.
        stated_size: The (height, width) in the record, if it has one.
        annotations: The image's good annotations.
        has_bad_annotation: Whether any of its annotations was skipped.
    """

    file: File | None = None
    stated_size: Size | None = None
    annotations: list[JsonObject] = field(default_factory=list)
    has_bad_annotation: bool = False


def read_images(
    json_file: File, records: list[JsonObject], index: ImageIndex, log: ReadingLog
) -> IdTable[CocoImage]:
    """Return the images of a COCO file by their ids, and report the bad records.

    An image that is not found stays in the table without a file, so that its annotations are not
    reported as well.
    """
    images = IdTable[CocoImage]()
    repeated_ids: set[Hashable] = set()
    split = split_of_file(json_file.name)
    # These two are keyed by the record's position in the list.
    references: dict[int, ImageReference] = {}
    errors: dict[int, Exception] = {}

    for position, record in enumerate(records):
        try:
            image_id = record["id"]
            if image_id in images:
                repeated_ids.add(image_id)  # nothing says which of the two the annotations mean
                raise VistxError(f"the id {image_id!r:.40} is repeated; both images are left out")
            images[image_id] = CocoImage(stated_size=_read_size(record))
            references[position] = ImageReference.from_path(
                _read_path(record), json_file.name, split
            )
        except RECORD_ERRORS as error:
            errors[position] = error

    found: set[File] = set()
    # Each result is the image's `File`, or an `Unpaired` error that was not raised.
    results = index.pair(list(references.values()))
    for position, result in zip(references, results, strict=True):
        image_id = records[position]["id"]
        if isinstance(result, Unpaired):
            errors[position] = result
        elif result in found:
            errors[position] = VistxError(f"{result.name!r} is listed twice")
        elif image_id not in repeated_ids:
            found.add(result)
            images[image_id].file = result

    if len(errors) > 1 and not found:
        # The images are probably elsewhere, and one line says that better than thousands.
        first = min(errors)
        example = _describe(first, errors[first])
        reason = f"none of its {len(records):,} images was found ({example})"
        log.report_bad_record(json_file.name, reason)
    else:
        for position in sorted(errors):
            log.report_bad_record(json_file.name, _describe(position, errors[position]))
    return images


def _describe(position: int, error: Exception) -> str:
    return f"images[{position}]: {explain_record_error(error)}"


def _read_path(record: JsonObject) -> str:
    written = record.get("file_name") or record.get("coco_url")
    if not written:
        raise VistxError("it has no file_name")
    return written.strip()


def _read_size(record: JsonObject) -> Size | None:
    try:
        return int(record["height"]), int(record["width"])
    except RECORD_ERRORS:
        return None
