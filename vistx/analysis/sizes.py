"""The size of each image after a transform: from its header where the steps allow it."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from vistx.analysis.direct import read_item, run_steps
from vistx.data.folders import is_clutter
from vistx.data.image_set import load_images
from vistx.data.items import Item, Items
from vistx.data.randomness.global_state import item_seed
from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.adapters import flatten
from vistx.steps.catalog import effect_of
from vistx.steps.effects import ContainerEffect, SizeRule, Transform, same_size
from vistx.transforms._sizes import Size
from vistx.wording import escape_controls

# The user's loader will run these steps whatever they take.
_UNBOUNDED = Limits(step_pixels=math.inf, blur_work=math.inf, trace_bytes=math.inf)


def size_rule(step: Transform) -> SizeRule | None:
    if isinstance(effect := effect_of(step), ContainerEffect):
        return same_size if all(size_rule(x) is same_size for x in step.transforms) else None
    return effect.size_rule(step) if effect else None


class Sizer:
    def __init__(self, transforms: Iterable[Transform]) -> None:
        self._steps = [step for transform in transforms for step in flatten(transform)]
        self._rules = [(step, rule) for step in self._steps if (rule := size_rule(step))]
        self.has_rule = len(self._rules) == len(self._steps)
        self.size_after = cache(self._size_after)

    @property
    def is_random(self) -> bool:
        """Whether a size depends on the seed, as far as the known steps say."""
        for step in reversed(self._steps):
            if effect := effect_of(step):
                is_choice = isinstance(effect, ContainerEffect) and not size_rule(step)
                if effect.fixes_size or is_choice or effect.has_random_size(step):
                    return not effect.fixes_size
        return False

    def decodes(self, item: Item) -> bool:
        return not (item.size and self.has_rule)

    def measure(self, item: Item, seed: int, limits: Limits) -> Size:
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
            if min(size := rule(step, size)) < 1:
                raise VistxError(f"{type(step).__name__} leaves no pixels, got size {size}")
        return size


def image_sizes(images: Any, transform: Any = None, *, seed: int = 0) -> list[Size]:
    """Each image's size after the transform, from the headers where the steps allow it.

    Args:
        images: A Dataset, a DataLoader, a folder, or a list of paths, PIL images or tensors.
        transform: Replaces that of an ImageFolder or an ImageSet, and follows any other dataset.
        seed: If a step's output size is random, the sizes are one draw from it, with a warning.

    Returns:
        A (height, width) for each, in the dataset's own index order.
    """
    items, kind = _all_items(images), "pil"
    if isinstance(transform, Pipeline):
        transform, kind = transform.build(), transform.input
    sizers: dict[int, Sizer] = {}

    def measure(index: int, seed: int) -> tuple[Size, bool]:
        item = items.opened(index, kind)
        own = item.transform if transform is None else transform
        if id(own) not in sizers:
            sizers[id(own)] = Sizer([] if own is None else [own])
        try:
            size = sizers[id(own)].measure(item, item_seed(seed, index), _UNBOUNDED)
            return size, sizers[id(own)].decodes(item)
        except VistxError as error:
            raise VistxError(f"{item.name} (index {index}): {error}") from error

    measured = [measure(index, seed) for index in range(len(items))]
    decoded = [index for index, (_, is_decoded) in enumerate(measured) if is_decoded]
    for index in decoded[:: max(1, len(decoded) // 8)]:
        if any(measure(index, seed + draw) != measured[index] for draw in (1, 2, 3)):
            warnings.warn(
                f"the size of {escape_controls(items[index].name)} after the transform is random, "
                "so a plan from these sizes is an estimate: real batches will pad more and may "
                "pass max_pixels",
                stacklevel=2,
            )
            break
    return [size for size, _ in measured]


def _all_items(images: object) -> Items:
    """Sizes for fewer images than were listed would silently shift every index after."""
    images = load_images(images) if isinstance(images, str | os.PathLike) else images
    if (items := Items(images, first=0)).is_stream:
        raise VistxError(f"images must have a length and indices, got {type(images).__name__}")
    if items.is_files and isinstance(images, list | tuple) and len(items) != len(images):
        hidden = ((x, "it is hidden or clutter") for x in images if is_clutter(Path(x).name))
        raise VistxError("cannot read {}: {}".format(*next(chain(items.skipped, hidden))))
    return items
