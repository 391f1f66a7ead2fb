"""Find what a custom step does, by running it again on probe images with the same draws.

Three kinds of step are understood: one that changes colours alone, and so commutes with a shuffle
of the pixels; one in which each pixel follows from itself and its place, as with noise or cutout;
and one that is linear in the pixels and moves them by one affine map. Each test includes the real
image, so a step that looks at content fails them all, and stays unknown.
"""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import ArrayLike

from vistx.data.generators import OwnStates
from vistx.data.layout import Image, planes
from vistx.data.randomness import RandomState, random_state
from vistx.data.sample import Normalization, Sample
from vistx.data.user_code import FAILURES
from vistx.steps.effects import Transform
from vistx.tracing.affine_fit import Rim, fit_affine
from vistx.tracing.relate import STILLS

Tone = tuple[np.ndarray, np.ndarray]
"""The gain and the offset of each channel, in units where 8-bit white is 1."""
Zoom = tuple[float, float] | None


class Behaviour(NamedTuple):
    mask: torch.Tensor | None
    zoom: Zoom
    tone: Tone | None


def rerun(step: Transform, state: RandomState, own: OwnStates, probe: Image) -> Image:
    with random_state(state), OwnStates(own.generators):
        own.restore()
        return copy.copy(step)(probe)


def probe_step(
    step: Transform, state: RandomState, before: Sample, after: Sample, own: OwnStates
) -> tuple[Sample, Zoom]:
    """`after` with its padding mask and normalisations, as far as they can be found.

    `state` and `own` are where the global generators and the step's own were before it ran.
    """
    found = None
    # A step may refuse a probe, or answer it with another shape.
    with suppress(*FAILURES), warnings.catch_warnings(action="ignore"), torch.no_grad():
        if {before.axes, after.axes} <= STILLS:
            found = _as_colour_step(
                prober := _Prober(partial(rerun, step, state, own), before, after)
            )
            if not found and (mask := before.padding_mask) is not None:
                found = _as_local_step(prober, mask) or _as_linear_step(prober, mask)
    if not found:
        return after, None
    normalizations = _normalizations(before.normalizations, found.tone)
    return replace(after, padding_mask=found.mask, normalizations=normalizations), found.zoom


def _normalizations(
    earlier: tuple[Normalization, ...], tone: Tone | None
) -> tuple[Normalization, ...]:
    """A step that moves black well below zero has normalised, whatever it is called."""
    if tone is None or (tone[0] <= 0).any():
        return ()
    gain, offset = tone
    if np.allclose(gain, 1, atol=0.02) and np.allclose(offset, 0, atol=0.05):
        return earlier
    if (offset / gain).mean() < -0.05:
        return *earlier, (tuple((-offset / gain).tolist()), tuple((1 / gain).tolist()))
    return ()


class _Prober:
    """Runs the step on (C, H, W) arrays, which it hands over in the real image's own form."""

    def __init__(self, step: Callable[[Image], Image], before: Sample, after: Sample) -> None:
        self._step, self.before, self._axes = step, before, after.axes
        self.image, self.output = before.values(), after.values()
        self.white = _white(self.image)
        self.random = np.random.default_rng(0)

    def run(self, values: ArrayLike) -> np.ndarray:
        probe = _like(np.broadcast_to(values, self.image.shape), self.before)
        result = planes(self._step(probe), self._axes)
        if result.shape != self.output.shape:
            raise ValueError("the size of the result depends on the content")
        return result

    def run_unit(self, values: ArrayLike) -> np.ndarray:
        """From and to units in which white is 1."""
        scaled = np.asarray(values, np.float32) * self.white
        return _unit(self.run(scaled.round() if self.white > 1 else scaled))

    def noise(self) -> np.ndarray:
        """Clear of black and white, where sharp kernels would clip."""
        values = np.frombuffer(self.random.bytes(self.image.size), np.uint8) // 2 + 64
        return values.reshape(self.image.shape) / np.float32(255)


