"""Read Pascal VOC: an XML file for each image, beside it or in a folder of its own.

The corners are kept as they are written, and not shifted from VOC's count from 1. An object that is
marked `difficult` is read like any other.
"""

from contextlib import suppress
from math import isfinite
from typing import NamedTuple
from xml.etree.ElementTree import Element

from vistx.data.folders import File
from vistx.data.formats.common.backgrounds import find_background_images
from vistx.data.formats.common.base import AnnotatedImage, FormatReader
from vistx.data.formats.common.class_lists import read_class_list
from vistx.data.formats.common.names import normalize_class_name, split_of_file
from vistx.data.formats.common.objects import AnnotatedObject, Target, objects_to_target
from vistx.data.formats.common.pairing import ImageIndex, Unpaired
from vistx.data.formats.common.references import ImageReference
from vistx.data.formats.common.splits import read_split_lists
from vistx.data.formats.common.tree import FileTree, OverLimit, read_ends
from vistx.data.formats.common.xml_files import parse_xml
from vistx.data.formats.masks.files import is_in_voc_masks
from vistx.data.formats.masks.reader import MaskReader
from vistx.data.sampling import pick_evenly
from vistx.errors import VistxError
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

# Detection samples this many XML files. More would make every folder with XML slower to open.
_SNIFFED_FILES = 20
# It reads this many bytes at each end of a file.
_SNIFFED_BYTES = 4096

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")

NamedBox = tuple[str, list[float]]
"""An object's class name, and its XYXY corners as the file has them."""


class _ParsedFiles(NamedTuple):
    """The result of parsing all of a dataset's XML files.

    Attributes:
        images: The images whose file could be read.
        image_by_xml: The image of each XML file that has one, even if the file could not be read.
    """

    images: list[AnnotatedImage[list[NamedBox]]]
    image_by_xml: dict[File, File]


