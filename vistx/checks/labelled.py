"""One traced image as the checks of labels see it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import PIL.Image
from torchvision.tv_tensors import Mask

from vistx._compat import cached_property
from vistx.checks.traced import ImageRun, TracedImage
from vistx.data.folders import suffix_of
from vistx.data.labels import Labels
from vistx.data.layout import Image, guess_axes, is_image, planes, shape_of
from vistx.data.sample import Sample
from vistx.data.targets import NOT_MASKS, recognized
from vistx.errors import VistxError, capital
from vistx.images.files import open_image
from vistx.images.label_masks import distinct_values
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.functions import Called
from vistx.steps.effects import Erase, Pointwise, Resize, Spatial
from vistx.tracing.box_errors import BoxError
from vistx.tracing.moves import STILL, Move, move_between
from vistx.tracing.relate import STILLS
from vistx.tracing.stage import Stage
from vistx.transforms._sizes import Size

MOST_CLASSES = 64
OTHER_SEEDS = 3
"""So many more runs of an item are enough to see another random choice."""
JPEG_NOISE = 48
"""Of 255. Compression takes hardly a pixel of a flat area further from its value."""
_MASK = re.compile("mask|seg|label|gt", re.IGNORECASE)


class MaskState:
    """A label mask at one moment. `stage` is the step that made it so."""

    def __init__(self, stage: Stage) -> None:
        assert stage.sample
        self.stage, self.sample = stage, stage.sample

    @cached_property
    def channels(self) -> np.ndarray:
        """(C, H, W), with one channel for a grey that is stored three times."""
        values = self.sample.values()
        is_grey = (
            len(values) == 3 and (values[0] == values[1]).all() and (values[1] == values[2]).all()
        )
        return values[:1] if is_grey else values

    @cached_property
    def plane(self) -> np.ndarray:
        """(H, W), with one number for each class, colour or instance."""
        if len(values := self.channels) == 1:
            return values[0].astype(np.uint8) if values.dtype == bool else values[0]
        if self.is_stack:
            return np.where(values.any(0), values.argmax(0) + 1, 0)
        return np.tensordot([65536.0, 256.0, 1.0][: len(values)], values[:3], 1)

    @cached_property
    def is_stack(self) -> bool:
        """Of instances, or one plane for each class."""
        return len(self.channels) > 1 and bool(np.isin(self.channels[:, ::4, ::4], (0, 1)).all())

    @cached_property
    def values(self) -> np.ndarray:
        return distinct_values(self.plane)

    @cached_property
    def jpeg_levels(self) -> np.ndarray:
        """The greys of its classes, if it is a JPEG of flat areas with hard edges, or else none."""
        none = np.zeros(0, int)
        if not self.file.lower().endswith((".jpg", ".jpeg")):
            return none
        plane = self.channels[0].astype(np.uint8)
        counts = np.bincount(plane.ravel(), minlength=256)
        beside = np.pad(counts, 1)
        is_peak = counts >= np.maximum(beside[:-2], beside[2:])
        peaks = np.flatnonzero(is_peak & (counts > 0.004 * plane.size))
        if not 0 < len(peaks) <= 24 or counts[peaks].sum() < 0.7 * plane.size:
            return none
        peaks = np.union1d(peaks, [0, 255])
        distances = np.abs(np.arange(256)[:, None] - peaks).min(1)
        if counts[distances > JPEG_NOISE].sum() >= 0.15 * counts[distances > 0].sum():
            return none  # a matte has many values far from the common ones
        levels: list[int] = []
        for peak in peaks[np.argsort(-counts[peaks])]:  # the noise has peaks too
            if all(abs(peak - level) > JPEG_NOISE / 2 for level in levels):
                levels.append(peak)
        return np.sort(levels)

    @property
    def is_compressed(self) -> bool:
        return bool(len(self.jpeg_levels))

    @cached_property
    def nearest_levels(self) -> np.ndarray:
        """For each of a JPEG's 256 greys, that of the class which it stands for."""
        distances = np.abs(np.arange(256)[:, None] - self.jpeg_levels)
        return self.jpeg_levels[distances.argmin(1)]

    @property
    def size(self) -> Size:
        return self.sample.size

    @property
    def file(self) -> str:
        return next(iter(self.sample.files), "")


