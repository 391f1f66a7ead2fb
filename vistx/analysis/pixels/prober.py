"""Replay a step on probes, which are synthetic images that take the place of its real input."""

from collections.abc import Callable

import numpy as np
import PIL.Image
import torch
from numpy.typing import ArrayLike

from vistx.records.layout import Image, planes
from vistx.records.sample import Sample

# Floats count as equal within this share of the largest value, which allows for their rounding.
_FLOAT_TOLERANCE = 1e-3


class Prober:
    """A prober replays a step on (C, H, W) arrays.

    Each array is first converted to the type, dtype and axes of the real input.

    Attributes:
        before: The real input.
        after: The real result.
        image: The values of the real input, as (C, H, W).
        output: The values of the real result, as (C, H, W).
        white: The value of white in the input, 255 or 1.
        random: A generator with a fixed seed, so that the probes are the same on each run.
    """

    def __init__(self, replay: Callable[[Image], Image], before: Sample, after: Sample) -> None:
        self._replay = replay
        self.before = before
        self.after = after
        self.image = before.values()
        self.output = after.values()
        self.white = _white_level(self.image)
        self.random = np.random.default_rng(0)

    def run(self, values: ArrayLike) -> np.ndarray:
        """Return the step's result for `values`, which are broadcast to the shape of the input."""
        probe = _image_like(np.broadcast_to(values, self.image.shape), self.before)
        result = planes(self._replay(probe), self.after.axes)
        if result.shape != self.output.shape:
            raise ValueError("the size of the result depends on the content")
        return result

    def run_unit(self, values: ArrayLike) -> np.ndarray:
        """Do the same as `run`, but with the input and the result scaled so that white is 1."""
        scaled = np.asarray(values, np.float32) * self.white
        if self.white > 1:
            scaled = scaled.round()
        return as_unit(self.run(scaled))

    def noise(self) -> np.ndarray:
        """Return noise from 0.25 to 0.75. Nearer to black or white, sharp kernels would clip."""
        levels = np.frombuffer(self.random.bytes(self.image.size), np.uint8)
        values = levels // 2 + 64  # the middle half of 0..255
        return values.reshape(self.image.shape) / np.float32(255)


def _white_level(values: np.ndarray) -> int:
    return 255 if values.dtype.kind in "iu" else 1


def as_unit(values: np.ndarray) -> np.ndarray:
    """Return the values as float32, scaled so that white is 1."""
    return np.multiply(values, 1 / _white_level(values), dtype=np.float32, order="C")


def are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two arrays are equal, but for the rounding of floats."""
    if np.array_equal(one, other):
        return True
    if one.dtype.kind != "f":
        return False
    return np.abs(one - other).max() <= _FLOAT_TOLERANCE * np.abs(other).max()


def _image_like(values: np.ndarray, sample: Sample) -> Image:
    """Convert (C, H, W) values to an image with the type, dtype and axes of the sample's."""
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
