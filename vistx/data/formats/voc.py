"""Pascal VOC XML, beside the images or in a folder of its own."""

from contextlib import suppress
from math import isfinite
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from vistx.data.folders import File
from vistx.data.formats.masks import Masks, is_in_voc_masks
from vistx.data.formats.objects import Object, target_of
from vistx.data.formats.reading import BadRecord, Reading, Record, Target
from vistx.data.formats.tree import Tree, by_stem, partner, stem_of
from vistx.data.formats.voc_sets import image_sets
from vistx.data.schema import Schema
from vistx.errors import VistxError
from vistx.transforms._sizes import Size

_SNIFFED_FILES = 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc(Reading):
    title, box_format = "Pascal VOC", "pascal_voc"

    @classmethod
    def sign(cls, tree: Tree) -> str:
        """Scans of pages come with XML too, as ALTO or PAGE."""
        files = tree.annotations(".xml")
        for file in files[:: len(files) // _SNIFFED_FILES + 1]:
            with suppress(OSError), open(file.path, "rb") as opened:
                head = opened.read(4096).replace(b"\0", b"").lower()
                if b"<annotation>" in head or b"<annotation " in head:
                    return file.name
        return ""

    def read(self, tree: Tree) -> None:
        images = by_stem(x for x in tree.images if not is_in_voc_masks(x.name))
        named, records = dict[File, File](), list[Record]()
        for file in tree.annotations(".xml"):
            with suppress(VistxError):
                named[file] = partner(images.get(stem_of(file.name), ()), file.name)
        paired = set(named.values())  # with those of damaged files, which are no background
        for file in tree.annotations(".xml"):
            with self.skipping(file):
                if (root := _parsed(tree, file)).tag == "annotation":
                    paired.add(image := named.get(file) or _written_image(tree, file, root, paired))
                    records.append(Record(image, file.name, self._objects(file, root), _size(root)))
        records += [Record(image, "", []) for image in self.unlabelled(tree, paired)]
        self._name_classes(tree, {name for record in records for name, _ in record.data})
        splits = image_sets(tree, "main")
        for record in records:
            self.add(record._replace(splits=splits.get(stem_of(record.image.name), ())))

    def target(self, record: Record, size: Size) -> Target:
        target = target_of([Object(self._labels[name], box) for name, box in record.data], size)
        mask = self._masks.records.get(record.image.name)
        return target | (self._masks.target(mask, size) if mask else {})

    def _name_classes(self, tree: Tree, names: set[str]) -> None:
        """SegmentationClass comes along if its classes are known to be those of the boxes."""
        self._masks = masks = Masks(None)
        if any(is_in_voc_masks(image.name) for image in tree.images):
            with suppress(VistxError):
                masks.read(tree)
        if masks.records and names <= set(masks.schema.classes):
            self.schema = masks.schema
        else:
            masks.records.clear()
            listed = self.listed_classes(tree)
            self.schema = Schema([*listed, *sorted(names - set(listed))])
        self._labels = {name: index for index, name in enumerate(self.schema.classes)}

    def _objects(self, file: File, root: Element) -> list[tuple[str, list[float]]]:
        objects = []
        for each in root.findall("object"):
            with self.skipping(file, BadRecord, f"line {each.get('line')}: "):
                if not (name := (each.findtext("name") or "").strip()):
                    raise VistxError("an object has no <name>")
                objects.append((name, [_number(each, f"bndbox/{x}") for x in _CORNERS]))
        return objects


def _parsed(tree: Tree, file: File) -> Element:
    """With tags in lower case, and each element's line as an attribute."""
    data, builder, parser = tree.read(file), TreeBuilder(), expat.ParserCreate()
    tree.take(file, objects=data.lower().count(b"<object"))

    def refuse(*_: object) -> None:
        raise VistxError(
            f"line {parser.CurrentLineNumber}: it declares an entity, which is refused"
        )

    def start(tag: str, _: object) -> None:
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})

    parser.EntityDeclHandler, parser.StartElementHandler = refuse, start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise VistxError(f"line {error.lineno}: it is not valid XML in UTF-8: {reason}") from error
    except VistxError:
        raise
    except (ValueError, LookupError) as error:
        raise VistxError(f"its encoding cannot be read; save it as UTF-8 ({error})") from error
    return builder.close()


def _written_image(tree: Tree, file: File, root: Element, paired: set[File]) -> File:
    """<filename> is often stale, so it counts only where no image has the file's own name."""
    with suppress(VistxError):
        if (
            image := tree.image_at((root.findtext("filename") or "").strip(), file.name)
        ) not in paired:
            return image
    return partner(tree.by_stem.get(stem_of(file.name), ()), file.name)


def _number(element: Element, path: str) -> float:
    with suppress(ValueError):
        if isfinite(value := float(element.findtext(path) or "")):
            return value
    tag = path.rpartition("/")[2]
    raise VistxError(f"<{tag}> must be a number, got {element.findtext(path)!r:.40}")


def _size(root: Element) -> Size | None:
    with suppress(VistxError):
        return int(_number(root, "size/height")), int(_number(root, "size/width"))
    return None