def _as_colour_step(prober: _Prober) -> Behaviour | None:
    if prober.output.shape[1:] != prober.image.shape[1:]:
        return None
    rows, columns = map(prober.random.permutation, prober.image.shape[1:])

    def shuffled(values: np.ndarray) -> np.ndarray:
        if values.strides[0] == values.itemsize:  # in the order of the memory, for speed
            return values.transpose(1, 2, 0).take(rows, 0).take(columns, 1).transpose(2, 0, 1)
        return values.take(rows, 1).take(columns, 2)

    mixed = shuffled(prober.image)
    if not _same(prober.run(mixed), shuffled(prober.output)):
        return None
    # A plain image hides what is done to it.
    if np.count_nonzero(mixed != prober.image) < 0.9 * mixed.size:
        noise = prober.noise()
        if not _same(prober.run_unit(shuffled(noise)), shuffled(prober.run_unit(noise))):
            return None
    return Behaviour(prober.before.padding_mask, (1, 1), _fit_tone(prober.image, prober.output))


def _as_local_step(prober: _Prober, mask: torch.Tensor) -> Behaviour | None:
    if prober.output.shape[1:] != prober.image.shape[1:]:
        return None
    is_kept = prober.random.random(prober.image.shape[1:], np.float32) < 0.5
    noise = (prober.noise() * prober.white).astype(prober.image.dtype)
    mosaic = prober.run(prober.image * is_kept + noise * ~is_kept)
    if not _same(mosaic * is_kept, prober.output * is_kept):
        return None
    if not _same(mosaic * ~is_kept, (noisy := prober.run(noise)) * ~is_kept):
        return None
    others = (prober.output, prober.run(np.float32(0)), prober.run(np.float32(prober.white)))
    is_reached = np.any([(other != noisy).any(0) for other in others], 0)
    if not is_reached.any():
        return None
    black, white = (_unit(flat) for flat in others[1:])
    tone = _median(white - black, is_reached), _median(black, is_reached)
    return Behaviour(mask & torch.from_numpy(is_reached), (1, 1), tone)


class _Response(NamedTuple):
    """What a step makes of black, and how much more of white."""

    black: np.ndarray
    reach: np.ndarray
    channel: int  # the one in which it responds the most
    gain: float

    @classmethod
    def of(cls, prober: _Prober) -> "_Response":
        black = prober.run_unit(0)
        reach = prober.run_unit(1) - black
        channel = int(np.abs(reach).max((1, 2)).argmax())
        return cls(black, reach, channel, np.abs(reach[channel]).max())

    def share(self, result: np.ndarray) -> np.ndarray:
        """(H, W): how far a result lies from black's towards white's."""
        reach = self.reach[self.channel]
        return (result[self.channel] - self.black[self.channel]) / np.where(reach, reach, 1)


