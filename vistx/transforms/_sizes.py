"""Size arithmetic, as pure functions of integers. A size is (height, width)."""

from typing import NamedTuple

Size = tuple[int, int]


class Padding(NamedTuple):
    """In the order that torchvision takes."""

    left: int
    top: int
    right: int
    bottom: int


class Region(NamedTuple):
    """A rectangle within an image."""

    top: int
    left: int
    size: Size


def scale_to_fit(size: Size, box: Size) -> Size:
    """The largest size of the same aspect inside `box`. No side rounds to zero."""
    (height, width), (box_height, box_width) = size, box
    if height * box_width >= width * box_height:
        return box_height, max(1, round(width * box_height / height))
    return max(1, round(height * box_width / width)), box_width


def shrink_to_fit(size: Size, box: Size) -> Size:
    return size if size[0] <= box[0] and size[1] <= box[1] else scale_to_fit(size, box)


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def split_padding(length: int, padded: int) -> tuple[int, int]:
    """How much goes before and after to centre `length`. An odd element goes after."""
    extra = max(0, padded - length)
    return extra // 2, extra - extra // 2


def padding_between(size: Size, canvas: Size, position: str) -> Padding:
    if position == "top-left":
        return Padding(0, 0, canvas[1] - size[1], canvas[0] - size[0])
    top, bottom = split_padding(size[0], canvas[0])
    left, right = split_padding(size[1], canvas[1])
    return Padding(left, top, right, bottom)
