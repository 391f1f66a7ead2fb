"""Measure which place each pixel of an unknown step's result shows.

Such a step may insist on 8 bits, and may swap, mix or scale the channels. So each probe is read
against the step's results for black and for white. A ramp gives a coordinate to within a few
pixels, and the phase of two waves then gives it to a tenth of one.
"""

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.pixels.known import FAINTEST, WHOLE
from vistx.analysis.pixels.prober import Prober

_MIN_PERIOD = 32  # in pixels of the input
_PIXELS_PER_WAVE = 12  # in the result, at least, or a resize would smooth the waves away
_MAX_WAVES = 24  # so that an 8-bit ramp still tells which wave it is
_AMPLITUDE = 0.25  # clear of black and white, where a step may clip
_RAMP_ERROR = 0.012  # of a side: three levels of 255
_COLOUR = np.array([0.8, 0.2, 0.6])


class Response:
    """What a step makes of black, and how much more of white.

    Attributes:
        black: (C, H, W), its result for black.
        reach: (C, H, W), its result for white, less that.
        gain: The most that white adds to any pixel.
        is_reached: (H, W), True at pixels that depend on the image.
        is_whole: (H, W), True at those that have no padding in them.
    """

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self.black = prober.run_unit(0)
        self.reach = prober.run_unit(1) - self.black
        strengths = np.abs(self.reach)
        self._channel = int(strengths.max((1, 2)).argmax())
        self.gain = float(strengths[self._channel].max())
        self.is_reached = strengths.max(0) > FAINTEST * self.gain
        self.is_whole = strengths[self._channel] > WHOLE * self.gain

    def reached_by(self, plane: np.ndarray) -> np.ndarray:
        """Return the pixels of the result that depend on the True pixels of the input."""
        added = (self.prober.run_unit(plane) - self.black) * np.sign(self.reach)
        return added.max(0) > FAINTEST * self.gain

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the places that these pixels show. Where the waves disagree, the ramps count."""
        rough, exact, is_sure = self._read(rows, columns)
        return np.where(is_sure, exact, rough)

    def is_sure(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return whether ramps and waves agree, as they do unless the step bends colours."""
        is_sure = self._read(rows, columns)[2]
        return is_sure[..., 0] & is_sure[..., 1]

    @cached_property
    def _periods(self) -> np.ndarray:
        lengths = np.array(self.prober.before.size[::-1])
        shrinkage = (lengths / self.prober.after.size[::-1]).max()
        return np.maximum(lengths / _MAX_WAVES, max(_MIN_PERIOD, _PIXELS_PER_WAVE * shrinkage))

    @cached_property
    def _results(self) -> list[list[tuple[int, np.ndarray]]]:
        """For x and for y, the channel and the values in which each of its probes came out."""
        height, width = self.prober.before.size
        coordinates = (np.arange(width)[None] + 0.5, np.arange(height)[:, None] + 0.5)
        probes = []
        for coordinate, period in zip(coordinates, self._periods, strict=True):
            angle = 2 * np.pi * coordinate / period
            ramp = coordinate / coordinate.size
            probes += [ramp, 0.5 + _AMPLITUDE * np.cos(angle), 0.5 + _AMPLITUDE * np.sin(angle)]

        results: list[tuple[int, np.ndarray]] = []
        if self._keeps_channels_apart():
            channels = len(self.black)
            for first in range(0, len(probes), channels):
                packed = np.stack(np.broadcast_arrays(*probes[first : first + channels]))
                results += enumerate(self.prober.run_unit(packed))
        else:
            for probe in probes:
                results.append((self._channel, self.prober.run_unit(probe)[self._channel]))
        return [results[:3], results[3:]]

    def _keeps_channels_apart(self) -> bool:
        """Return whether several probes can share one run, each in a channel of its own."""
        channels = len(self.prober.image)
        if channels not in (2, 3) or len(self.black) != channels:
            return False
        colour = _COLOUR[:channels]
        whole = np.flatnonzero(self.is_whole)
        row, column = divmod(whole[len(whole) // 2], self.is_whole.shape[1])
        result = self.prober.run_unit(colour[:, None, None])[:, row, column]
        reach = self.reach[:, row, column]
        errors = np.abs(result - self.black[:, row, column] - colour * reach)
        return bool((errors < _RAMP_ERROR * np.abs(reach)).all())

    def _share(
        self, channel: int, plane: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return how far some pixels of a result lie from black's towards white's."""
        reach = self.reach[channel, rows, columns]
        added = plane[rows, columns] - self.black[channel, rows, columns]
        return added / np.where(reach, reach, 1)

    def _read(
        self, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shares = []
        for results in self._results:
            shares.append([self._share(*result, rows, columns) for result in results])
        ramps, cosines, sines = np.stack(shares, -1)

        lengths = np.array(self.prober.before.size[::-1])
        rough = ramps * lengths
        in_wave = np.arctan2(sines - 0.5, cosines - 0.5) / (2 * np.pi) * self._periods
        exact = in_wave + ((rough - in_wave) / self._periods).round() * self._periods
        return rough, exact, np.abs(exact - rough) <= 1 + _RAMP_ERROR * lengths