def _as_linear_step(prober: _Prober, mask: torch.Tensor) -> Behaviour | None:
    black, reach, channel, gain = response = _Response.of(prober)
    is_reached, is_whole = np.abs(reach).max(0) != 0, np.abs(reach[channel]) > 0.98 * gain
    if not gain > 0 or (np.abs(_unit(prober.output) - black) * ~is_reached).max() > 0.01 * gain:
        return None
    height, width = size = prober.image.shape[1:]

    # Contrast and the like carry a little of every pixel into the padding.
    if (is_partial := is_reached & ~is_whole).any():
        core = np.zeros(size, np.float32)
        core[height // 4 : -(height // 4), width // 4 : -(width // 4)] = 1
        if (prober.run_unit(core) != black)[:, is_partial].any():
            return None

    def source_of(ramp: np.ndarray) -> np.ndarray:
        """Dithered, so that 8 bits do not bias a fit."""
        dither = (prober.random.random(size, np.float32) - 0.5) / 256
        return response.share(prober.run_unit(ramp + dither * (prober.white > 1)))

    ramps = np.linspace(0, 1, height, dtype="f")[:, None], np.linspace(0, 1, width, dtype="f")
    sources = np.stack([source_of(ramp) for ramp in ramps])
    fit = fit_affine(sources, is_whole, is_reached, (height, width))
    if fit is None or not _is_linear(prober, gain, where=~fit.is_copied):
        return None
    if not all(_shows_rim(prober, response, rim) for rim in fit.rims):
        return None
    if fit.is_identity:  # a blur spreads the real pixels, but does not move them
        is_reached &= mask.numpy()
    elif not mask.all():
        is_reached = (prober.run_unit(mask.numpy()) != black).any(0)
    tone = _median(reach, is_whole), _median(black, is_whole)
    return Behaviour(torch.from_numpy(is_reached & ~fit.is_copied), fit.zoom, tone)


def _shows_rim(prober: _Prober, response: _Response, rim: Rim) -> bool:
    """Clipped colours flatten a ramp as edge padding does, but leave the image's rim elsewhere."""
    stripe = np.zeros(prober.image.shape[1:], np.float32)
    stripe.swapaxes(0, rim.axis)[slice(-rim.depth, None) if rim.end else slice(rim.depth)] = 1
    lit = response.share(prober.run_unit(stripe))[rim.is_shown]
    return lit.size > 0 and lit.mean() > 0.45


def _is_linear(prober: _Prober, gain: float, where: np.ndarray) -> bool:
    """Whether the real image went the way of the probes: half way to one, so is the result."""
    image, noise = _unit(prober.image), prober.noise()
    error = 2 * prober.run_unit((image + noise) / 2) - _unit(prober.output) - prober.run_unit(noise)
    error, contrast = np.abs(error) * (where / np.float32(gain)), np.ptp(image)
    # Sharp kernels clip the real image's edges, by up to a fifth of its contrast.
    return error.max() <= 0.2 * contrast + 0.02 and error.mean() <= 0.01 * contrast + 0.004


def _fit_tone(image: np.ndarray, output: np.ndarray) -> Tone | None:
    if output.dtype.kind != "f":  # whole numbers are never normalised
        return None
    stride = max(1, min(image.shape[1:]) // 32)
    x, y = (_unit(each[:, ::stride, ::stride]).reshape(len(each), -1) for each in (image, output))
    if len(x) not in (1, len(y)) or not x.var(1).all():
        return None
    gain = ((x - x.mean(1, keepdims=True)) * y).mean(1) / x.var(1)
    offset = y.mean(1) - gain * x.mean(1)
    return (gain, offset) if _same(gain[:, None] * x + offset[:, None], y) else None


def _median(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Of each channel, from a sample."""
    places = np.flatnonzero(where)
    rows, columns = np.divmod(places[:: len(places) // 999 + 1], where.shape[1])
    return np.median(values[:, rows, columns], 1)


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    if np.array_equal(one, other):
        return True
    return one.dtype.kind == "f" and np.abs(one - other).max() <= 1e-3 * np.abs(other).max()


def _white(values: np.ndarray) -> int:
    return 255 if values.dtype.kind in "iu" else 1


def _unit(values: np.ndarray) -> np.ndarray:
    return np.multiply(values, 1 / _white(values), dtype=np.float32, order="C")


def _like(values: np.ndarray, sample: Sample) -> Image:
    image, axes = sample.image, sample.axes
    if isinstance(image, PIL.Image.Image):
        if image.mode == "RGB":  # several times quicker than interleaving in NumPy
            return PIL.Image.merge("RGB", [PIL.Image.fromarray(x.astype(np.uint8)) for x in values])
        stored = values.transpose(1, 2, 0).astype(np.asarray(image.crop((0, 0, 1, 1))).dtype)
        return PIL.Image.frombytes(image.mode, image.size, stored.tobytes())
    values = {"CHW": values, "HWC": values.transpose(1, 2, 0), "HW": values[0]}[axes]
    if isinstance(image, np.ndarray):
        return values.astype(image.dtype, order="C")
    return image.clone().copy_(torch.from_numpy(values.copy()))
