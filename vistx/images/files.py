"""Open an image file and read its header, without decoding its pixels.

A camera stores pixels as its sensor saw them, and notes in the EXIF *orientation*, from 1 to 8, how
to flip and rotate them for display. So a file has a *stored* size and an *upright* size. A photo
that is stored as 480×640 with orientation 6 is 640×480 when upright. Sizes are (height, width).
Pillow turns a TIFF upright as it opens it, so there the two sizes are the same.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import PIL.Image
from PIL.ExifTags import Base as Tag

from vistx.errors import VistxError, is_out_of_memory
from vistx.limits import LOCAL, Limits

StrPath = str | os.PathLike[str]

# The formats that vistx opens, by Pillow's name, with their suffixes. They are listed
# because Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "AVIF": (".avif", ".avifs"),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2", ".j2k"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    "TGA": (".tga",),
}
# These files are pictures too, so a scan of a folder lists them as skipped files.
UNREADABLE_SUFFIXES = (".arw", ".cr2", ".cr3", ".dcm", ".exr", ".jxl", ".nef", ".psd", ".svg")
SUFFIXES = frozenset(UNREADABLE_SUFFIXES).union(*FORMATS.values())
"""The lower-case suffixes of all files that count as images."""

# This EXIF orientation needs no flip and no rotation.
UPRIGHT_ORIENTATION = 1
# These EXIF orientations include a quarter turn, which swaps height and width.
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
# Pillow looks for an orientation under these keys of `image.info`.
METADATA_KEYS = frozenset({"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"})

JPEG_START_OF_IMAGE = b"\xff\xd8"
JPEG_START_OF_SCAN = b"\xff\xda"  # the pixels follow this marker
JPEG_METADATA_MARKER = b"\xff\xe1"  # APP1, the segment for EXIF and XMP
# The quick test of a JPEG reads at most this many bytes. A longer header is left to Pillow.
JPEG_HEADER_BYTES = 4096

# A PNG chunk is a length, a type, the data and a checksum. All but the data have this size.
PNG_FIELD_BYTES = 4
# EXIF data is at most 64 KiB. A further KiB allows for small chunks after it.
PNG_TAIL_BYTES = 2**16 + 1024

# The limits cap a file's pixels. LOCAL has those for one's own machine, and a public server sets
# lower ones. They are not an argument, since they must also reach a user's dataset's loader.
_LIMITS = ContextVar("limits", default=LOCAL)


class UnreadableError(VistxError):
    """An error that says which file cannot be read, and why.

    Args:
        name: The name of the file. Without `reason` it is the whole message, since DataLoader and
            pickle rebuild an error from its message alone.
        reason: Why the file cannot be read.
    """

    def __init__(self, name: str, reason: str | None = None) -> None:
        message = name if reason is None else f"cannot read {name}: {reason}"
        super().__init__(message)
        self.reason = reason or name


def current_limits() -> Limits:
    """Return the limits under which files are being read."""
    return _LIMITS.get()


@contextmanager
def use_limits(limits: Limits) -> Iterator[None]:
    """Apply `limits` to every file that is read inside the block."""
    token = _LIMITS.set(limits)
    try:
        yield
    finally:
        _LIMITS.reset(token)


def check_pixel_limit(num_pixels: int) -> None:
    """Raise if a file has too many pixels. Call this inside `open_image`, which names the file."""
    if num_pixels > current_limits().image_pixels:
        raise PIL.Image.DecompressionBombError


@contextmanager
def open_image(path: StrPath) -> Iterator[PIL.Image.Image]:
    """Open a file without decoding it, and close it after the block.

    Raises:
        UnreadableError: For any failure, also one inside the block. The error names the file.
    """
    name = os.fspath(path)
    try:
        # Pillow gets an open file. Given a name, it maps an uncompressed TIFF into memory, and
        # scrambles the pixels if that TIFF has an orientation.
        with open(name, "rb") as file, PIL.Image.open(file, formats=_available_formats()) as image:
            check_pixel_limit(image.width * image.height)
            yield image
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise UnreadableError(name, _explain_failure(Path(path), error)) from error


def stored_size(path: StrPath) -> tuple[int, int]:
    """Return the (height, width) for a loader that ignores orientation, such as torchvision's."""
    with open_image(path) as image:
        return image.height, image.width


