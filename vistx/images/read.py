"""Decode a file to a PIL image, a tensor or a clip: upright, and with its colours right."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import torch
from PIL.Image import Transpose
from torchvision import tv_tensors

from vistx.errors import VistxError, check_choice
from vistx.images import depth
from vistx.images.files import StrPath, check_pixels, open_image, orientation

_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def read_image(
    path: StrPath, mode: str = "RGB", value_range: Sequence[float] | str | None = None
) -> PIL.Image.Image:
    """Read a file as it is meant to be seen. Fits `ImageFolder(loader=...)`.

    Args:
        path: Of an animated file, the first frame is read.
        mode: "RGB", "L", "RGBA" or "LA". Without alpha, transparency is composited on white.
        value_range: What becomes 0..255 in a 16-bit or float file; by default its type's range.
            "own" is each file's least to its greatest value.

    Returns:
        An upright 8-bit PIL image.
    """
    check_choice("mode", mode, ("RGB", "L", "RGBA", "LA"))
    checked = depth.check_range(value_range)
    with open_image(path) as image:
        turn = orientation(image)
        return upright(_to_8_bits(image, mode, checked), turn)


def read_as_stored(path: StrPath) -> PIL.Image.Image:
    """As RGB, without its EXIF orientation."""
    with open_image(path) as image:
        return _to_8_bits(image, "RGB", None)


def read_tensor(path: StrPath) -> tv_tensors.Image:
    """Read a file with its own channels, at the depth that Pillow gives.

    Args:
        path: Palette and CMYK files become RGB, and an 8-bit file's transparency becomes alpha.

    Returns:
        An upright (C, H, W) image.
    """
    with open_image(path) as image:
        turn = orientation(image)
        if not depth.is_deep(image):
            colors = "L" if image.mode in ("1", "L", "LA") else "RGB"
            image = _to_8_bits(image, colors + "A" * image.has_transparency_data, None)
        values = np.atleast_3d(np.asarray(upright(image, turn)))
    native = values.dtype.newbyteorder("=")
    return tv_tensors.Image(np.array(values.transpose(2, 0, 1), dtype=native, order="C"))


def read_clip(path: StrPath, value_range: Sequence[float] | str | None = None) -> torch.Tensor:
    """Read the frames of an animated or multi-page file.

    Args:
        path, value_range: As for `read_image`. A still has one frame.

    Returns:
        A (T, H, W, 3) uint8 tensor.
    """
    checked = depth.check_range(value_range)
    frames: list[np.ndarray] = []
    with open_image(path) as image:
        turn = orientation(image)
        # The further pictures in a camera's JPEG (MPO) are previews and depth maps.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        # An APNG may start with a picture for viewers that cannot animate.
        for index in range(bool(image.info.get("default_image")), count):
            image.seek(index)
            check_pixels(count * image.width * image.height)
            frames.append(np.asarray(upright(_to_8_bits(image, "RGB", checked), turn)))
            if frames[-1].shape != frames[0].shape:
                raise VistxError(
                    f"the frames of a clip must have one size, got {frames[0].shape[:2]} "
                    f"and then {frames[-1].shape[:2]}"
                )
    return torch.from_numpy(np.stack(frames))


def upright(image: PIL.Image.Image, turn: int) -> PIL.Image.Image:
    if turn in _TURNS:
        image = image.transpose(_TURNS[turn])
        image.info = {}  # or a later exif_transpose would turn it again
    return image


def _to_8_bits(
    image: PIL.Image.Image, mode: str, value_range: depth.Scaling | None
) -> PIL.Image.Image:
    if depth.is_deep(image):
        values, clear = np.asarray(image), image.info.get("transparency")
        grey = depth.to_8_bits(values, value_range or depth.default_range(image))
        image = PIL.Image.fromarray(grey)
        if clear is not None:
            image.putalpha(PIL.Image.fromarray(values != clear))
    elif image.format == "PNG" and "transparency" in image.info:
        _rescale_clear_color(image)

    if image.has_transparency_data:
        image = image.convert("RGBA")
        if not mode.endswith("A"):
            image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode)


def _rescale_clear_color(png: PIL.Image.Image) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that it marks as transparent."""
    clear = png.info["transparency"]
    match png.tile[0].args if png.tile else None:  # type: ignore[attr-defined]
        case "L;2" if clear < 4:
            png.info["transparency"] = clear * 85
        case "L;4" if clear < 16:
            png.info["transparency"] = clear * 17
        case "RGB;16B":
            png.info["transparency"] = tuple(value >> 8 for value in clear)
