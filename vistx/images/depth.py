"""Bring 16-bit, 32-bit and float pixels down to 8 bits."""

import math
import re
from typing import Any, Literal

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag

from vistx.errors import VistxError
from vistx.images.files import StrPath, open_image

Range = tuple[float, float]
Scaling = Range | Literal["own"]
"""A range for all files, or each file's own."""


def is_deep(image: PIL.Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def is_deep_colour(image: PIL.Image.Image) -> bool:
    """Of a file that is not yet decoded. Pillow keeps only the high byte of such values."""
    tiles = getattr(image, "tile", ())
    return image.format != "BMP" and any(re.search("RGB[AX]?;16", str(x.args)) for x in tiles)


def check_range(value_range: Any) -> Scaling | None:
    match value_range.tolist() if hasattr(value_range, "tolist") else value_range:
        case None | "own":
            return value_range
        case [low, high] if (
            np.isreal(low) and np.isreal(high) and -math.inf < low < high < math.inf
        ):
            return float(low), float(high)
    raise VistxError(
        f'value_range must be (low, high) with low < high, or "own", got {value_range!r}'
    )


def default_range(image: PIL.Image.Image) -> Range:
    """The range of the type that the file stores."""
    if image.mode == "F":
        return 0, 1
    # Pillow widens 16-bit PGM and signed 16-bit TIFF to its 32-bit mode.
    if image.mode != "I" or image.format == "PPM":
        return 0, 2**16 - 1
    bits = getattr(image, "tag_v2", {}).get(Tag.BitsPerSample, (32,))[0]
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def to_8_bits(values: np.ndarray, value_range: Scaling) -> np.ndarray:
    """`value_range` becomes 0..255. What lies outside is clipped, and NaN is black."""
    low, high = _own_range(values) if value_range == "own" else value_range
    scaled = values.astype(np.promote_types(values.dtype, np.float32))
    scaled -= low
    scaled *= 255 / (high - low)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype("u1")


def _own_range(values: np.ndarray) -> Range:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    return low, high if high > low else low + 1


def misfit_range(path: StrPath, value_range: Scaling | None = None) -> Range | None:
    """The range of a deep file's values, if scaling from `value_range` clips or collapses them."""
    with open_image(path) as image:
        if not is_deep(image) or value_range == "own":
            return None
        low, high = value_range or default_range(image)
        values = np.asarray(image)
    values = values[np.isfinite(values)]
    if not values.size or (least := values.min().item()) == (most := values.max().item()):
        return None
    clipped = least < low or most > high
    # A range that the user chose may well be wider than one dim picture needs.
    collapsed = value_range is None and most - least <= (high - low) / 8
    return (least, most) if clipped or collapsed else None
