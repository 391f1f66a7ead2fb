"""Scale 16-bit, 32-bit and float pixels down to 8 bits.

Such an image is called *deep*. A range of its values is mapped to 0..255, by default the whole
range of its type. That can go wrong: 12-bit data in a 16-bit file reaches only 4,095 of 65,535, so
its white becomes 16, which is nearly black. It needs the range (0, 4095).

Only images of one channel are scaled here. Pillow itself cuts 16-bit colour to 8 bits, which
`is_deep_color` only detects.
"""

import math
import re
from typing import Any, Literal

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag

from vistx.errors import VistxError
from vistx.images.files import StrPath, open_image

Range = tuple[float, float]
"""The (low, high) values that become 0 and 255."""
DepthScaling = Range | Literal["own"]
"""One range for all files, or "own" for each file's own minimum and maximum."""

WHITE = 255
FLOAT_RANGE = (0, 1)
UINT16_RANGE = (0, 2**16 - 1)
UINT32_RANGE = (0, 2**32 - 1)
# A TIFF's SampleFormat for unsigned integers, which is also the default.
TIFF_UNSIGNED = 1
# The bits of Pillow's mode "I". This depth is assumed if a file does not state its own.
MODE_I_BITS = 32
# Pillow's names for pixels that are stored as 16-bit RGB, RGBA or RGBX.
RAW_MODES_OF_16_BIT_COLOR = re.compile("RGB[AX]?;16")
# A range is reported as too wide for an image whose values span no more than this fraction of it,
# and so keep about 32 grey levels or fewer.
COLLAPSED_SHARE = 1 / 8


def is_deep(image: PIL.Image.Image) -> bool:
    """Return whether an image has one channel of 16-bit, 32-bit or float values."""
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def is_deep_color(image: PIL.Image.Image) -> bool:
    """Return whether a file that is opened, but not yet decoded, stores 16-bit colour channels.

    Pillow keeps only the high byte of such values, so only its decoder's arguments show the depth.
    """
    if image.format == "BMP":  # here ";16" is the size of a whole pixel
        return False
    tiles = getattr(image, "tile", ())
    return any(RAW_MODES_OF_16_BIT_COLOR.search(str(tile.args)) for tile in tiles)


def check_range(value_range: Any) -> DepthScaling | None:
    """Return the user's `value_range` as a pair of floats, "own" or None, or raise."""
    plain_value = value_range.tolist() if hasattr(value_range, "tolist") else value_range
    match plain_value:
        case None | "own":
            return value_range
        case [low, high]:
            are_numbers = np.isreal(low) and np.isreal(high)
            if are_numbers and -math.inf < low < high < math.inf:
                return float(low), float(high)
    raise VistxError(
        f'value_range must be (low, high) with low < high, or "own", got {value_range!r}'
    )


def default_range(image: PIL.Image.Image) -> Range:
    """Return the range of the type that a deep file stores, which for floats is 0 to 1."""
    if image.mode == "F":
        return FLOAT_RANGE
    if image.mode != "I":  # one of the "I;16" modes
        return UINT16_RANGE
    if image.format == "PPM":  # a 16-bit PGM, which Pillow widens to "I"
        return UINT16_RANGE
    if _is_uint32_tiff(image):
        return UINT32_RANGE
    # "I" is signed, and Pillow opens signed 16-bit TIFFs in it too.
    tiff_tags = getattr(image, "tag_v2", {})
    bits = tiff_tags.get(Tag.BitsPerSample, (MODE_I_BITS,))[0]
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def stored_values(image: PIL.Image.Image) -> np.ndarray:
    """Decode a deep file to an (H, W) array of the values that it stores."""
    values = np.asarray(image)
    if _is_uint32_tiff(image):  # Pillow keeps the bits, but takes them for signed
        return values.view(np.uint32)
    return values


def _is_uint32_tiff(image: PIL.Image.Image) -> bool:
    if image.format != "TIFF" or image.mode != "I":
        return False
    tiff_tags = getattr(image, "tag_v2", {})
    return tiff_tags.get(Tag.SampleFormat, (TIFF_UNSIGNED,))[0] == TIFF_UNSIGNED


def scale_to_uint8(values: np.ndarray, value_range: DepthScaling) -> np.ndarray:
    """Map `value_range` to 0..255. Values outside it are clipped, and NaN becomes 0."""
    low, high = _own_range(values) if value_range == "own" else value_range
    # Each step works in place on this one copy, since deep images are often large.
    scaled = values.astype(np.promote_types(values.dtype, np.float32))
    scaled -= low
    scaled *= WHITE / (high - low)
    np.nan_to_num(scaled, copy=False)
    scaled.clip(0, WHITE, out=scaled)
    scaled.round(out=scaled)
    return scaled.astype(np.uint8)


def _own_range(values: np.ndarray) -> Range:
    """Return the least and the greatest finite value, widened if need be so that they differ."""
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return 0, 1
    low = float(finite.min())
    high = float(finite.max())
    if high == low:
        high = low + 1
    return low, high


def find_misfit_range(path: StrPath, value_range: DepthScaling | None = None) -> Range | None:
    """Return the range of a deep file's values if scaling would clip or collapse them, else None.

    Values *collapse* if they span so little of the type's range that few grey levels remain.

    Args:
        path: The image file.
        value_range: The range that it is scaled from, or None for the range of its type.
    """
    with open_image(path) as image:
        if not is_deep(image) or value_range == "own":
            return None
        low, high = value_range or default_range(image)
        values = stored_values(image)

    values = values[np.isfinite(values)]
    if values.size == 0:
        return None
    least = values.min().item()
    greatest = values.max().item()
    if least == greatest:  # a blank image has no range to offer
        return None

    is_clipped = least < low or greatest > high
    # A range that the user chose may well be wider than one dim picture needs.
    is_collapsed = value_range is None and greatest - least <= (high - low) * COLLAPSED_SHARE
    if is_clipped or is_collapsed:
        return least, greatest
    return None