class Seen(NamedTuple):
    position: int
    labels: Labels


@dataclass(frozen=True)
class LabelledImage:
    traced: TracedImage
    is_followed: bool  # whether it is among those whose every step is looked into
    under_seed: Callable[[int], TracedImage] | None = None
    dataset_numbers: Callable[[], Sequence[float]] = tuple
    facts: Counter[str] = field(default_factory=Counter)
    """For what can only be judged over the whole set."""

    @cached_property
    def result(self) -> Sample | None:
        sample = self.traced.result
        return sample and (sample if self.is_followed else recognized(sample))

    @cached_property
    def final(self) -> Labels | None:
        return Labels.of(self.result) if self.result else None

    @cached_property
    def seen(self) -> list[Seen]:
        """At each stage that has boxes or keypoints."""
        stages, found = self.traced.trace.stages, []
        for position, stage in enumerate(stages):
            labels = self.final if stage is stages[-1] else stage.sample and Labels.of(stage.sample)
            if labels and (labels.boxes is not None or labels.points is not None):
                found.append(Seen(position, labels))
        return found

    @cached_property
    def seen_boxes(self) -> list[Seen]:
        return [each for each in self.seen if each.labels.boxes is not None]

    @cached_property
    def numbers(self) -> np.ndarray:
        """The numbers in its annotation, in their order."""
        return np.array(self.dataset_numbers())

    def crops_between(self, start: int, end: int) -> list[ImageRun]:
        """Return the steps after one stage, up to another, that may cut off part of the image."""
        return [x for x in self.traced.image_runs if start < x.position <= end and _may_crop(x)]

    def origin_of(self, place: int) -> int | None:
        """Return the stage to blame for what is new in `seen_boxes[place]`, if it can be told."""
        position = self.seen_boxes[place].position
        if not place:
            return None if position else 0
        crops = self.crops_between(self.seen_boxes[place - 1].position, position)
        return crops[-1].position if crops else position

    @cached_property
    def masks(self) -> list[list[MaskState]]:
        """The history of each target that began as a label mask, or as a JPEG of one."""
        if not self.result:
            return []
        trace = self.traced.trace
        histories = dict(self._carried()) if trace.item is None else trace.histories
        states = (
            (name, [*map(MaskState, x)])
            for name, x in histories.items()
            if x and x[0].sample and x[0].sample.files != (self.traced.item.path,)
        )
        return [x for name, x in states if not NOT_MASKS.search(name) and is_label_mask(name, x)]

    def _carried(self) -> Iterator[tuple[str, list[Stage]]]:
        stages = [self.traced.trace.input, *(run.stage for run in self.traced.image_runs)]
        for name, first in stages[0].targets.items():
            if isinstance(first, Mask | PIL.Image.Image):
                history: list[Stage] = []
                for stage in stages:
                    mask = stage.targets.get(name)
                    if (
                        is_image(mask)
                        and 0 not in shape_of(mask)
                        and not (history and mask is history[-1].output)
                    ):
                        history.append(
                            replace(
                                stage,
                                output=mask,
                                sample=Sample(
                                    mask, axes_of(mask), files=self.traced.item.label_files
                                ),
                            )
                        )
                yield name, history

    @cached_property
    def moves(self) -> list[tuple[ImageRun, Move]] | None:
        """Of the steps that move pixels; None unless every step is understood."""
        found = []
        for run in self.traced.image_runs:
            effect = run.stage.effect
            if isinstance(effect, Pointwise | Erase) and run.before.size == run.after.size:
                continue
            is_known = isinstance(effect, Spatial)
            if (
                move := move_between(run.before, run.after, run.stage.replay, is_known=is_known)
            ) is None:
                return None
            if run.before.size != run.after.size or not np.allclose(
                move, STILL, atol=[0.003, 0.003, 0.5]
            ):
                found.append((run, move))
        return found if self.result else None

    def move_from(self, position: int = 0, without: Sequence[ImageRun] = ()) -> Move:
        """From that stage to the result."""
        moves = (
            x
            for run, x in self.moves or ()
            if run.position > position and not any(run is y for y in without)
        )
        return reduce(lambda total, move: move @ total, moves, STILL)

    def name_of(self, run: ImageRun) -> str:
        """A function goes by the user's step that called it."""
        is_call = isinstance(run.stage.step, Called)
        return capital(self.traced.trace.stages[run.position].name if is_call else run.name)

    @cached_property
    def is_mixed(self) -> bool:
        """Whether it read several images, as Mosaic and CutMix do."""
        path, files = self.traced.item.path, self.traced.trace.files
        own = {history[0].file for history in self.masks}
        kind = path and (os.path.dirname(path), suffix_of(path))
        return sum((os.path.dirname(x), suffix_of(x)) == kind for x in {*files} - own) > 1

    @cached_property
    def library(self) -> str:
        """ "A" or "v2" if its steps are mostly of those, for the wording of a fix."""
        names = {adapter_of(type(run.stage.step)).name for run in self.traced.runs}
        # It checks the boxes before it runs any step.
        is_refused = self.box_error and self.box_error.package == "albumentations"
        if "A" in names or is_refused:
            return "A"
        return "v2" if names & {"v2", "vistx"} else ""

    @property
    def box_error(self) -> BoxError | None:
        return self.traced.trace.stages[-1].box_error


