"""Where a step has put each pixel, as one affine map. It is found without looking at any label.

A step that can be run again is given a probe whose colours are its coordinates. For any other, the
usual moves are tried, and one is taken only if it alone turns the one image into the other.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import PIL.Image
import torch

from vistx.data.layout import Image, guess_axes
from vistx.data.sample import Sample
from vistx.data.user_code import FAILURES
from vistx.errors import quietly
from vistx.tracing.relate import STILLS, find_within
from vistx.transforms._sizes import Size

Move = np.ndarray
"""(3, 3): from (x, y, 1) before to after, with pixels between whole numbers."""
Replay = Callable[[Image], object]

STILL: Move = np.eye(3)
_SIDE = 64
_ALIKE, _CLEAR = 0.8, 0.05  # how well the details must correlate, and by how much more than a rival


def scaling(old: Size, new: Size) -> Move:
    return np.diag([new[1] / old[1], new[0] / old[0], 1])


def shift(x: float, y: float) -> Move:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def flips(size: Size) -> list[Move]:
    """None, left to right, top to bottom, and both."""
    across, down = shift(size[1], 0) @ np.diag([-1, 1, 1]), shift(0, size[0]) @ np.diag([1, -1, 1])
    return [STILL, across, down, across @ down]


def moved_points(move: Move, points: np.ndarray) -> np.ndarray:
    return points @ move[:2, :2].T + move[:2, 2]


def moved_boxes(move: Move, boxes: np.ndarray) -> np.ndarray:
    corners = moved_points(move, boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))
    return np.hstack([corners.min(1), corners.max(1)])


def warped(plane: np.ndarray, move: Move, size: Size, fill: float) -> np.ndarray:
    """By the nearest pixel."""
    image, back = PIL.Image.fromarray(plane.astype(np.float32)), np.linalg.inv(move)[:2].ravel()
    kind = PIL.Image.Transform.AFFINE
    return np.asarray(image.transform(size[::-1], kind, back.tolist(), fillcolor=fill))


def move_between(
    before: Sample, after: Sample, replay: Replay | None, *, is_known: bool
) -> Move | None:
    """None if it is no affine map, or cannot be told. A known step's replay is taken on trust."""
    if not {before.axes, after.axes} <= STILLS or before.several or after.several:
        return None
    if before.image is after.image:
        return STILL
    if replay and is_known:
        return _replayed(before, after, replay)
    old, new = _small(before), _small(after)
    scores = [(_likeness(old, new, before.size, after.size, x), x) for x in _usual(before, after)]
    (best, move), *others = sorted(scores, key=lambda each: -each[0])
    rivals = (
        score
        for score, x in others
        if np.abs(x - move)[:2, :2].max() > 0.1 * np.abs(move[:2, :2]).max()
    )
    if best > 0.97 and best - next(rivals, 0) > _CLEAR:
        return move
    if replay and (found := _replayed(before, after, replay)) is not None:
        return found if _likeness(old, new, before.size, after.size, found) > _ALIKE else None
    is_recolored = move is STILL and best > _ALIKE and best - others[0][0] > 4 * _CLEAR
    return move if is_recolored else None


def _usual(before: Sample, after: Sample) -> Iterator[Move]:
    """Flips and quarter turns with a resize, and crops and pads, with or without one."""
    swap, old = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1.0]]), before.size
    yield STILL if old == after.size else scaling(old, after.size)
    yield from (x @ scaling(old, after.size) for x in flips(after.size)[1:])
    yield from (x @ scaling(old[::-1], after.size) @ swap for x in flips(after.size))
    if old == after.size or before.channels != after.channels:
        return
    for flip, values in zip(
        flips(old), (before.values(), before.values()[..., ::-1]), strict=False
    ):
        if box := find_within(after.values(), values):
            yield shift(-box[1].start, -box[0].start) @ flip
        elif box := find_within(values, after.values()):
            yield shift(box[1].start, box[0].start) @ flip
    zoom = min(new / side for new, side in zip(after.size, old, strict=True))
    height, width = (new - side * zoom for new, side in zip(after.size, old, strict=True))
    if max(height, width) > 2:
        yield from (shift(width * x, height * x) @ np.diag([zoom, zoom, 1]) for x in (0, 0.5))


