"""Measure a few numbers of each image of a set, before and after its pipeline. Keep no pixels."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from vistx.analysis.dataset.watch import image_file
from vistx.analysis.moments import Moments
from vistx.analysis.tracer import Tracer
from vistx.data.outputs.labels import IGNORED, Labels
from vistx.data.scans import FileModes, IncrementalScan
from vistx.errors import VistxError
from vistx.images.files import open_image
from vistx.records.sample import Sample, padding_share
from vistx.records.trace import Trace

# The names of the targets that hold the class of a whole image.
_CLASS_KEYS = re.compile("label|class|categor|^target$|^y$", re.IGNORECASE)


class StageStats:
    """The sizes and objects of a set's images at one stage. NaN is not known, or not yet.

    Attributes:
        sizes: The (height, width) of each image, as an (N, 2) array.
        objects: The number of objects in each image.
        object_sides: For each object, the side of a square as large as its box.
        object_images: For each object, the index of its image.
    """

    def __init__(self, total: int) -> None:
        self.sizes = np.full((total, 2), np.nan, np.float32)
        self.objects = np.full(total, np.nan, np.float32)
        self.object_sides = array("f")
        self.object_images = array("q")

    def add(self, index: int, sample: Sample, labels: Labels | None) -> None:
        """Record the image with this index."""
        self.sizes[index] = sample.size
        sides = _object_sides(labels) if labels else None
        if sides is not None:
            self.objects[index] = len(sides)
            # The images come first, so that another thread never finds a side without its image.
            self.object_images.extend([index] * len(sides))
            self.object_sides.extend(sides.tolist())


class DatasetStats(IncrementalScan):
    """A scan that runs each image through the pipeline, for `describe` and the Data tab.

    Attributes:
        before: The sizes and objects as the images are loaded.
        after: The sizes and objects of the results.
        paddings: The share of each result that is padding, or NaN.
        unknown_paddings: The number of results whose padding vistx cannot tell.
        modes: The Pillow mode of each file of a watched dataset, which only running it shows.
        class_counts: By a class's name, the number of its objects, or else of the images that
            belong to it or have it in their label mask.
        images_by_class: By a class's name, the indices of the images that have it.
        class_keys: By a class's name, the id that decides its colour, if it is drawn.
        failures: The reason why an image has no result, by its index.
        is_normalized: Whether any result has been through a Normalize.
    """

    def __init__(self, tracer: Tracer) -> None:
        total = len(tracer.items)
        super().__init__(total, tracer.seed)
        self.tracer = tracer
        self.before = StageStats(total)
        self.after = StageStats(total)
        self.paddings = np.full(total, np.nan, np.float32)
        self.unknown_paddings = 0
        self.modes = FileModes(total)
        self.class_counts: Counter[str] = Counter()
        self.images_by_class: dict[str, array[int]] = {}
        self.class_keys: dict[str, int] = {}
        self.failures: dict[int, str] = {}
        self.is_normalized = False
        self._moments_by_channels: dict[int, Moments] = {}

    @property
    def moments(self) -> Moments | None:
        """The mean and variance of the results, or None if they differ in their channels.

        Grey images among colour ones count as colour.
        """
        found = dict(self._moments_by_channels)  # a copy, since another thread may be scanning
        if found.keys() == {1, 3}:
            return found[3].joined(found[1])
        if len(found) == 1:
            return next(iter(found.values()))
        return None

    @property
    def channels(self) -> list[int]:
        """Each number of channels that a result has."""
        return sorted(self._moments_by_channels)

    def _visit(self, index: int) -> None:
        trace = self.tracer.trace(index)
        samples = []
        labels = None

        loaded = trace.input.sample
        if loaded:
            samples.append(loaded)
            labels = Labels.of(loaded)
            self.before.add(index, loaded, labels)
        if self.tracer.items.is_watched:
            self._add_mode(index, trace)

        last = trace.stages[-1]
        if last.sample:
            samples.append(last.sample)
            result_labels = self._add_result(index, last.sample, trace)
            labels = labels or result_labels
        else:
            self.failures[index] = last.error or f"a {type(last.output).__name__} is no image"
        self._add_classes(index, labels, samples)

    def _add_mode(self, index: int, trace: Trace) -> None:
        file = image_file(trace)
        if file:
            with suppress(VistxError), open_image(file) as image:
                self.modes.set_mode(index, image.mode)

    def _add_result(self, index: int, result: Sample, trace: Trace) -> Labels | None:
        """Record a result, unless it has values that are not finite. Return its labels."""
        views = _last_normalized(trace).parts
        all_moments = [moments for moments in map(Moments.of, views) if moments]
        if not all(np.isfinite(moments.variance).all() for moments in all_moments):
            self.failures[index] = "it has values that are NaN or infinite"
            return None

        labels = Labels.of(result)
        self.after.add(index, result, labels)
        share = padding_share([result])
        if share is None:
            self.unknown_paddings += 1
        else:
            self.paddings[index] = share
        if result.normalizations:
            self.is_normalized = True
        for moments in all_moments:
            channels = len(moments.mean)
            earlier = self._moments_by_channels.get(channels)
            self._moments_by_channels[channels] = earlier.joined(moments) if earlier else moments
        return labels

    def _add_classes(self, index: int, labels: Labels | None, samples: Sequence[Sample]) -> None:
        names = []
        if labels:
            object_classes = labels.box_classes or labels.instance_classes
            for label_class in object_classes or labels.mask_classes.values():
                if label_class != IGNORED:
                    self.class_keys[label_class.name] = label_class.key
                    names.append(label_class.name)
        else:
            image_class = _image_class(samples)
            if image_class is not None:
                names.append(self.tracer.items.class_name(image_class))
        self.class_counts.update(names)
        for name in set(names):
            self.images_by_class.setdefault(name, array("q")).append(index)


def _last_normalized(trace: Trace) -> Sample:
    """Return the last sample that records a Normalize, which can be undone, or else the result."""
    samples = [stage.sample for stage in trace.stages if stage.sample]
    for sample in reversed(samples):
        if sample.normalizations:
            return sample
    return samples[-1]


def _object_sides(labels: Labels) -> np.ndarray | None:
    """Return the square root of each box's area, or None if the labels have no objects."""
    if labels.boxes is not None:
        boxes = labels.boxes[labels.has_area]
        return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    if labels.instances is None:
        return None
    areas = []
    for mask in labels.instances:
        if mask.any():
            width = np.ptp(np.flatnonzero(mask.any(0))) + 1
            height = np.ptp(np.flatnonzero(mask.any(1))) + 1
            areas.append(width * height)
    return np.sqrt(areas)


def _image_class(samples: Sequence[Sample]) -> int | str | None:
    """Return the first target that is the class of a whole image."""
    for sample in samples:
        for name, value in sample.targets.items():
            if not _CLASS_KEYS.search(name):
                continue
            value = _as_scalar(value)
            if isinstance(value, str):
                return value
            if isinstance(value, Integral):
                return int(value)
    return None


def _as_scalar(value: Any) -> object:
    """Return the one value in an array or a tensor. Anything else is returned as it is."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value
