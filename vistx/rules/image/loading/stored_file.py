"""What an image's file holds, for the rules that hold the loader's result against it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import PIL.Image

from vistx.data.items import TORCHVISION_LOADERS, VISTX_LOADERS
from vistx.errors import VistxError
from vistx.images.depth import is_deep, is_deep_colour
from vistx.images.files import is_bare_jpeg, open_image, orientation
from vistx.images.read import read_image
from vistx.records.layout import planes
from vistx.records.sample import Sample
from vistx.rules.traced import TracedImage

USE_VISTX = "Load with vistx.read_image, as in ImageFolder(root, loader=vistx.read_image)."

# In grey levels of 255. Decoders differ by less, and a turned or repainted image by more.
_MAX_DISTANCE = 20
# The loader's result must be this many times closer to the stored pixels than to the mended ones.
_MIN_CLOSENESS = 4


@dataclass(frozen=True)
class StoredFile:
    """An image file with something that a loader may get wrong.

    Attributes:
        path: Where it is.
        picture: Its pixels, as Pillow decodes them.
        loaded: What the user's loader made of it.
        orientation: Its EXIF orientation from 2 to 8, or 0 if it is upright.
        is_deep: Whether it has one channel of 16 bits or of floats.
        is_deep_colour: Whether it has 16-bit colour.
        has_transparency: Whether it has an alpha channel or a transparent colour.
    """

    path: str
    picture: PIL.Image.Image
    loaded: Sample
    orientation: int
    is_deep: bool
    is_deep_colour: bool
    has_transparency: bool


def stored_file(image: TracedImage) -> StoredFile | None:
    """Open the image's file. Return None if it has nothing that its loader could get wrong.

    Rules get it as `image.shared(stored_file)`. The views of one file open it once between them.
    """
    path = image.item.path
    if not path or not image.loaded:
        return None
    key = (StoredFile, id(image.loaded.image))
    return image.once(key, partial(_opened, path, image.loaded, image.loader_handles))


def _opened(path: str, loaded: Sample, handled: tuple[str, ...]) -> StoredFile | None:
    try:
        if is_bare_jpeg(path):
            return None
        with open_image(path) as picture:
            turn = orientation(picture)
            is_turned = turn in range(2, 9) and "orientation" not in handled
            has_depth = is_deep(picture) and "depth" not in handled
            has_deep_colour = is_deep_colour(picture)
            has_transparency = picture.has_transparency_data and "transparency" not in handled
            if not (is_turned or has_depth or has_deep_colour or has_transparency):
                return None
            return StoredFile(
                path=path,
                picture=picture.copy(),
                loaded=loaded,
                orientation=(turn or 0) if is_turned else 0,
                is_deep=has_depth,
                is_deep_colour=has_deep_colour,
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
    """Return whether the loader gives the pixels as Pillow decodes them, with nothing mended."""
    if image.is_bare_file or image.item.reader in TORCHVISION_LOADERS:
        return True
    if image.item.reader in VISTX_LOADERS:
        return False
    try:
        mended = read_image(stored.path)
    except (VistxError, OSError):
        return False
    grey = _grey_of(stored.loaded)
    limit = min(_distance(mended, grey) / _MIN_CLOSENESS, _MAX_DISTANCE)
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
    own = np.asarray(picture.convert("RGB")).mean(2)
    if own.shape != grey.shape:
        return np.inf
    return float(np.abs(own - grey).mean())
