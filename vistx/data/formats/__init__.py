"""The formats of annotation files, and which of them a folder is in."""

from vistx.data.formats.coco.reader import Coco
from vistx.data.formats.common.reading import Ambiguous, Reading
from vistx.data.formats.common.tree import Tree
from vistx.data.formats.masks.reader import Masks, is_in_voc_masks
from vistx.data.formats.voc import Voc
from vistx.data.formats.yolo.reader import Yolo, YoloPolygons, YoloPoses

_RECOGNIZED: dict[str, type[Reading]] = {"coco": Coco, "yolo": Yolo, "voc": Voc, "masks": Masks}
FORMATS = _RECOGNIZED | {"yolo-polygons": YoloPolygons, "yolo-poses": YoloPoses}


def format_of(tree: Tree) -> str | None:
    """Return the name of the one format that the files show, if any."""
    signs = {name: reader.sign(tree) for name, reader in _RECOGNIZED.items()}
    signs = {name: sign for name, sign in signs.items() if sign}
    if "voc" in signs and is_in_voc_masks(signs.get("masks", "")):
        del signs["masks"]  # they are part of it
    if len(signs) > 1:
        found = " and ".join(f"{FORMATS[name].title} ({sign})" for name, sign in signs.items())
        choices = " or ".join(f'format="{name}"' for name in signs)
        raise Ambiguous(f"the labels can be read as {found}; choose with {choices} (--format)")
    return next(iter(signs), None)