class VocReader(FormatReader[list[NamedBox]]):
    """The reader of Pascal VOC's boxes, and of the label masks that come with them."""

    name = "voc"
    title = "Pascal VOC"
    file_kind = "VOC XML"
    box_format = "pascal_voc"

    def __init__(self, split: str | None = None, *, keeps_crowds: bool = True) -> None:
        super().__init__(split, keeps_crowds=keeps_crowds)
        self._class_ids: dict[str, int] = {}
        self._mask_reader: MaskReader | None = None

    @classmethod
    def detect(cls, tree: FileTree) -> str | None:
        # The suffix is not enough: scanned pages come with XML too, in the formats ALTO or PAGE.
        for file in pick_evenly(tree.annotation_files(".xml"), _SNIFFED_FILES):
            ends = read_ends(file, _SNIFFED_BYTES).lower()
            if b"<annotation>" in ends or b"<annotation " in ends:
                return file.name
        return None

    def read(self, tree: FileTree) -> None:
        index = ImageIndex([image for image in tree.images if not is_in_voc_masks(image.name)])
        images, image_by_xml = self._read_files(tree, index)

        # An image whose XML could not be read must not count as background (having no objects).
        labelled = {annotated.image for annotated in images}
        self.log.left_out |= set(image_by_xml.values()) - labelled
        for image in find_background_images(tree, image_by_xml):
            if image not in self.log.left_out and not is_in_voc_masks(image.name):
                images.append(AnnotatedImage(image, source="", labels=[]))

        box_classes = _class_names_in(images)
        self._mask_reader = self._read_label_masks(tree, box_classes)
        self._number_classes(tree, box_classes)

        splits = read_split_lists(tree, self.log, index)
        self.add_with_backgrounds(
            [annotated._replace(splits=splits.splits_of(annotated.image)) for annotated in images]
        )

    def make_target(self, annotated: AnnotatedImage[list[NamedBox]], size: Size) -> Target:
        objects = [AnnotatedObject(self._class_ids[name], box) for name, box in annotated.labels]
        target = objects_to_target(objects, size)
        # VOC has label masks for only some of its images.
        if self._mask_reader and annotated.image.name in self._mask_reader.images:
            masked = self._mask_reader.images[annotated.image.name]
            target |= self._mask_reader.make_target(masked, size)
        return target

    def _read_files(self, tree: FileTree, index: ImageIndex) -> _ParsedFiles:
        """Parse each XML file, and find its image."""
        # A match is the image with the XML file's stem, or else `Unpaired`: why there is none.
        matches = index.pair_label_files(tree.annotation_files(".xml"))
        image_by_xml = {file: match for file, match in matches if isinstance(match, File)}
        taken = set(image_by_xml.values())

        images = []
        for file, match in matches:
            with self.log.reading(file):
                root = _parse_file(tree, file)
                if root.tag != "annotation":
                    self._skip_other_xml(file, root, has_image=file in image_by_xml)
                    continue

                if isinstance(match, Unpaired):
                    # <filename> is often stale, so it counts only where no image has the stem.
                    named_image = _find_named_image(index, file, root)
                    if named_image is None or named_image in taken:
                        self.log.report_unpaired(file, match)
                        continue
                    image_by_xml[file] = named_image
                    taken.add(named_image)

                boxes = self._read_boxes(file, root)
                image = image_by_xml[file]
                images.append(AnnotatedImage(image, file.name, boxes, _read_size(root)))
        return _ParsedFiles(images, image_by_xml)

    def _skip_other_xml(self, file: File, root: Element, *, has_image: bool) -> None:
        """Skip XML of another kind. It is a bad file only if it has the stem of an image."""
        if has_image:
            raise VistxError(f"Pascal VOC XML starts with <annotation>, got <{root.tag:.40}>")
        # This hands the file on to `find_unread_labels`, which reports it if it looks like labels.
        self.log.handled.discard(file)

    def _read_boxes(self, file: File, root: Element) -> list[NamedBox]:
        """Return the good objects of a file, and report the bad ones."""
        boxes = []
        reasons = []
        for element in root.iter("object"):
            try:
                boxes.append(_read_object(element))
            except VistxError as error:
                line_number = element.get("line")  # `parse_xml` has added it
                reasons.append(f"line {line_number}: {error}")
        self.log.report_bad_objects(file, reasons, good_objects=len(boxes))
        return boxes

    def _number_classes(self, tree: FileTree, box_classes: set[str]) -> None:
        """Number the classes as the label masks do, or else in class-list order, then by name."""
        if self._mask_reader:
            self.schema = self._mask_reader.schema
        else:
            listed = read_class_list(tree, self.log, defines_ids=True)
            unlisted = sorted(box_classes - set(listed))
            self.schema = Schema(listed + unlisted)
        self._class_ids = {name: class_id for class_id, name in enumerate(self.schema.classes)}

    def _read_label_masks(self, tree: FileTree, box_classes: set[str]) -> MaskReader | None:
        """Read SegmentationClass, if it exists and its classes include those of the boxes."""
        first_mask = next((image for image in tree.images if is_in_voc_masks(image.name)), None)
        if first_mask is None:
            return None

        mask_reader = MaskReader()
        try:
            mask_reader.read(tree)
        except OverLimit:
            raise
        except VistxError as error:
            self.log.report_bad_file(first_mask.name, f"the label masks are not read: {error}")
            return None

        if not mask_reader.images:
            return None
        if not box_classes <= set(mask_reader.schema.classes):
            reason = (
                "the label masks are not read, since their classes are not those of the boxes; "
                'format="masks" (--format) reads them'
            )
            self.log.report_note(first_mask.name, reason)
            return None
        return mask_reader


def _class_names_in(images: list[AnnotatedImage[list[NamedBox]]]) -> set[str]:
    names = set()
    for annotated in images:
        for name, _ in annotated.labels:
            names.add(name)
    return names


def _parse_file(tree: FileTree, file: File) -> Element:
    data = tree.read_bytes(file)
    tree.count_against_limits(file, objects=data.lower().count(b"<object"))
    return parse_xml(data)


def _find_named_image(index: ImageIndex, file: File, root: Element) -> File | None:
    """Return the image that a file's <filename> names, if there is exactly one."""
    written = (root.findtext("filename") or "").strip()
    reference = ImageReference.from_path(written, file.name, split_of_file(file.name))
    (image,) = index.pair([reference])
    return image if isinstance(image, File) else None


def _read_object(element: Element) -> NamedBox:
    name = normalize_class_name(element.findtext("name") or "")
    if not name:
        raise VistxError("an object has no <name>")
    return name, [_read_number(element, f"bndbox/{tag}") for tag in _CORNER_TAGS]


def _read_number(element: Element, path: str) -> float:
    """Return the finite number at a path below an element, such as "bndbox/xmin", or raise."""
    text = element.findtext(path)
    with suppress(ValueError):
        value = float(text or "")
        if isfinite(value):
            return value
    tag = path.rpartition("/")[2]
    raise VistxError(f"<{tag}> must be a number, got {text!r:.40}")


def _read_size(root: Element) -> Size | None:
    """Return the (height, width) that a file states for its image, or None if it states none."""
    try:
        height = _read_number(root, "size/height")
        width = _read_number(root, "size/width")
    except VistxError:
        return None
    return int(height), int(width)
