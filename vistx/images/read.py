"""Decode a file to a PIL image, a tensor or a clip, as a viewer would show it.

`PIL.Image.open(path).convert("RGB")` ignores the EXIF orientation, drops transparency, and clips
16-bit values. The functions here handle all three.
"""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import torch
from PIL.Image import Transpose
from torchvision import tv_tensors

from vistx.errors import VistxError, check_choice
from vistx.images import depth
from vistx.images.files import StrPath, check_pixel_limit, open_image, orientation

# How to turn an image upright, for each EXIF orientation that needs it.
TRANSPOSE_FOR_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
GREY_MODES = ("1", "L", "LA")
# The value of white in a grey PNG of 2 or 4 bits, by Pillow's name for the stored pixels.
WHITE_OF_LOW_DEPTH_PNG = {"L;2": 3, "L;4": 15}


def read_image(
    path: StrPath, mode: str = "RGB", value_range: Sequence[float] | str | None = None
) -> PIL.Image.Image:
    """Read a file as it is meant to be seen. This function fits `ImageFolder(loader=...)`.

    Args:
        path: The image file. If it is animated, its first frame is read.
        mode: "RGB", "L", "RGBA" or "LA". Without alpha, transparency is composited on white.
        value_range: The (low, high) values that become 0 and 255 in a 16-bit or float file. The
            default is the range of its type, and "own" uses each file's minimum and maximum.

    Returns:
        An upright 8-bit PIL image.
    """
    check_choice("mode", mode, ("RGB", "L", "RGBA", "LA"))
    scaling = depth.check_range(value_range)
    with open_image(path) as image:
        exif_orientation = orientation(image)
        return apply_orientation(_convert_to_8_bits(image, mode, scaling), exif_orientation)


def read_unrotated(path: StrPath) -> PIL.Image.Image:
    """Read a file as an 8-bit RGB image, without applying its EXIF orientation."""
    with open_image(path) as image:
        return _convert_to_8_bits(image, "RGB")


def read_tensor(path: StrPath) -> tv_tensors.Image:
    """Read a file with its own channels, at the depth that Pillow gives.

    Palette and CMYK files become RGB, and an 8-bit file's transparency becomes alpha.

    Args:
        path: The image file.

    Returns:
        An upright (C, H, W) image.
    """
    with open_image(path) as image:
        exif_orientation = orientation(image)
        if not depth.is_deep(image):
            mode = "L" if image.mode in GREY_MODES else "RGB"
            if image.has_transparency_data:
                mode += "A"
            image = _convert_to_8_bits(image, mode)
        values = np.asarray(apply_orientation(image, exif_orientation))

    channels_first = np.atleast_3d(values).transpose(2, 0, 1)
    native_dtype = values.dtype.newbyteorder("=")  # a TIFF may be big-endian, which torch refuses
    return tv_tensors.Image(np.array(channels_first, dtype=native_dtype, order="C"))


def read_clip(path: StrPath, value_range: Sequence[float] | str | None = None) -> torch.Tensor:
    """Read the frames of an animated or multi-page file.

    Args:
        path: The image file. A still image gives one frame.
        value_range: As for `read_image`.

    Returns:
        A (T, H, W, 3) uint8 tensor.
    """
    scaling = depth.check_range(value_range)
    frames: list[np.ndarray] = []
    with open_image(path) as image:
        exif_orientation = orientation(image)
        # The further pictures in a camera's JPEG (MPO) are previews and depth maps.
        num_frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        # An APNG may start with a picture for viewers that cannot animate.
        first_frame = 1 if image.info.get("default_image") else 0

        for index in range(first_frame, num_frames):
            image.seek(index)
            check_pixel_limit(num_frames * image.width * image.height)
            frame = apply_orientation(_convert_to_8_bits(image, "RGB", scaling), exif_orientation)
            frames.append(np.asarray(frame))
            if frames[-1].shape != frames[0].shape:
                raise VistxError(
                    f"the frames of a clip must have one size, got {frames[0].shape[:2]} "
                    f"and then {frames[-1].shape[:2]}"
                )
    return torch.from_numpy(np.stack(frames))


def apply_orientation(image: PIL.Image.Image, exif_orientation: int) -> PIL.Image.Image:
    """Return the image flipped and rotated as an EXIF orientation says, so that it is upright."""
    if exif_orientation not in TRANSPOSE_FOR_ORIENTATION:
        return image
    upright = image.transpose(TRANSPOSE_FOR_ORIENTATION[exif_orientation])
    upright.info = {}  # with its metadata, a later exif_transpose would rotate it again
    return upright


def _convert_to_8_bits(
    image: PIL.Image.Image, mode: str, scaling: depth.DepthScaling | None = None
) -> PIL.Image.Image:
    """Decode an opened image to an 8-bit `mode`, on white if that mode has no alpha."""
    if depth.is_deep(image):
        image = _scale_deep_image(image, scaling)
    elif image.format == "PNG" and "transparency" in image.info:
        _rescale_transparent_color(image)

    if image.has_transparency_data:
        image = image.convert("RGBA")
        if not mode.endswith("A"):
            image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode)


def _scale_deep_image(
    image: PIL.Image.Image, scaling: depth.DepthScaling | None
) -> PIL.Image.Image:
    """Return a 16-bit, 32-bit or float image as L, or as LA if a value is marked transparent."""
    values = depth.stored_values(image)
    transparent_value = image.info.get("transparency")
    grey = PIL.Image.fromarray(depth.scale_to_uint8(values, scaling or depth.default_range(image)))
    if transparent_value is not None:
        grey.putalpha(PIL.Image.fromarray(values != transparent_value))
    return grey


def _rescale_transparent_color(png: PIL.Image.Image) -> None:
    """Scale the colour that an undecoded PNG marks as transparent to 8 bits, in place.

    Pillow scales the pixels but not this colour, which would then match the wrong pixels.
    """
    tiles = png.tile  # type: ignore[attr-defined]
    if not tiles:  # the image is already decoded
        return
    raw_mode = tiles[0].args
    color = png.info["transparency"]
    if raw_mode == "RGB;16B":
        png.info["transparency"] = tuple(value >> 8 for value in color)  # the high bytes
    elif raw_mode in WHITE_OF_LOW_DEPTH_PNG:
        stored_white = WHITE_OF_LOW_DEPTH_PNG[raw_mode]
        if color <= stored_white:  # a larger one is on the 8-bit scale already
            png.info["transparency"] = color * (depth.WHITE // stored_white)
