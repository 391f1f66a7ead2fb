"""Turn a stage's output, whatever its layout, dtype and range, into frames for the eye."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
import torch

from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.records.layout import Image, planes, shape_of
from vistx.records.sample import Normalization, Sample, channel_ranges
from vistx.records.stage import Stage
from vistx.views import measurements
from vistx.wording import format_shape

_MOST_IN_A_PICTURE = 4  # channels, of which the fourth is transparency


@dataclass(frozen=True)
class Frames:
    """Of one part of a sample. A still image has one."""

    pixels: PIL.Image.Image | torch.Tensor  # a PIL image, or a (T, C, H, W) tensor
    masks: np.ndarray | None  # (T, H, W)
    normalizations: tuple[Normalization, ...]
    is_colored: bool = False  # whether its values are measurements, which are drawn as colours
    stacked: tuple[range, ...] = ()  # the channels of each picture, if a still is drawn as several

    @property
    def shape(self) -> tuple[int, ...]:
        """(T, C, H, W)."""
        shape = shape_of(self.pixels)
        return shape if len(shape) == 4 else (1, *shape)

    @property
    def count(self) -> int:
        """How many pictures it makes."""
        return len(self.stacked) or self.shape[0]

    def mask(self, index: int) -> np.ndarray | None:
        """Return the (H, W) padding mask of one picture, if it is known."""
        if self.masks is None:
            return None
        return self.masks[0 if self.stacked else index]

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
        if self.is_colored:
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
        values = self.pixels[0 if self.stacked else index, :, ::stride, ::stride]
        if self.is_colored:
            return measurements.colored(self._unnormalized(values).numpy())
        if values.dtype != torch.uint8:
            low, high = self.stretch or (0, 1)
            values = (self._unnormalized(values) - low).mul_(255 / (high - low))
            values = values.nan_to_num_(0).clamp_(0, 255).round_().to(torch.uint8)
        if self.stacked:
            values = values[list(self.stacked[index])]
        elif len(values) > _MOST_IN_A_PICTURE:
            values = values[:3]
        bands = [PIL.Image.fromarray(band) for band in values.contiguous().numpy()]
        image = bands[0] if len(bands) < 3 else PIL.Image.merge("RGB", bands[:3])
        if len(bands) in (2, 4):
            white = PIL.Image.new(image.mode, image.size, "white")
            return PIL.Image.composite(image, white, bands[-1])
        return image

    def values_at(self, index: int, row: int, column: int) -> list[float]:
        """The true values of one pixel, not those that are drawn."""
        height, width = self.shape[2:]
        if not (0 <= index < self.count and 0 <= row < height and 0 <= column < width):
            raise VistxError(f"the pixel must lie inside {height}×{width}, got ({row}, {column})")
        if isinstance(self.pixels, PIL.Image.Image):
            return np.atleast_1d(np.array(self.pixels.getpixel((column, row)))).tolist()
        if self.stacked:
            return self.pixels[0, list(self.stacked[index]), row, column].tolist()
        return self.pixels[index, :, row, column].tolist()

    def _unnormalized(self, values: torch.Tensor) -> torch.Tensor:
        values = values.float()
        for pair in reversed(self.normalizations if self.is_normalized else ()):
            mean, std = (torch.tensor(numbers).view(-1, 1, 1) for numbers in pair)
            # A later step may have merged the channels.
            mean, std = (x if len(x) == values.shape[-3] else x.mean() for x in (mean, std))
            values = torch.addcmul(mean, values, std)
        return values


def frames_of(stage: Stage, holds_measurements: bool = False) -> list[Frames]:
    if not (sample := stage.sample) or "N" in sample.axes or 0 in sample.shape:
        shape = shape_of(stage.output)
        of = f" of shape {format_shape(shape)}" if shape else ""
        raise VistxError(stage.error or f"a {type(stage.output).__name__}{of}, which is no image")
    is_colored = holds_measurements and measurements.is_colored(sample.channels)
    stacked = () if is_colored else _pictures_in(sample)
    frames = []
    for part in sample.parts:
        if is_colored and isinstance(part.image, PIL.Image.Image):
            pixels = _pixels(part.values(), "CHW")
        else:
            pixels = _pixels(part.image, part.axes)
        frames.append(Frames(pixels, _masks(part), sample.normalizations, is_colored, stacked))
    return frames


def _pictures_in(sample: Sample) -> tuple[range, ...]:
    """Return the channels of each picture, for a still that one picture cannot show."""
    if "T" in sample.axes or sample.views or isinstance(sample.image, PIL.Image.Image):
        return ()
    if sample.channels == 3 or (sample.channels <= _MOST_IN_A_PICTURE and not sample.stacked):
        return ()
    counts: list[int] = []
    for channels in sample.stacked or (sample.channels,):
        in_colour, in_grey = divmod(channels, 3)
        counts += [3] * in_colour + [1] * in_grey
    return tuple(channel_ranges(counts))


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
