"""Open an image's file again, so that rules can compare it with what the loader returned.

A loader of the user's own is judged by its pixels. Its result is compared with the file as Pillow
decodes it, and with the file as `read_image` corrects it. If it is far closer to the first, the
loader has corrected nothing.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import PIL.Image

from vistx.data.loading import TORCHVISION_LOADERS, VISTX_LOADERS
from vistx.errors import VistxError
from vistx.images.depth import is_deep, is_deep_color
from vistx.images.files import is_bare_jpeg, open_image, orientation
from vistx.images.read import read_image
from vistx.records.layout import planes
from vistx.records.sample import Sample
from vistx.rules.traced import TracedImage

USE_VISTX = "Load with vistx.read_image, as in ImageFolder(root, loader=vistx.read_image)."

# Two decoders differ by less than this mean distance, in grey levels of 255. A rotated or repainted
# image differs by more.
_MAX_DISTANCE = 20
# The loader's result must be this many times closer to the stored pixels than to the corrected
# ones.
_MIN_CLOSENESS = 4
# These EXIF orientations rotate or mirror the image. 1 is upright.
_NOT_UPRIGHT = range(2, 9)


@dataclass(frozen=True)
class StoredFile:
    """An image file with something that a loader may get wrong.

    Attributes:
        path: The file's path.
        picture: The file's pixels, as Pillow decodes them.
        loaded: What the user's loader returned.
        orientation: The EXIF orientation from 2 to 8, or 0 if the image is upright.
        is_deep: Whether the file has one channel of 16 bits or of floats.
        is_deep_color: Whether the file has 16-bit colour.
        has_transparency: Whether the file has an alpha channel or a transparent colour.
    """

    path: str
    picture: PIL.Image.Image
    loaded: Sample
    orientation: int
    is_deep: bool
    is_deep_color: bool
    has_transparency: bool


def stored_file(image: TracedImage) -> StoredFile | None:
    """Open the image's file. Return None if it has nothing that a loader could get wrong.

    Rules call this as `image.shared(stored_file)`. Several views of one file open it only once.
    """
    path = image.item.path
    if not path or not image.loaded:
        return None
    key = (StoredFile, id(image.loaded.image))
    return image.once(key, partial(_open_file, path, image.loaded, image.loader_handles))


def _open_file(path: str, loaded: Sample, handled: tuple[str, ...]) -> StoredFile | None:
    """Read a file's pitfalls, except those that the user's script is known to have `handled`."""
    try:
        if is_bare_jpeg(path):
            return None
        with open_image(path) as picture:
            tag = orientation(picture) or 0
            is_turned = tag in _NOT_UPRIGHT and "orientation" not in handled
            has_depth = is_deep(picture) and "depth" not in handled
            has_deep_color = is_deep_color(picture)
            has_transparency = picture.has_transparency_data and "transparency" not in handled
            if not (is_turned or has_depth or has_deep_color or has_transparency):
                return None
            return StoredFile(
                path=path,
                picture=picture.copy(),
                loaded=loaded,
                orientation=tag if is_turned else 0,
                is_deep=has_depth,
                is_deep_color=has_deep_color,
                has_transparency=has_transparency,
            )
    except (VistxError, OSError):
        return None  # the user's loader reads a format that Pillow does not


def loader_name(image: TracedImage) -> str:
    """Return the subject of a sentence about the loader, which for a bare folder is assumed."""
    if image.is_bare_file and not image.loader_handles:
        return "ImageFolder's default loader"
    return "The loader"


def is_loaded_as_stored(image: TracedImage, stored: StoredFile) -> bool:
    """Return whether the loader gives the pixels as Pillow decodes them, with no correction."""
    if image.is_bare_file or image.item.reader in TORCHVISION_LOADERS:
        return True
    if image.item.reader in VISTX_LOADERS:
        return False
    try:
        corrected = read_image(stored.path)
    except (VistxError, OSError):
        return False
    grey = _grey_of(stored.loaded)
    limit = min(_distance(corrected, grey) / _MIN_CLOSENESS, _MAX_DISTANCE)
    return _distance(stored.picture, grey) < limit


def _grey_of(loaded: Sample) -> np.ndarray:
    """Return (H, W) grey levels from 0 to 255."""
    values = loaded.values()
    if isinstance(loaded.image, PIL.Image.Image) and loaded.image.mode == "P":
        values = planes(loaded.image.convert("RGB"), "CHW")
    grey = values[:3].mean(0)
    if loaded.is_float and grey.max() <= 1:
        return grey * 255
    return grey


def _distance(picture: PIL.Image.Image, grey: np.ndarray) -> float:
    """Return the mean difference in grey levels, or infinity if the sizes differ."""
    own = np.asarray(picture.convert("RGB")).mean(2)
    if own.shape != grey.shape:
        return np.inf
    return float(np.abs(own - grey).mean())
