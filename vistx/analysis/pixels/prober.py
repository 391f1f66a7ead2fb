"""Run a step again on images of vistx's own making."""

from collections.abc import Callable

import numpy as np
import PIL.Image
import torch
from numpy.typing import ArrayLike

from vistx.records.layout import Image, planes
from vistx.records.sample import Sample


class Prober:
    """Runs a step on (C, H, W) arrays, which it hands over in the real image's own form.

    Attributes:
        image: The real input, as such an array.
        output: The real result.
        white: The value of white in the input.
    """

    def __init__(self, replay: Callable[[Image], Image], before: Sample, after: Sample) -> None:
        self._replay = replay
        self.before = before
        self.after = after
        self.image = before.values()
        self.output = after.values()
        self.white = white_of(self.image)
        self.random = np.random.default_rng(0)

    def run(self, values: ArrayLike) -> np.ndarray:
        probe = _image_like(np.broadcast_to(values, self.image.shape), self.before)
        result = planes(self._replay(probe), self.after.axes)
        if result.shape != self.output.shape:
            raise ValueError("the size of the result depends on the content")
        return result

    def run_unit(self, values: ArrayLike) -> np.ndarray:
        """Run the step from and to units in which white is 1."""
        scaled = np.asarray(values, np.float32) * self.white
        return as_unit(self.run(scaled.round() if self.white > 1 else scaled))

    def noise(self) -> np.ndarray:
        """Return noise that keeps clear of black and white, where sharp kernels would clip."""
        values = np.frombuffer(self.random.bytes(self.image.size), np.uint8) // 2 + 64
        return values.reshape(self.image.shape) / np.float32(255)


def white_of(values: np.ndarray) -> int:
    return 255 if values.dtype.kind in "iu" else 1


def as_unit(values: np.ndarray) -> np.ndarray:
    """Return the values in units in which white is 1."""
    return np.multiply(values, 1 / white_of(values), dtype=np.float32, order="C")


def are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two arrays are equal, but for the rounding of floats."""
    if np.array_equal(one, other):
        return True
    return one.dtype.kind == "f" and np.abs(one - other).max() <= 1e-3 * np.abs(other).max()


def _image_like(values: np.ndarray, sample: Sample) -> Image:
    image = sample.image
    if isinstance(image, PIL.Image.Image):
        if image.mode == "RGB":  # several times quicker than interleaving in NumPy
            bands = [PIL.Image.fromarray(plane.astype(np.uint8)) for plane in values]
            return PIL.Image.merge("RGB", bands)
        dtype = np.asarray(image.crop((0, 0, 1, 1))).dtype
        stored = values.transpose(1, 2, 0).astype(dtype)
        return PIL.Image.frombytes(image.mode, image.size, stored.tobytes())
    if sample.axes == "HWC":
        values = values.transpose(1, 2, 0)
    elif sample.axes == "HW":
        values = values[0]
    if isinstance(image, np.ndarray):
        return values.astype(image.dtype, order="C")
    return image.clone().copy_(torch.from_numpy(values.copy()))