def _may_crop(run: ImageRun) -> bool:
    if run.is_skipped or isinstance(run.stage.effect, Pointwise | Erase | Resize):
        return False
    if not run.stage.zoom:
        return True
    sides = zip(run.before.size, run.stage.zoom, run.after.size, strict=True)
    is_smaller = any(new < old * zoom - 1 for old, zoom, new in sides)
    pads_first = isinstance(run.stage.effect, Spatial) and run.stage.effect.pads
    return is_smaller or (pads_first and run.stage.is_random)


def read_picture(file: str) -> MaskState | None:
    """Read a file that the item has opened, to judge it as a label mask."""
    try:
        with open_image(file) as stored:
            picture = stored.copy()
    except (VistxError, OSError):
        return None
    return MaskState(Stage("input", picture, Sample(picture, "CHW", files=(file,))))


def axes_of(mask: Image) -> str:
    return "CHW" if isinstance(mask, Mask) and mask.ndim == 3 else guess_axes(mask)


def is_label_mask(name: str, history: Sequence[MaskState]) -> bool:
    """Soft mattes, depth maps and photos have too many values, or are nowhere flat."""
    if any(x.sample.axes not in STILLS for x in history):
        return False
    first = history[0]
    if isinstance(first.sample.image, Mask) and not first.sample.is_float:
        return True
    few = planes(first.sample.image, first.sample.axes)[0, ::3]
    if (few[:, 1:] == few[:, :-1]).mean() < 0.5 or (first.values % 1).any():
        return False
    most = 4 * MOST_CLASSES if _MASK.search(name) and len(first.values) < 200 else MOST_CLASSES
    return first.is_compressed or (len(first.values) <= most and not _is_soft(first))


def _is_soft(mask: MaskState) -> bool:
    """Whether most of its values are only found on the way from one to another."""
    if len(mask.values) < 12:
        return False
    plane = mask.plane
    is_inside = (plane[1:-1, 1:-1] == plane[:-2, :-2]) & (plane[1:-1, 1:-1] == plane[2:, 2:])
    is_inside &= (plane[1:-1, 1:-1] == plane[:-2, 2:]) & (plane[1:-1, 1:-1] == plane[2:, :-2])
    steps = np.abs(np.diff(plane[::4].astype(float), axis=1))
    is_gradual = (
        np.median(steps[steps > 0]) <= np.median(np.diff(mask.values)) if steps.any() else False
    )
    return bool(is_gradual) or len(np.unique(plane[1:-1, 1:-1][is_inside])) < len(mask.values) / 2
