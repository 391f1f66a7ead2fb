"""Compute the size of each image after a transform, without decoding it where that is possible.

Most known steps have a size rule, which gives their output size from their input size. If every
step has one, the size in a file's header is enough. Otherwise the image is read and transformed.
"""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from vistx.analysis.direct import read_item, run_steps
from vistx.data.folders import is_clutter
from vistx.data.image_set import load_images
from vistx.data.items import Items
from vistx.data.loading import Item
from vistx.data.randomness.global_state import item_seed
from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.adapters import flatten
from vistx.steps.catalog import effect_of
from vistx.steps.effects import ContainerEffect, SizeRule, Transform, same_size
from vistx.transforms._sizes import Size
from vistx.wording import escape_controls

# No limits apply, since the user's own loader will run these steps whatever they cost.
_UNBOUNDED = Limits(step_pixels=math.inf, blur_work=math.inf, trace_bytes=math.inf)
# To notice random sizes, about this many of the decoded images are measured again under this many
# other seeds. More would catch rarer changes, and take longer.
_RECHECKED_IMAGES = 8
_RECHECK_SEEDS = 3


def size_rule(step: Transform) -> SizeRule | None:
    """Return the function that predicts a step's output size, or None if the step must be run."""
    effect = effect_of(step)
    if effect is None:
        return None
    if not isinstance(effect, ContainerEffect):
        return effect.size_rule(step)
    # A container chooses among its steps, so its size is only known if none of them changes it.
    if all(size_rule(child) is same_size for child in step.transforms):
        return same_size
    return None


class Sizer:
    """A sizer measures the size of an item's image after a list of transforms.

    Attributes:
        has_rule: Whether every step has a size rule.
        size_after: Applies the size rules to an input size, and caches the result.
    """

    def __init__(self, transforms: Iterable[Transform]) -> None:
        self._steps: list[Transform] = []
        for transform in transforms:
            self._steps += flatten(transform)
        self._rules: list[tuple[Transform, SizeRule]] = []
        for step in self._steps:
            rule = size_rule(step)
            if rule:
                self._rules.append((step, rule))
        self.has_rule = len(self._rules) == len(self._steps)
        self.size_after = cache(self._size_after)

    @property
    def is_random(self) -> bool:
        """Whether the output size depends on the seed, as far as the known steps tell."""
        for step in reversed(self._steps):
            effect = effect_of(step)
            if effect is None:
                continue
            if effect.has_fixed_size:  # so the sizes before this step do not matter
                return False
            is_choice = isinstance(effect, ContainerEffect) and not size_rule(step)
            if is_choice or effect.has_random_size(step):
                return True
        return False

    def decodes(self, item: Item) -> bool:
        """Return whether `measure` has to read and transform this item's image."""
        return not (item.size and self.has_rule)

    def measure(self, item: Item, seed: int, limits: Limits) -> Size:
        """Return the (height, width) of the item's image after the transforms.

        Raises:
            VistxError: If the item cannot be read, holds no image, or makes a step fail.
        """
        if item.size and self.has_rule:
            return self.size_after(item.size())
        with torch.no_grad():
            start = read_item(item, seed, limits)
            if start.stage.sample:  # without a padding mask, no step is replayed
                sample = replace(start.stage.sample, padding_mask=None)
                start = replace(start, stage=replace(start.stage, sample=sample))
            result = run_steps(start, self._steps, limits, full_trace=False)[-1].stage
        if not result.sample:
            got = type(result.output).__name__
            raise VistxError(result.error or f"a sample must hold an image, got {got}")
        return result.sample.size

    def _size_after(self, size: Size) -> Size:
        for step, rule in self._rules:
            size = rule(step, size)
            if min(size) < 1:
                raise VistxError(f"{type(step).__name__} leaves no pixels, got size {size}")
        return size


class _MeasuredSize(NamedTuple):
    """An image's size after the transform, and whether it took decoding to find that size."""

    size: Size
    is_decoded: bool


def image_sizes(images: Any, transform: Any = None, *, seed: int = 0) -> list[Size]:
    """Return each image's size after the transform, from the headers where the steps allow it.

    Args:
        images: A Dataset, a DataLoader, a folder, or a list of paths, PIL images or tensors.
        transform: Replaces that of an ImageFolder or an ImageSet, and follows any other dataset.
        seed: If a step's output size is random, the sizes are one draw from it, with a warning.

    Returns:
        A (height, width) for each image, in the dataset's own index order.
    """
    items = _all_items(images)
    input_kind = "pil"
    if isinstance(transform, Pipeline):
        pipeline = transform
        transform = pipeline.build()
        input_kind = pipeline.input
    sizers: dict[int, Sizer] = {}  # by the transform's id, since each item may have its own

    def measure(index: int, seed: int) -> _MeasuredSize:
        item = items.item_as(index, input_kind)
        item_transform = item.transform if transform is None else transform
        key = id(item_transform)
        if key not in sizers:
            sizers[key] = Sizer([] if item_transform is None else [item_transform])
        sizer = sizers[key]
        try:
            size = sizer.measure(item, item_seed(seed, index), _UNBOUNDED)
        except VistxError as error:
            raise VistxError(f"{item.name} (index {index}): {error}") from error
        return _MeasuredSize(size, sizer.decodes(item))

    results = [measure(index, seed) for index in range(len(items))]

    decoded = [index for index, result in enumerate(results) if result.is_decoded]
    stride = max(1, len(decoded) // _RECHECKED_IMAGES)
    for index in decoded[::stride]:
        other_seeds = (seed + offset for offset in range(1, _RECHECK_SEEDS + 1))
        if any(measure(index, other_seed) != results[index] for other_seed in other_seeds):
            warnings.warn(
                f"the size of {escape_controls(items[index].name)} after the transform is random, "
                "so a plan from these sizes is an estimate: real batches will pad more and may "
                "pass max_pixels",
                stacklevel=2,
            )
            break
    return [result.size for result in results]


def _all_items(images: object) -> Items:
    """Return the images as items, or raise if any of the listed files would be skipped.

    A missing size would silently shift every later index.
    """
    if isinstance(images, str | os.PathLike):
        images = load_images(images)
    items = Items(images, first=0)
    if items.is_stream:
        raise VistxError(f"images must have a length and indices, got {type(images).__name__}")
    if items.is_files and isinstance(images, list | tuple) and len(items) != len(images):
        if items.skipped:
            path, reason = items.skipped[0]
            raise VistxError(f"cannot read {path}: {reason}")
        hidden = next(file for file in images if is_clutter(Path(file).name))
        raise VistxError(f"cannot read {hidden}: it is hidden or clutter")
    return items
