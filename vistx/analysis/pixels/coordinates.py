"""Measure which place in the input each pixel of a custom step's result shows.

The plain way would be to replay the step on an image of coordinates. But a custom step may insist
on 8 bits, and may swap, mix or scale the channels. So each probe is read relative to the step's
results for black and for white, and each coordinate is measured twice:

- A ramp from black to white gives the coordinate to within a few pixels.
- A cosine and a sine wave give the position within one period, to a tenth of a pixel.

Take an input that is 768 pixels wide, so that the period is 32, and a pixel that shows x = 100.5.
The ramp holds 33/255 there, which gives x = 99.4. The waves hold 168/255 and 177/255, whose phase
gives 4.5 pixels into a period. Of 4.5, 36.5, 68.5, 100.5 and so on, 100.5 is nearest to the ramp.
"""

from typing import NamedTuple

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.pixels.known import MIN_IMAGE_SHARE, WHOLE_IMAGE_SHARE
from vistx.analysis.pixels.prober import Prober

# The shortest period of the waves, in pixels of the input.
_MIN_PERIOD = 32
# A period covers at least this many pixels of the result, or a resize would smooth the waves away.
_PIXELS_PER_WAVE = 12
# With more waves along a side, an 8-bit ramp could not tell which wave a pixel is in.
_MAX_WAVES = 24
# The waves keep clear of black and white, where a step may clip.
_AMPLITUDE = 0.25
# A ramp may be off by three levels of 255, which is this share of a side.
_RAMP_ERROR = 0.012
# The channels of this colour all differ, so it shows whether a step swaps or mixes channels.
_TEST_COLOR = np.array([0.8, 0.2, 0.6])


class _ProbePlane(NamedTuple):
    """The (H, W) values in which one probe came out, and their channel in the step's result."""

    channel: int
    plane: np.ndarray


class _CoordinateReading(NamedTuple):
    """The places that the ramps and the waves give, and where they agree. All are (..., 2)."""

    from_ramps: np.ndarray
    from_waves: np.ndarray
    is_sure: np.ndarray


class ProbeResponse:
    """A probe response holds a step's results for black and white, and reads other probes by them.

    All values are scaled so that white is 1.

    Attributes:
        prober: Replays the step.
        black: (C, H, W), the result for a black image.
        white_gain: (C, H, W), the result for a white image, minus `black`.
        max_gain: The largest absolute value in `white_gain`.
        depends_on_input: (H, W), False at pixels that are pure padding.
        is_whole: (H, W), True at pixels that have no padding mixed into them.
    """

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self.black = prober.run_unit(0)
        self.white_gain = prober.run_unit(1) - self.black
        strengths = np.abs(self.white_gain)
        self._channel = int(strengths.max((1, 2)).argmax())
        self.max_gain = float(strengths[self._channel].max())
        self.depends_on_input = strengths.max(0) > MIN_IMAGE_SHARE * self.max_gain
        self.is_whole = strengths[self._channel] > WHOLE_IMAGE_SHARE * self.max_gain

    def pixels_depending_on(self, plane: np.ndarray) -> np.ndarray:
        """Return the pixels of the result that depend on the True pixels of the input."""
        added = (self.prober.run_unit(plane) - self.black) * np.sign(self.white_gain)
        return added.max(0) > MIN_IMAGE_SHARE * self.max_gain

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the (..., 2) places in the input that these pixels of the result show.

        Where the waves disagree with the ramps, the ramps are used.
        """
        reading = self._read(rows, columns)
        return np.where(reading.is_sure, reading.from_waves, reading.from_ramps)

    def is_sure(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return where ramps and waves agree, as they do if the step is linear in the values."""
        is_sure = self._read(rows, columns).is_sure
        return is_sure[..., 0] & is_sure[..., 1]

    @cached_property
    def _periods(self) -> np.ndarray:
        """The periods of the waves in x and in y, in pixels of the input."""
        lengths = np.array(self.prober.before.size[::-1])
        shrinkage = (lengths / self.prober.after.size[::-1]).max()
        min_period = max(_MIN_PERIOD, _PIXELS_PER_WAVE * shrinkage)
        return np.maximum(lengths / _MAX_WAVES, min_period)

    @cached_property
    def _probe_results(self) -> list[list[_ProbePlane]]:
        """The results for the ramp, the cosine and the sine: first in x, and then in y."""
        height, width = self.prober.before.size
        coordinates = (np.arange(width)[None] + 0.5, np.arange(height)[:, None] + 0.5)
        probes = []
        for coordinate, period in zip(coordinates, self._periods, strict=True):
            angle = 2 * np.pi * coordinate / period
            ramp = coordinate / coordinate.size
            cosine = 0.5 + _AMPLITUDE * np.cos(angle)
            sine = 0.5 + _AMPLITUDE * np.sin(angle)
            probes += [ramp, cosine, sine]

        results = []
        if self._keeps_channels_apart():
            channels = len(self.black)
            for first in range(0, len(probes), channels):
                packed = np.stack(np.broadcast_arrays(*probes[first : first + channels]))
                for channel, plane in enumerate(self.prober.run_unit(packed)):
                    results.append(_ProbePlane(channel, plane))
        else:
            for probe in probes:
                plane = self.prober.run_unit(probe)[self._channel]
                results.append(_ProbePlane(self._channel, plane))
        return [results[:3], results[3:]]

    def _keeps_channels_apart(self) -> bool:
        """Return whether several probes can share one run, each in a channel of its own."""
        channels = len(self.prober.image)
        if channels not in (2, 3) or len(self.black) != channels:
            return False
        colour = _TEST_COLOR[:channels]
        whole = np.flatnonzero(self.is_whole)
        row, column = divmod(whole[len(whole) // 2], self.is_whole.shape[1])
        result = self.prober.run_unit(colour[:, None, None])[:, row, column]
        gain = self.white_gain[:, row, column]
        errors = np.abs(result - self.black[:, row, column] - colour * gain)
        return bool((errors < _RAMP_ERROR * np.abs(gain)).all())

    def _unit_values(
        self, result: _ProbePlane, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return the probe's values at these pixels, scaled so that black is 0 and white is 1."""
        gain = self.white_gain[result.channel, rows, columns]
        added = result.plane[rows, columns] - self.black[result.channel, rows, columns]
        return added / np.where(gain, gain, 1)

    def _read(self, rows: np.ndarray, columns: np.ndarray) -> _CoordinateReading:
        values_by_axis = []
        for results in self._probe_results:
            values_by_axis.append([self._unit_values(result, rows, columns) for result in results])
        ramps, cosines, sines = np.stack(values_by_axis, -1)

        lengths = np.array(self.prober.before.size[::-1])
        from_ramps = ramps * lengths
        phases = np.arctan2(sines - 0.5, cosines - 0.5) / (2 * np.pi)
        within_period = phases * self._periods
        whole_periods = ((from_ramps - within_period) / self._periods).round()
        from_waves = within_period + whole_periods * self._periods
        is_sure = np.abs(from_waves - from_ramps) <= 1 + _RAMP_ERROR * lengths
        return _CoordinateReading(from_ramps, from_waves, is_sure)
