"""Read a label mask, an image of class ids, as it is stored: as numbers, or as colours.

`read_image` would turn a palette's indices into colours and scale 16-bit values, which loses class
ids. Here the values stay as they are. A colour is packed into one integer, 0xRRGGBB, so that every
mask is an (H, W) array: red (255, 0, 0) is 0xFF0000.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.images import depth
from vistx.images.files import StrPath, open_image, orientation
from vistx.images.read import apply_orientation

BLACK = 0x000000
WHITE = 0xFFFFFF
# An 8-bit pixel can have this many values.
PALETTE_SIZE = 256
# Multiplying by 0x010101 repeats a level in red, green and blue.
GREY_PALETTE = tuple(level * 0x010101 for level in range(PALETTE_SIZE))
OPAQUE = 255


class MaskKind(Enum):
    """What the pixel values of a mask file represent."""

    ONE_BIT = auto()
    GREY = auto()  # 8-bit numbers
    PALETTE = auto()  # indices into a table of colours
    DEEP = auto()  # 16-bit, 32-bit or float numbers, all read as int32
    COLOR = auto()


KIND_OF_MODE = {
    "1": MaskKind.ONE_BIT,
    "L": MaskKind.GREY,
    "LA": MaskKind.GREY,
    "P": MaskKind.PALETTE,
}


class MaskHeader(NamedTuple):
    """What a label mask's file says before it is decoded.

    Attributes:
        kind: What its pixels are.
        palette: For the kind PALETTE, the colour of each index as 0xRRGGBB.
    """

    kind: MaskKind
    palette: tuple[int, ...] = ()


class StoredMask(NamedTuple):
    """A label mask with the values that its file stores, and its EXIF orientation applied.

    Attributes:
        kind: What its pixels are.
        values: (H, W) numbers, or for the kind COLOR, colours as 0xRRGGBB.
        palette: The colour of each number as 0xRRGGBB. It is empty for the kinds DEEP and COLOR.
    """

    kind: MaskKind
    values: np.ndarray
    palette: tuple[int, ...] = ()

    def colors(self) -> np.ndarray:
        """Return the (H, W) colours, as 0xRRGGBB. The kind must not be DEEP."""
        if self.kind is MaskKind.COLOR:
            return self.values
        return np.array(self.palette, np.int32)[self.values]

    def distinct_values(self) -> list[int]:
        """Return the values that occur in the mask, in ascending order."""
        return distinct_values(self.values).tolist()

    def distinct_colors(self) -> set[int]:
        """Return the colours that occur in the mask, as 0xRRGGBB. The kind must not be DEEP."""
        if self.kind is MaskKind.COLOR:
            return set(self.distinct_values())
        return {self.palette[value] for value in self.distinct_values()}


def distinct_values(mask: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values of a mask, as `np.unique` does, but faster.

    A mask has long runs of equal values, so only the first value of each run is sorted.
    """
    flat = mask.ravel()
    starts_new_run = flat[1:] != flat[:-1]
    later_run_values = flat[1:][starts_new_run]
    return np.unique(np.append(later_run_values, flat[0]))


def mask_header(path: StrPath) -> MaskHeader:
    """Return how a label mask is stored, without decoding it."""
    with open_image(path) as image:
        kind = _kind_of(image)
        if kind is not MaskKind.PALETTE or image.palette is None:
            return MaskHeader(kind)
        # getpalette() would decode the pixels, so the palette is read from a one-pixel image.
        one_pixel = PIL.Image.new("P", (1, 1))
        one_pixel.putpalette(image.palette)
        return MaskHeader(kind, _stored_palette(one_pixel))


def read_mask(path: StrPath) -> StoredMask:
    """Decode a label mask and turn it upright.

    In an LA or RGBA file, transparent pixels are 0. If all its colours are black, its opacities
    are the values. A palette's transparency is ignored.
    """
    with open_image(path) as image:
        kind = _kind_of(image)
        exif_orientation = orientation(image)
        palette = _full_palette(image, kind)
        if image.mode in ("LA", "RGBA"):
            image = _remove_alpha(image)
        if kind is MaskKind.COLOR:
            image = image.convert("RGB")
        values = np.asarray(apply_orientation(image, exif_orientation))

    if kind is MaskKind.COLOR:
        return StoredMask(kind, _pack_colors(values))
    dtype = np.int32 if kind is MaskKind.DEEP else np.uint8
    return StoredMask(kind, values.astype(dtype), palette)


def _kind_of(image: PIL.Image.Image) -> MaskKind:
    if depth.is_deep(image):
        return MaskKind.DEEP
    return KIND_OF_MODE.get(image.mode, MaskKind.COLOR)


def _full_palette(image: PIL.Image.Image, kind: MaskKind) -> tuple[int, ...]:
    """Return a colour for every value that a pixel can have, or none for DEEP and COLOR masks."""
    if kind is MaskKind.ONE_BIT:
        return BLACK, WHITE
    if kind is MaskKind.GREY:
        return GREY_PALETTE
    if kind is MaskKind.PALETTE:
        # A pixel may hold an index beyond the end of the file's palette.
        palette = _stored_palette(image)
        return palette + (BLACK,) * (PALETTE_SIZE - len(palette))
    return ()


def _stored_palette(image: PIL.Image.Image) -> tuple[int, ...]:
    """Return the colours that a palette image lists, as 0xRRGGBB."""
    colors = np.array(image.getpalette("RGB") or [], np.uint8).reshape(-1, 3)
    return tuple(_pack_colors(colors).tolist())


def _pack_colors(colors: np.ndarray) -> np.ndarray:
    """Turn (..., 3) red, green and blue into (...) integers 0xRRGGBB."""
    red, green, blue = np.moveaxis(colors, -1, 0).astype(np.int32)
    return red << 16 | green << 8 | blue


def _remove_alpha(mask: PIL.Image.Image) -> PIL.Image.Image:
    """Return an LA or RGBA mask without its alpha channel, with transparent pixels made black.

    A mask that is painted in black on a transparent background would then be all black. For such a
    mask the alpha channel itself is returned.
    """
    alpha = mask.getchannel("A")
    colors = mask.convert(mask.mode.removesuffix("A"))
    is_all_black = colors.getbbox() is None
    if is_all_black and alpha.getextrema()[0] == 0:
        return alpha
    is_painted = alpha.point(lambda opacity: OPAQUE if opacity > 0 else 0)
    black = PIL.Image.new(colors.mode, mask.size)
    return PIL.Image.composite(colors, black, is_painted)
