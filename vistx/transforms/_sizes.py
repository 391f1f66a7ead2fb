"""The arithmetic of image sizes, in whole pixels. A size is (height, width)."""

from typing import NamedTuple

Size = tuple[int, int]
"""The (height, width) of an image."""


class Padding(NamedTuple):
    """The number of pixels added on each side, in the order that torchvision takes."""

    left: int
    top: int
    right: int
    bottom: int


class ContentRegion(NamedTuple):
    """The rectangle that an image fills on a padded canvas."""

    top: int
    left: int
    size: Size


def scale_to_fit(size: Size, box: Size) -> Size:
    """Return the largest size with the aspect of `size` that fits in `box`.

    No side rounds to zero.
    """
    height, width = size
    box_height, box_width = box
    is_limited_by_height = height * box_width >= width * box_height
    if is_limited_by_height:
        return box_height, max(1, round(width * box_height / height))
    return max(1, round(height * box_width / width)), box_width


def shrink_to_fit(size: Size, box: Size) -> Size:
    """Return `size` if it fits in `box`, and otherwise scale it down until it does."""
    if size[0] <= box[0] and size[1] <= box[1]:
        return size
    return scale_to_fit(size, box)


def round_up(length: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `length`."""
    shortfall = -length % multiple
    return length + shortfall


def split_padding(length: int, padded: int) -> tuple[int, int]:
    """Return the padding (before, after) that centres `length` in `padded`.

    If the total is odd, `after` is the larger. A length above `padded` gets no padding.
    """
    extra = max(0, padded - length)
    before = extra // 2
    return before, extra - before


def padding_between(size: Size, canvas: Size, position: str) -> Padding:
    """Return the padding that puts an image at the "center" or the "top-left" of a canvas.

    The image must fit on the canvas.
    """
    if position == "top-left":
        return Padding(left=0, top=0, right=canvas[1] - size[1], bottom=canvas[0] - size[0])
    top, bottom = split_padding(size[0], canvas[0])
    left, right = split_padding(size[1], canvas[1])
    return Padding(left, top, right, bottom)
