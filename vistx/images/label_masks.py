"""Read a label mask as it is stored: as numbers, or as colours."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import PIL.Image

from vistx.images import depth
from vistx.images.files import StrPath, open_image, orientation
from vistx.images.read import upright

_GREYS = tuple(value * 0x010101 for value in range(256))
_BLACK_AND_WHITE = (0x000000, 0xFFFFFF)


class MaskKind(Enum):
    """What a file's pixels are."""

    ONE_BIT = auto()
    GREY = auto()
    PALETTE = auto()
    DEEP = auto()  # 16-bit, 32-bit or float numbers
    COLOR = auto()


class MaskHeader(NamedTuple):
    kind: MaskKind
    palette: tuple[int, ...] = ()  # the colour of each index, as 0xRRGGBB


class StoredMask(NamedTuple):
    """An upright label mask.

    Attributes:
        values: (H, W) numbers, or for the kind COLOR, colours as 0xRRGGBB.
        palette: The colour of each number, if it is one of at most 8 bits.
    """

    kind: MaskKind
    values: np.ndarray
    palette: tuple[int, ...] = ()

    def colors(self) -> np.ndarray:
        """Return the (H, W) colours, as 0xRRGGBB."""
        if self.kind is MaskKind.COLOR:
            return self.values
        return np.array(self.palette, np.int32)[self.values]

    def distinct_values(self) -> list[int]:
        return distinct_values(self.values).tolist()

    def distinct_colors(self) -> set[int]:
        if self.kind is MaskKind.COLOR:
            return set(self.distinct_values())
        return {self.palette[value] for value in self.distinct_values()}


def distinct_values(mask: np.ndarray) -> np.ndarray:
    """Return what `np.unique` would, sooner: only the starts of a mask's runs are sorted."""
    flat = mask.ravel()
    starts = flat[1:][flat[1:] != flat[:-1]]
    return np.unique(np.append(starts, flat[0]))


def mask_header(path: StrPath) -> MaskHeader:
    """Return how a label mask is stored, without decoding it."""
    with open_image(path) as image:
        kind = _kind_of(image)
        if kind is not MaskKind.PALETTE or image.palette is None:
            return MaskHeader(kind)
        # getpalette() would decode the pixels, so this copy of the image has only one.
        stub = PIL.Image.new("P", (1, 1))
        stub.putpalette(image.palette)
        return MaskHeader(kind, _palette_of(stub))


def read_mask(path: StrPath) -> StoredMask:
    with open_image(path) as image:
        kind = _kind_of(image)
        turn = orientation(image)
        palette = {MaskKind.ONE_BIT: _BLACK_AND_WHITE, MaskKind.GREY: _GREYS}.get(kind, ())
        if kind is MaskKind.PALETTE:
            palette = _palette_of(image)
            palette += (0x000000,) * (256 - len(palette))
        if image.mode in ("LA", "RGBA"):
            image = _without_alpha(image)
        if kind is MaskKind.COLOR:
            image = image.convert("RGB")
        values = np.asarray(upright(image, turn))
    if kind is MaskKind.COLOR:
        return StoredMask(kind, _packed(values))
    return StoredMask(kind, values.astype(np.int32 if kind is MaskKind.DEEP else np.uint8), palette)


def _kind_of(image: PIL.Image.Image) -> MaskKind:
    if depth.is_deep(image):
        return MaskKind.DEEP
    kinds = {"1": MaskKind.ONE_BIT, "L": MaskKind.GREY, "LA": MaskKind.GREY, "P": MaskKind.PALETTE}
    return kinds.get(image.mode, MaskKind.COLOR)


def _palette_of(image: PIL.Image.Image) -> tuple[int, ...]:
    channels = np.array(image.getpalette("RGB") or [], np.uint8)
    return tuple(_packed(channels.reshape(-1, 3)).tolist())


def _packed(channels: np.ndarray) -> np.ndarray:
    """Turn (..., 3) red, green and blue into 0xRRGGBB."""
    red, green, blue = np.moveaxis(channels, -1, 0).astype(np.int32)
    return red << 16 | green << 8 | blue


def _without_alpha(mask: PIL.Image.Image) -> PIL.Image.Image:
    """Make what is transparent black. Black paint would vanish in that, so its alpha stands in."""
    alpha = mask.getchannel("A")
    colors = mask.convert(mask.mode[:-1])
    if not colors.getbbox() and alpha.getextrema()[0] == 0:
        return alpha
    black = PIL.Image.new(colors.mode, mask.size)
    return PIL.Image.composite(colors, black, alpha.point(lambda value: 255 * (value > 0)))