def _replayed(before: Sample, after: Sample, replay: Replay) -> Move | None:
    with suppress(*FAILURES), quietly(), torch.no_grad():  # a step may refuse a probe
        result = replay(_ramps(before))
        assert isinstance(result, Image)
        if (probe := Sample(result, guess_axes(result))).size != after.size:
            return None
        step = max(1, min(after.size) // 24)
        values = probe.values()[:, ::step, ::step].astype(float)
        values *= 255 / values[2].max()
        rows, columns = (values[2] > 254.4).nonzero()
        here = np.c_[columns * step + 0.5, rows * step + 0.5, np.ones(len(rows))]
        there = values[:2, rows, columns].T / 255
        back, _, rank, _ = np.linalg.lstsq(here, there, rcond=None)
        if rank == 3 and np.abs(here @ back - there).mean() < 0.004 + 0.4 / min(before.size):
            move = np.linalg.inv(np.vstack([(back * before.size[::-1]).T, [0, 0, 1]]))
            return _snapped(move, before.size, after.size)
    return None


def _snapped(move: Move, old: Size, new: Size) -> Move:
    """A probe has 8 bits, so a plain resize, crop, pad or flip comes out a little off."""
    middle, signs = np.divide(old[::-1], 2), np.diag([*np.sign(np.diag(move)[:2]), 1])
    for scale in (STILL, scaling(old, new)):
        if np.abs((signs @ scale - move)[:2, :2] * middle).max() < 0.5 * max(1, scale.max()):
            offset = moved_points(move, middle) - moved_points(signs @ scale, middle)
            return shift(*offset.round()) @ signs @ scale
    return move


def _ramps(like: Sample) -> Image:
    """Red is x, green is y, and blue is white where there is a pixel."""
    pixels = np.full((3, *like.size), 255, np.uint8)
    down, across = (((np.arange(side) + 0.5) * 255 / side).round() for side in like.size)
    pixels[0], pixels[1] = across, down[:, None]
    if isinstance(like.image, PIL.Image.Image):
        return PIL.Image.merge("RGB", [PIL.Image.fromarray(each) for each in pixels])
    values = pixels.astype(np.float32) / 255 if like.is_float else pixels
    values = (
        values if like.axes == "CHW" or torch.is_tensor(like.image) else values.transpose(1, 2, 0)
    )
    return torch.from_numpy(values) if torch.is_tensor(like.image) else np.ascontiguousarray(values)


def _small(sample: Sample) -> np.ndarray:
    return shrunk_grey(sample, min(1, 2 * _SIDE / max(sample.size)))


def shrunk_grey(sample: Sample, zoom: float) -> np.ndarray:
    stride = max(1, int(0.5 / zoom))
    grey = sum(each.astype(np.float32) for each in sample.values()[:3, ::stride, ::stride])
    grey = np.nan_to_num(grey) if sample.is_float else np.asarray(grey)
    height, width = (max(2, round(side * zoom)) for side in sample.size)
    return np.asarray(PIL.Image.fromarray(grey).resize((width, height), PIL.Image.Resampling.BOX))


def _likeness(old: np.ndarray, new: np.ndarray, was: Size, size: Size, move: Move) -> float:
    """Of their details, since any two smooth images correlate."""
    small = scaling(size, new.shape) @ move @ scaling(old.shape, was)
    pair = np.stack([warped(old, small, new.shape, np.nan), new])
    if min(new.shape) >= 16:
        height, width = (side // 4 for side in new.shape)
        pair = pair[:, : 4 * height, : 4 * width].reshape(2, height, 4, width, 4).mean((2, 4))
    details = np.hstack([np.diff(pair, axis=axis).reshape(2, -1) for axis in (1, 2)])
    one, other = details[:, np.isfinite(details).all(0)]
    return (
        abs(one @ other) / (np.sqrt((one @ one) * (other @ other)) + 1e-12) if len(one) > 8 else 0
    )