def upright_size(path: StrPath) -> tuple[int, int]:
    """Return the (height, width) that a file has once its EXIF orientation is applied."""
    (height, width), is_sideways = read_size_and_swap(path)
    if is_sideways:
        return width, height
    return height, width


def read_size_and_swap(path: StrPath) -> tuple[tuple[int, int], bool]:
    """Return a file's stored (height, width), and whether its EXIF orientation swaps the two."""
    with open_image(path) as image:
        return (image.height, image.width), swaps_sides(image)


def swaps_sides(image: PIL.Image.Image) -> bool:
    """Return whether the EXIF orientation of a freshly opened image swaps its height and width."""
    return orientation(image) in SIDEWAYS_ORIENTATIONS


def orientation(image: PIL.Image.Image) -> int:
    """Return the EXIF orientation that is left to apply to a freshly opened image."""
    if image.format == "TIFF":
        return UPRIGHT_ORIENTATION  # Pillow applies it itself, to the size and to the pixels
    if image.format == "PNG" and "exif" not in image.info:
        exif = _find_exif_after_pixels(image)
        if exif:
            image.info["exif"] = exif
    if METADATA_KEYS.isdisjoint(image.info):
        return UPRIGHT_ORIENTATION
    try:
        # This is the base class's method, because PNG's own getexif() decodes the whole image.
        return PIL.Image.Image.getexif(image).get(Tag.Orientation, UPRIGHT_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):
        return UPRIGHT_ORIENTATION  # damaged metadata does not damage the picture


def is_bare_jpeg(path: StrPath) -> bool:
    """Return whether a file is a JPEG in which a quick search finds no segment for an orientation.

    Opening the file with Pillow takes ten times as long. The search ends at the first start-of-scan
    bytes, so it misses a segment that comes after another with those bytes in its data.
    """
    with open(path, "rb") as file:
        first_bytes = file.read(JPEG_HEADER_BYTES)
    header, scan_marker, _ = first_bytes.partition(JPEG_START_OF_SCAN)
    is_whole_header = header.startswith(JPEG_START_OF_IMAGE) and bool(scan_marker)
    return is_whole_header and JPEG_METADATA_MARKER not in header


def _find_exif_after_pixels(png: PIL.Image.Image) -> bytes | None:
    """Return the data of an eXIf chunk at the end of a PNG file, if there is one.

    Pillow finds such a chunk only by decoding the pixels before it.
    """
    file = png.fp  # type: ignore[attr-defined]
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - PNG_TAIL_BYTES))
    tail = file.read()

    type_start = tail.rfind(b"eXIf")
    length_start = type_start - PNG_FIELD_BYTES
    if length_start < 0:
        return None
    data_start = type_start + PNG_FIELD_BYTES
    data_end = data_start + int.from_bytes(tail[length_start:type_start])

    # The four letters may occur in compressed pixels by chance. The checksum rules that out.
    checksum = zlib.crc32(tail[type_start:data_end]).to_bytes(PNG_FIELD_BYTES)
    if tail[data_end : data_end + PNG_FIELD_BYTES] != checksum:
        return None
    return tail[data_start:data_end]


@cache
def _available_formats() -> tuple[str, ...]:
    """Load Pillow's plug-ins, and return the names in `FORMATS` that it can open."""
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    PIL.Image.init()
    return tuple(name for name in FORMATS if name in PIL.Image.OPEN)


def _explain_failure(path: Path, error: Exception) -> str:
    """Return the reason why a file could not be read, in words for the user."""
    if isinstance(error, PIL.Image.DecompressionBombError):
        return f"it has more than the limit of {current_limits().image_pixels:,} pixels"
    if is_out_of_memory(error):
        return "there is not enough free memory to decode it; the file may be sound"
    if not isinstance(error, PIL.UnidentifiedImageError):
        return getattr(error, "strerror", None) or str(error) or type(error).__name__

    # Pillow has not recognised the file, and does not say why.
    if path.stat().st_size == 0:
        return "the file is empty"
    suffix = path.suffix.lower()
    if suffix in FORMATS["HEIF"] and "HEIF" not in _available_formats():
        return "HEIC needs the heic extra, vistx[heic]: pip install pillow-heif"
    if suffix in FORMATS["TIFF"]:
        return "Pillow cannot decode it: a kind of TIFF that it lacks (as float RGB), or damaged"
    return "Pillow cannot decode it: not an image in a supported format, or damaged"
