"""Replay a library's step, with the same draws and with black in place of whatever it pads with.

On a probe that is white where the pixels are real, that gives the padding mask. Values never enter
into it, so a black photo is not padding and a reflected border is. With two more planes, which hold
each pixel's own x and y, it gives the whole source map. Resizes, crops and pads have quicker ways.
"""

from contextlib import suppress

import numpy as np
import PIL.Image
import torch

from vistx._compat import tree_leaves
from vistx.analysis.pixels.fitting import fit_warp
from vistx.analysis.pixels.searching import overlap
from vistx.capture.replay import Move, Replay
from vistx.data.user_code import FAILURES
from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.records.source_map import Layer, SourceMap
from vistx.records.warp import scaling, shift
from vistx.steps.effects import AppliedStep, Effect, PaddingMasks, ResizeEffect, SpatialEffect

FAINTEST = 0.5 / 255
"""A pixel with a smaller share of the image would round to pure padding in 8 bits."""
WHOLE = 0.98
"""A pixel with this share of the image has no padding in it. Sharp kernels ring by less."""


def padding_masks(
    effect: Effect, call: AppliedStep, replay: Replay | None, source_map: SourceMap | None
) -> PaddingMasks:
    """Return the padding mask of each part of a step's result, or none if they are unknown."""
    before = call.before
    is_skipped = call.after.image is before.image and not call.after.views
    if not isinstance(effect, SpatialEffect) or is_skipped:
        return effect.padding_masks(call)
    if before.padding_mask is None or before.views or not before.is_as_steps_expect:
        return []
    if not effect.may_pad and before.padding_mask.numpy().all():
        return call.after.whole_masks()
    if effect.only_pads_and_crops and source_map:
        return [_shifted_mask(before.padding_mask, source_map.layers[0])]
    masks = [before.padding_mask]
    for move in replay.moves() if replay else ():
        masks = _moved_masks(move, masks[0], before.image)
    return masks


def known_map(
    effect: Effect, call: AppliedStep, replay: Replay | None, *, needs_map: bool
) -> SourceMap | None:
    """Return a step's source map, or None if its effect and its replay do not tell.

    Unless `needs_map`, it is also None where it would take a replay on coordinates.
    """
    before = call.before
    after = call.after
    if not isinstance(effect, SpatialEffect) or after.image is before.image:
        return SourceMap.identity(after.size) if before.size == after.size else None
    if before.views or after.views or not before.is_as_steps_expect:
        return None
    # Pillow can resize a part of an image.
    if isinstance(effect, ResizeEffect) and getattr(call.step, "box", None) is None:
        return SourceMap.of_matrix(before.size, after.size, scaling(before.size, after.size))
    if effect.content_region:
        top, left, size = effect.content_region(call.step, before.size)
        matrix = shift(left, top) @ scaling(before.size, size)
        return SourceMap.of_matrix(before.size, after.size, matrix)

    with suppress(*FAILURES):  # a step may refuse a probe
        if replay and effect.only_pads_and_crops:
            return _shift_map(replay, before, after)
        if replay and needs_map:
            return _replayed_map(replay, before, after)
    return None


def _shift_map(replay: Replay, before: Sample, after: Sample) -> SourceMap | None:
    """Number the pixels from 1. Any one that comes through a crop or a pad tells where all go."""
    height, width = before.size
    numbers = np.arange(1, height * width + 1, dtype=np.int32).reshape(1, height, width)
    (moved,) = _moved_planes(replay, numbers, before.image)
    row, column = after.size[0] // 2, after.size[1] // 2
    if moved.shape == after.size and not moved[row, column]:
        row, column = divmod(int(moved.argmax()), after.size[1])
    if moved.shape != after.size or not moved[row, column]:
        return None
    old_row, old_column = divmod(int(moved[row, column]) - 1, width)
    return SourceMap.of_matrix(before.size, after.size, shift(column - old_column, row - old_row))


def _shifted_mask(mask: torch.Tensor, layer: Layer) -> torch.Tensor:
    left, top = layer.matrix[:2, 2].astype(int).tolist()
    own, window = overlap(layer.input_size, layer.size, top, left)
    moved = np.zeros((*mask.shape[:-2], *layer.size), bool)
    moved[..., window[0], window[1]] = mask.numpy()[..., own[0], own[1]]
    return torch.from_numpy(moved)


def _replayed_map(replay: Replay, before: Sample, after: Sample) -> SourceMap | None:
    height, width = before.size
    # From 0 to 1, to which albumentations clips floats.
    probe = np.ones((3, height, width), np.float32)
    probe[0] = (np.arange(width) + 0.5) / width
    probe[1] = (np.arange(height)[:, None] + 0.5) / height
    xs, ys, shares = _moved_planes(replay, probe, before.image)
    if shares.shape != after.size:
        return None

    def locate(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        places = np.stack([xs[rows, columns] * width, ys[rows, columns] * height], -1)
        return places / np.maximum(shares[rows, columns], FAINTEST)[..., None]

    warp = fit_warp(locate, shares > WHOLE, shares > FAINTEST, before.size)
    return SourceMap.of_warp(warp) if warp else None


def _moved_planes(replay: Replay, planes: np.ndarray, like: Image) -> list[np.ndarray]:
    """Replay on (C, H, W) planes in the image's own kind, since libraries round differently."""
    if isinstance(like, torch.Tensor):
        return list(torch.as_tensor(replay(torch.from_numpy(planes))).numpy())
    if isinstance(like, np.ndarray):
        stacked = planes[0] if len(planes) == 1 else np.dstack(list(planes))
        return list(np.moveaxis(np.atleast_3d(np.asarray(replay(stacked))), -1, 0))
    moved = []
    for plane in planes:  # Pillow has no float image with several channels
        probe = PIL.Image.fromarray(plane)
        probe.info = like.info.copy()  # which holds the orientation that exif_transpose reads
        moved.append(np.asarray(replay(probe)))
    return moved


def _moved_masks(move: Move, mask: torch.Tensor, like: Image) -> list[torch.Tensor]:
    """Replay on the white plane alone, in 8 bits where the image has them, which is quickest."""
    if isinstance(like, torch.Tensor):
        dtype = like.dtype if like.is_floating_point() else torch.uint8
        moved = move(mask[None].to(like.device, dtype) * 255)
        return [(part[0] > 255 * FAINTEST).cpu() for part in tree_leaves(moved)]
    white = mask.numpy().view(np.uint8) * np.uint8(255)
    probe: Image = white
    if isinstance(like, PIL.Image.Image):  # whose palette and 1-bit images are never interpolated
        probe = PIL.Image.fromarray(white).convert(like.mode if like.mode in ("1", "P") else "L")
    return [torch.from_numpy(np.asarray(part) > 0) for part in tree_leaves(move(probe))]
