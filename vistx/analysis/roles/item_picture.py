"""Collect the evidence by which the role of a picture in an item is judged."""

from collections.abc import Callable

import numpy as np
from torchvision import tv_tensors

from vistx._compat import cached_property
from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Sample

AsRead = Callable[[Image], Sample | None]
"""A function that returns a picture as it was read, with its files, or None if that is unknown."""

SAMPLED_LINES = 64
"""At most this many rows and columns are looked at, where a sample of the pixels is enough."""

_ARRAY_FILES = (".npy", ".npz", ".pt", ".pth", ".pkl", ".h5", ".hdf5", ".safetensors")


def picture_sample(picture: Image, files: tuple[str, ...] = ()) -> Sample:
    """Return a label mask or a second image as a sample. A stack of masks is (N, H, W)."""
    is_stack = isinstance(picture, tv_tensors.Mask) and picture.ndim == 3
    return Sample(picture, "CHW" if is_stack else guess_axes(picture), files=files)


class ItemPicture:
    """An item picture is a value with the shape of an image, and what is known of its origin.

    Everything is computed on first use, since tracing a picture to its file is slow.

    Attributes:
        key: The picture's key in the item, which is "" in a tuple.
        value: The picture as the item holds it.
    """

    def __init__(self, key: str, value: Image, as_read: AsRead | None) -> None:
        self.key = key
        self.value = value
        self._as_read = as_read

    @cached_property
    def sample(self) -> Sample:
        """The picture with its axes. A stack of masks is (N, H, W)."""
        return picture_sample(self.value)

    @cached_property
    def original(self) -> Sample | None:
        """The picture as it was read, or None if that is unknown."""
        if self._as_read is None:
            return None
        return self._as_read(self.value)

    @cached_property
    def files(self) -> set[str]:
        """The files that the picture is known to come from."""
        return set(self.original.files) if self.original else set()

    @property
    def has_picture_file(self) -> bool:
        """Whether the picture has a file that can only hold a picture, and not any array."""
        return any(not file.lower().endswith(_ARRAY_FILES) for file in self.files)

    @cached_property
    def pixels(self) -> np.ndarray:
        """An evenly spaced sample of the pixels, as (C, h, w)."""
        height, width = self.sample.size
        row_stride = height // SAMPLED_LINES + 1
        column_stride = width // SAMPLED_LINES + 1
        return self.sample.values()[:, ::row_stride, ::column_stride]
