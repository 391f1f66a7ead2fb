"""Turn a stage's output, whatever its layout, dtype and range, into frames for the eye."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property
from vistx.data.layout import Image, planes, shape_of
from vistx.data.sample import Normalization, Sample
from vistx.errors import VistxError, dims
from vistx.tracing.stage import Stage


@dataclass(frozen=True)
class Frames:
    """Of one part of a sample. A still image has one."""

    pixels: PIL.Image.Image | torch.Tensor  # a PIL image, or a (T, C, H, W) tensor
    masks: np.ndarray | None  # (T, H, W)
    normalizations: tuple[Normalization, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """(T, C, H, W)."""
        shape = shape_of(self.pixels)
        return shape if len(shape) == 4 else (1, *shape)

    @cached_property
    def value_range(self) -> tuple[float, float]:
        if isinstance(self.pixels, PIL.Image.Image):
            values = np.asarray(self.pixels)  # twice as quick as getextrema
            return values.min().item(), values.max().item()
        low, high = _computable(self.pixels).aminmax()
        return low.item(), high.item()

    @cached_property
    def stretch(self) -> tuple[float, float] | None:
        """The values drawn as black and white, where the dtype's own would show nothing."""
        if isinstance(self.pixels, PIL.Image.Image) or self.pixels.dtype == torch.uint8:
            return None
        low, high = self.value_range
        if self.is_normalized or not np.isfinite([low, high]).all():
            values = self._unnormalized(self.pixels).nan_to_num(0, 0, 0)
            low, high = (bound.item() for bound in values.aminmax())
        # Bicubic resizing overshoots 0..1 a little.
        if self.pixels.is_floating_point() and low > -0.25 and high < 1.25:
            return None
        return min(low, 0), max(high, 1)

    @property
    def is_normalized(self) -> bool:
        is_float = isinstance(self.pixels, torch.Tensor) and self.pixels.is_floating_point()
        return is_float and bool(self.normalizations)

    def frame(self, index: int, stride: int = 1) -> PIL.Image.Image:
        """In 8 bits, as grey or RGB. Transparency is drawn on white."""
        if isinstance(self.pixels, PIL.Image.Image):
            return self.pixels
        values = self.pixels[index, :, ::stride, ::stride]
        values = values if len(values) <= 4 else values[:3]
        if values.dtype != torch.uint8:
            low, high = self.stretch or (0, 1)
            values = (self._unnormalized(values) - low).mul_(255 / (high - low))
            values = values.nan_to_num_(0).clamp_(0, 255).round_().to(torch.uint8)
        bands = [PIL.Image.fromarray(band) for band in values.contiguous().numpy()]
        image = bands[0] if len(bands) < 3 else PIL.Image.merge("RGB", bands[:3])
        if len(bands) in (2, 4):
            white = PIL.Image.new(image.mode, image.size, "white")
            return PIL.Image.composite(image, white, bands[-1])
        return image

    def values_at(self, index: int, row: int, column: int) -> list[float]:
        """The true values of one pixel, not those that are drawn."""
        frames, _, height, width = self.shape
        if not (0 <= index < frames and 0 <= row < height and 0 <= column < width):
            raise VistxError(f"the pixel must lie inside {height}×{width}, got ({row}, {column})")
        if isinstance(self.pixels, PIL.Image.Image):
            return np.atleast_1d(np.array(self.pixels.getpixel((column, row)))).tolist()
        return self.pixels[index, :, row, column].tolist()

    def _unnormalized(self, values: torch.Tensor) -> torch.Tensor:
        values = values.float()
        for pair in reversed(self.normalizations if self.is_normalized else ()):
            mean, std = (torch.tensor(numbers).view(-1, 1, 1) for numbers in pair)
            # A later step may have merged the channels.
            mean, std = (x if len(x) == values.shape[-3] else x.mean() for x in (mean, std))
            values = torch.addcmul(mean, values, std)
        return values


def frames_of(stage: Stage) -> list[Frames]:
    if not (sample := stage.sample) or "N" in sample.axes or 0 in sample.shape:
        shape = shape_of(stage.output)
        of = f" of shape {dims(shape)}" if shape else ""
        raise VistxError(stage.error or f"a {type(stage.output).__name__}{of}, which is no image")
    return [
        Frames(_pixels(x.image, x.axes), _masks(x), sample.normalizations) for x in sample.parts
    ]


def _masks(sample: Sample) -> np.ndarray | None:
    mask, axes = sample.padding_mask, sample.axes.replace("C", "")
    return None if mask is None else _arranged(mask, axes, "THW").numpy()


def _pixels(image: Image, axes: str) -> PIL.Image.Image | torch.Tensor:
    if isinstance(image, PIL.Image.Image):
        if image.mode in ("L", "RGB"):
            return image
        is_numbers = image.mode in ("LA", "RGBA", "F") or image.mode.startswith("I")
        image, axes = planes(image if is_numbers else image.convert("RGB"), axes), "CHW"
    if isinstance(image, np.ndarray):
        image = torch.from_numpy(image.astype(image.dtype.newbyteorder("=")))
    return _arranged(image, axes, "TCHW")


def _arranged(tensor: torch.Tensor, axes: str, wanted: str) -> torch.Tensor:
    tensor = tensor.as_subclass(torch.Tensor).detach().cpu()
    missing = [axis for axis in wanted if axis not in axes]
    order = [*missing, *axes]
    return tensor[(None,) * len(missing)].permute([order.index(axis) for axis in wanted])


def _computable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.long() if tensor.dtype in (torch.uint16, torch.uint32, torch.bool) else tensor
