"""Find the padding and the source map of a library's step, by replaying it on probes.

The replay has the same random draws as the real call, and pads with black whatever the step's fill.
A probe that is white at the real pixels therefore comes out as the padding mask. The image's values
play no part, so a black photo is not padding and a reflected border is. Two more planes, which hold
each pixel's own x and y, give the whole source map. Resizes, crops and pads have quicker ways.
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

MIN_IMAGE_SHARE = 0.5 / 255
"""A pixel with a smaller share of the image would round to pure padding in 8 bits."""
WHOLE_IMAGE_SHARE = 0.98
"""A pixel with this share of the image has no padding in it. Sharp kernels ring by less."""


def padding_masks(
    effect: Effect, call: AppliedStep, replay: Replay | None, source_map: SourceMap | None
) -> PaddingMasks:
    """Return the padding mask of each part of a step's result, or [] if they are unknown."""
    before = call.before
    is_skipped = call.after.image is before.image and not call.after.views
    if not isinstance(effect, SpatialEffect) or is_skipped:
        return effect.padding_masks(call)
    if before.padding_mask is None or before.views or not before.has_expected_axes:
        return []
    if not effect.may_pad and before.padding_mask.numpy().all():
        return call.after.all_real_masks()
    if effect.only_pads_and_crops and source_map:
        return [_shifted_mask(before.padding_mask, source_map.layers[0])]
    masks = [before.padding_mask]
    if replay:
        for move in replay.moves():
            masks = _moved_masks(move, masks[0], before.image)
    return masks


def known_map(
    effect: Effect, call: AppliedStep, replay: Replay | None, *, needs_map: bool
) -> SourceMap | None:
    """Return a library step's source map, or None if its effect and its replay do not tell.

    A map that takes a replay on coordinates is only computed if `needs_map` is True.
    """
    before = call.before
    after = call.after
    if not isinstance(effect, SpatialEffect) or after.image is before.image:
        if before.size != after.size:
            return None
        return SourceMap.identity(after.size)
    if before.views or after.views or not before.has_expected_axes:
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
    """Return the map of a crop or a pad, by replaying it on pixels that are numbered from 1.

    All pixels move alike, so any one that comes through gives the shift.
    """
    height, width = before.size
    numbers = np.arange(1, height * width + 1, dtype=np.int32).reshape(1, height, width)
    (moved,) = _moved_planes(replay, numbers, before.image)
    if moved.shape != after.size:
        return None
    row = after.size[0] // 2
    column = after.size[1] // 2
    if not moved[row, column]:  # the centre is padding, so look for any other pixel
        row, column = divmod(int(moved.argmax()), after.size[1])
    if not moved[row, column]:
        return None
    old_row, old_column = divmod(int(moved[row, column]) - 1, width)
    return SourceMap.of_matrix(before.size, after.size, shift(column - old_column, row - old_row))


def _shifted_mask(mask: torch.Tensor, layer: Layer) -> torch.Tensor:
    """Return a padding mask after a crop or a pad, without a replay."""
    left, top = layer.matrix[:2, 2].astype(int).tolist()
    own, window = overlap(layer.input_size, layer.size, top, left)
    moved = np.zeros((*mask.shape[:-2], *layer.size), bool)
    moved[..., window[0], window[1]] = mask.numpy()[..., own[0], own[1]]
    return torch.from_numpy(moved)


def _replayed_map(replay: Replay, before: Sample, after: Sample) -> SourceMap | None:
    """Replay the step on planes of x, of y and of ones, and fit a warp to what comes out."""
    height, width = before.size
    # The coordinates run from 0 to 1, because albumentations clips floats to that range.
    probe = np.ones((3, height, width), np.float32)
    probe[0] = (np.arange(width) + 0.5) / width
    probe[1] = (np.arange(height)[:, None] + 0.5) / height
    xs, ys, shares = _moved_planes(replay, probe, before.image)
    if shares.shape != after.size:
        return None

    def locate(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        places = np.stack([xs[rows, columns] * width, ys[rows, columns] * height], -1)
        # Black padding that is blended into a pixel dims its coordinates by the same share.
        return places / np.maximum(shares[rows, columns], MIN_IMAGE_SHARE)[..., None]

    warp = fit_warp(locate, shares > WHOLE_IMAGE_SHARE, shares > MIN_IMAGE_SHARE, before.size)
    return SourceMap.of_warp(warp) if warp else None


def _moved_planes(replay: Replay, planes: np.ndarray, like: Image) -> list[np.ndarray]:
    """Replay on (C, H, W) planes in the type of `like`, since libraries round differently."""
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
    """Replay on a padding mask, in 8 bits if the image has integers, which is quickest."""
    if isinstance(like, torch.Tensor):
        dtype = like.dtype if like.is_floating_point() else torch.uint8
        moved = move(mask[None].to(like.device, dtype) * 255)
        return [(part[0] > 255 * MIN_IMAGE_SHARE).cpu() for part in tree_leaves(moved)]
    white = mask.numpy().view(np.uint8) * np.uint8(255)
    probe: Image = white
    if isinstance(like, PIL.Image.Image):
        # Pillow never interpolates palette and 1-bit images, so the probe must keep those modes.
        mode = like.mode if like.mode in ("1", "P") else "L"
        probe = PIL.Image.fromarray(white).convert(mode)
    return [torch.from_numpy(np.asarray(part) > 0) for part in tree_leaves(move(probe))]
