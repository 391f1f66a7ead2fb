"""Open an image file and read its header, without decoding its pixels."""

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

# Named one by one because Pillow hands some other formats, such as EPS, to outside programs.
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
# Pictures all the same, so a folder lists them as skipped instead of passing over them.
_UNREADABLE = (".arw", ".cr2", ".cr3", ".dcm", ".exr", ".jxl", ".nef", ".psd", ".svg")
SUFFIXES = frozenset(_UNREADABLE).union(*FORMATS.values())

# Not an argument, since it must also reach the loader that a user's dataset calls.
_LIMITS = ContextVar("limits", default=LOCAL)
current_limits = _LIMITS.get


class UnreadableError(VistxError):
    """A file that cannot be read: its name and the reason."""

    def __init__(self, name: str, reason: str | None = None) -> None:
        # DataLoader and pickle rebuild an error from its message alone.
        super().__init__(name if reason is None else f"cannot read {name}: {reason}")
        self.reason = reason or name


@contextmanager
def open_image(path: StrPath) -> Iterator[PIL.Image.Image]:
    """The opened file. Whatever fails inside the block becomes an error that names the file."""
    name = os.fspath(path)
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with open(name, "rb") as file, PIL.Image.open(file, formats=_formats()) as image:
            check_pixels(image.width * image.height)
            yield image
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise UnreadableError(name, _reason(Path(path), error)) from error


@contextmanager
def reading_under(limits: Limits) -> Iterator[None]:
    token = _LIMITS.set(limits)
    try:
        yield
    finally:
        _LIMITS.reset(token)


def check_pixels(pixels: int) -> None:
    if pixels > current_limits().image_pixels:
        raise PIL.Image.DecompressionBombError


def upright_size(path: StrPath) -> tuple[int, int]:
    """The (height, width) that the file has once decoded."""
    size, is_turned = header_of(path)
    return size[::-1] if is_turned else size


def header_of(path: StrPath) -> tuple[tuple[int, int], bool]:
    """The stored (height, width), and whether the EXIF orientation swaps the two."""
    with open_image(path) as image:
        return (image.height, image.width), swaps_sides(image)


def swaps_sides(image: PIL.Image.Image) -> bool:
    return orientation(image) in (5, 6, 7, 8)


def stored_size(path: StrPath) -> tuple[int, int]:
    """As a loader has it that ignores the EXIF orientation, such as torchvision's."""
    with open_image(path) as image:
        return image.height, image.width


def orientation(image: PIL.Image.Image) -> int:
    """The EXIF orientation that is left to apply to a freshly opened image."""
    if image.format == "TIFF":
        return 1  # Pillow turns a TIFF itself, in its size as in its pixels
    if image.format == "PNG" and "exif" not in image.info and (exif := _trailing_exif(image)):
        image.info["exif"] = exif
    if not image.info.keys() & {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}:
        return 1
    try:
        # The base method, because PNG's own getexif() decodes the whole image.
        return PIL.Image.Image.getexif(image).get(Tag.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1  # damaged metadata does not damage the picture


def is_bare_jpeg(path: StrPath) -> bool:
    """One with no segment that could hold an orientation. Pillow takes ten times as long to say."""
    with open(path, "rb") as file:
        header, scan, _ = file.read(4096).partition(b"\xff\xda")
    return header.startswith(b"\xff\xd8") and bool(scan) and b"\xff\xe1" not in header


def _trailing_exif(png: PIL.Image.Image) -> bytes | None:
    """An eXIf chunk after the pixels, where Pillow finds it only by decoding them."""
    file = png.fp  # type: ignore[attr-defined]
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16 - 1024))  # EXIF is at most 64 KiB
    tail = file.read()
    if (start := tail.rfind(b"eXIf")) < 4:
        return None
    end = start + 4 + int.from_bytes(tail[start - 4 : start])
    is_chunk = tail[end : end + 4] == zlib.crc32(tail[start:end]).to_bytes(4)
    return tail[start + 4 : end] if is_chunk else None


@cache
def _formats() -> tuple[str, ...]:
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    PIL.Image.init()
    return tuple(name for name in FORMATS if name in PIL.Image.OPEN)


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, PIL.Image.DecompressionBombError):
        return f"it has more than the limit of {current_limits().image_pixels:,} pixels"
    if is_out_of_memory(error):
        return "there is not enough free memory to decode it; the file may be sound"
    if not isinstance(error, PIL.UnidentifiedImageError):
        return getattr(error, "strerror", None) or str(error) or type(error).__name__
    if path.stat().st_size == 0:
        return "the file is empty"
    suffix = path.suffix.lower()
    if suffix in FORMATS["HEIF"] and "HEIF" not in _formats():
        return "HEIC needs the heic extra, vistx[heic]: pip install pillow-heif"
    if suffix in FORMATS["TIFF"]:
        return "Pillow cannot decode it: a kind of TIFF that it lacks (as float RGB), or damaged"
    return "Pillow cannot decode it: not an image in a supported format, or damaged"
