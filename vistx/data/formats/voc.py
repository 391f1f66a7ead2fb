"""Pascal VOC XML, beside the images or in a folder of its own."""

from contextlib import suppress
from math import isfinite
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from vistx.data.folders import File
from vistx.data.formats.common.class_lists import listed_classes
from vistx.data.formats.common.names import class_name, split_of_file
from vistx.data.formats.common.objects import Object, target_of
from vistx.data.formats.common.pairing import ImageIndex, Reference, Unpaired
from vistx.data.formats.common.reading import (
    BadFile,
    Reading,
    Record,
    Target,
    Unlisted,
    background_images,
)
from vistx.data.formats.common.splits import listed_splits
from vistx.data.formats.common.tree import OverLimit, Tree, ends_of
from vistx.data.formats.masks.reader import Masks, is_in_voc_masks
from vistx.data.sampling import spread
from vistx.errors import VistxError
from vistx.records.schema import Schema
from vistx.transforms._sizes import Size

NamedBox = tuple[str, list[float]]

_SNIFFED_FILES = 20
_SNIFFED_BYTES = 4096
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LAST_ASCII = b"\x7f"


class Voc(Reading):
    """The reader of Pascal VOC's boxes, and of the label masks that come with them."""

    title = "Pascal VOC"
    box_format = "pascal_voc"

    @classmethod
    def sign(cls, tree: Tree) -> str:
        # Scans of pages come with XML too, as ALTO or PAGE.
        for file in spread(tree.annotations(".xml"), _SNIFFED_FILES):
            ends = ends_of(file, _SNIFFED_BYTES).lower()
            if b"<annotation>" in ends or b"<annotation " in ends:
                return file.name
        return ""

    def read(self, tree: Tree) -> None:
        index = ImageIndex([image for image in tree.images if not is_in_voc_masks(image.name)])
        files = tree.annotations(".xml")
        namesakes = index.pair([Reference.to_namesake(file) for file in files])
        pairs = {file: x for file, x in zip(files, namesakes, strict=True) if isinstance(x, File)}
        paired = set(pairs.values())

        records = []
        for file, image in zip(files, namesakes, strict=True):
            with self.skipping(file):
                root = _parsed(tree, file)
                if root.tag != "annotation":
                    self._pass_over(file, root, has_image=file in pairs)
                    continue
                if isinstance(image, Unpaired):
                    # <filename> is often stale, so it counts only where no image has the stem.
                    image = _written_image(index, file, root, paired) or image
                if isinstance(image, Unpaired):
                    self.report_unpaired(file, image)
                    continue
                pairs[file] = image
                paired.add(image)
                records.append(Record(image, file.name, self._boxes(file, root), _size(root)))

        self.left_out |= paired - {record.image for record in records}
        for image in background_images(tree, list(pairs.items())):
            if image not in self.left_out and not is_in_voc_masks(image.name):
                records.append(Record(image, "", []))
        self._name_classes(tree, {name for record in records for name, _ in record.data})
        splits = listed_splits(tree, self, index)
        self.add_with_backgrounds(
            [record._replace(splits=splits.of(record.image)) for record in records]
        )

    def target(self, record: Record, size: Size) -> Target:
        objects = [Object(self._labels[name], box) for name, box in record.data]
        target = target_of(objects, size)
        mask = self._masks.records.get(record.image.name)
        if mask:
            target |= self._masks.target(mask, size)
        return target

    def _pass_over(self, file: File, root: Element, *, has_image: bool) -> None:
        """Deal with XML of another kind, which is reported if it looks like labels."""
        if has_image:
            raise VistxError(f"Pascal VOC XML starts with <annotation>, got <{root.tag:.40}>")
        self.opened.discard(file)

    def _name_classes(self, tree: Tree, names: set[str]) -> None:
        """Number the classes. SegmentationClass comes along if it has those of the boxes."""
        self._masks = self._label_masks(tree, names)
        if self._masks.records:
            self.schema = self._masks.schema
        else:
            listed = listed_classes(tree, self, sets_ids=True)
            self.schema = Schema([*listed, *sorted(names - set(listed))])
        self._labels = {name: index for index, name in enumerate(self.schema.classes)}

    def _label_masks(self, tree: Tree, names: set[str]) -> Masks:
        masks = Masks(None)
        first = next((image for image in tree.images if is_in_voc_masks(image.name)), None)
        if first is None:
            return masks
        try:
            masks.read(tree)
        except OverLimit:
            raise
        except VistxError as error:
            self.problems.append(BadFile(first.name, f"the label masks are not read: {error}"))
            return Masks(None)
        if masks.records and not names <= set(masks.schema.classes):
            reason = (
                "the label masks are not read, since their classes are not those of the boxes; "
                'format="masks" (--format) reads them'
            )
            self.problems.append(Unlisted(first.name, reason))
            return Masks(None)
        return masks

    def _boxes(self, file: File, root: Element) -> list[NamedBox]:
        boxes = []
        reasons = []
        for element in root.iter("object"):
            try:
                boxes.append(_named_box(element))
            except VistxError as error:
                reasons.append(f"line {element.get('line')}: {error}")
        self.report_bad_objects(file, reasons, len(boxes))
        return boxes


def _parsed(tree: Tree, file: File) -> Element:
    """Parse a file, with its tags in lower case and each element's line as an attribute."""
    data = tree.read(file)
    tree.count_against_limits(file, objects=data.lower().count(b"<object"))
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    declared = "UTF-8"

    def declare(_version: str, encoding: str | None, _standalone: int) -> None:
        nonlocal declared
        declared = encoding or declared

    def refuse(*_: object) -> None:
        line = parser.CurrentLineNumber
        raise VistxError(f"line {line}: it declares an entity, which is refused")

    def start(tag: str, _attributes: object) -> None:
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})

    parser.XmlDeclHandler = declare
    parser.EntityDeclHandler = refuse
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.buffer_text = True
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        reason = f"it is not valid XML: {expat.ErrorString(error.code)}"
        if data[parser.ErrorByteIndex :][:1] > _LAST_ASCII:
            reason = f"its encoding is not {declared:.40}; save it as UTF-8"
        raise VistxError(f"line {error.lineno}: {reason}") from error
    except VistxError:
        raise
    except (ValueError, LookupError) as error:
        raise VistxError(
            f"it declares the encoding {declared:.40}, which Python's XML parser cannot read; "
            "save it as UTF-8, and declare that"
        ) from error
    finally:
        # These handlers hold the parser, which would then wait for the paused cycle collector.
        parser.EntityDeclHandler = parser.StartElementHandler = None
    return builder.close()


def _written_image(index: ImageIndex, file: File, root: Element, paired: set[File]) -> File | None:
    written = (root.findtext("filename") or "").strip()
    (image,) = index.pair([Reference.to_path(written, file.name, split_of_file(file.name))])
    if isinstance(image, File) and image not in paired:
        return image
    return None


def _named_box(element: Element) -> NamedBox:
    name = class_name(element.findtext("name") or "")
    if not name:
        raise VistxError("an object has no <name>")
    return name, [_number(element, f"bndbox/{corner}") for corner in _CORNERS]


def _number(element: Element, path: str) -> float:
    text = element.findtext(path)
    with suppress(ValueError):
        value = float(text or "")
        if isfinite(value):
            return value
    tag = path.rpartition("/")[2]
    raise VistxError(f"<{tag}> must be a number, got {text!r:.40}")


def _size(root: Element) -> Size | None:
    with suppress(VistxError):
        return int(_number(root, "size/height")), int(_number(root, "size/width"))
    return None
