"""Find labels that were drawn on a photo which the loader returns turned by a quarter."""

from vistx.errors import VistxError
from vistx.images.files import read_size_and_swap
from vistx.rules.labels.boxes.geometry import fits
from vistx.rules.labels.labelled import LabelledImage
from vistx.transforms._sizes import Size


def stored_size_if_sideways(image: LabelledImage) -> Size | None:
    """Return the size of the file's pixels, if its labels fit only after a quarter turn."""
    loaded = image.traced.loaded
    path = image.traced.item.path
    if not (loaded and path) or loaded.size[0] == loaded.size[1]:
        return None
    if not _labels_fit_only_turned(image, loaded.size):
        return None
    try:
        stored_size, has_turning_tag = read_size_and_swap(path)
    except VistxError:
        return None
    return stored_size if has_turning_tag else None


def _labels_fit_only_turned(image: LabelledImage, size: Size) -> bool:
    """Return whether the labels as read fit the image only with its two sides swapped."""
    turned = size[::-1]
    if any(history.first.size == turned for history in image.masks):
        return True
    if not image.snapshots:
        return False
    first = image.snapshots[0].labels
    if first.size != size or first.boxes is None or not len(first.boxes):
        return False
    return fits(first.boxes, turned) and not fits(first.boxes, size)
