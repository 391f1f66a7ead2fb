"""A few numbers for each image of a set, before and after its pipeline. It keeps no pixels."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Integral

import numpy as np

from vistx.analysis.dataset.watch import image_file
from vistx.analysis.moments import Moments
from vistx.analysis.tracer import Tracer
from vistx.data.outputs.labels import IGNORED, Labels
from vistx.data.scans import IncrementalScan, Modes
from vistx.errors import VistxError
from vistx.images.files import open_image
from vistx.records.sample import Sample, padding_share
from vistx.records.trace import Trace

_CLASS_KEYS = re.compile("label|class|categor|^target$|^y$", re.IGNORECASE)


class Facts:
    """Of one stage. NaN is not known, or not yet."""

    def __init__(self, total: int) -> None:
        self.sizes = np.full((total, 2), np.nan, np.float32)
        self.objects = np.full(total, np.nan, np.float32)
        self.object_sides = array("f")
        """Of each object, the side of a square as large as its box."""
        self.owners = array("q")  # the image of each

    def note(self, index: int, sample: Sample, labels: Labels | None) -> None:
        self.sizes[index] = sample.size
        if labels and (sides := _object_sides(labels)) is not None:
            self.objects[index] = len(sides)
            self.owners.extend([index] * len(sides))
            self.object_sides.extend(sides.tolist())


class DatasetStats(IncrementalScan):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__(total := len(tracer.items), tracer.seed)
        self.tracer, self.before, self.after = tracer, Facts(total), Facts(total)
        self.paddings = np.full(total, np.nan, np.float32)
        self.modes = Modes(total)  # of a watched dataset, whose files only running it shows
        self.class_counts = Counter[str]()
        """Images of a class, or that have it in their label mask; or else its objects."""
        self.holders: dict[str, array[int]] = {}  # the images of each class
        self.class_keys: dict[str, int] = {}  # of those that are drawn
        self.failures: dict[int, str] = {}
        self.unknown_paddings, self.is_normalized = 0, False
        self._moments: dict[int, Moments] = {}  # by their channels

    @property
    def moments(self) -> Moments | None:
        """None if the results differ in channels, but for grey among colour."""
        found = dict(self._moments)
        if found.keys() == {1, 3}:
            return found[3].joined(found[1])
        return found.popitem()[1] if len(found) == 1 else None

    @property
    def channels(self) -> list[int]:
        return sorted(self._moments)

    def _visit(self, index: int) -> None:
        trace, items = self.tracer.trace(index), self.tracer.items
        first, last = trace.input.sample, trace.stages[-1]
        labels = Labels.of(first) if first else None
        if first:
            self.before.note(index, first, labels)
        if items.is_watched and (file := image_file(trace)):
            with suppress(VistxError), open_image(file) as image:
                self.modes.note(index, image.mode)
        result = last.sample
        moments = (
            [*filter(None, map(Moments.of, _before_normalizing(trace).parts))] if result else []
        )
        if not result:
            self.failures[index] = last.error or f"a {type(last.output).__name__} is no image"
        elif not all(np.isfinite(each.variance).all() for each in moments):
            self.failures[index] = "it has values that are NaN or infinite"
        else:
            self.after.note(index, result, kept := Labels.of(result))
            self._note_pixels(index, result, moments)
            labels = labels or kept
        self._note_classes(index, labels, [each for each in (first, result) if each])

    def _note_pixels(self, index: int, result: Sample, moments: list[Moments]) -> None:
        share = padding_share([result])
        self.paddings[index] = np.nan if share is None else share
        self.unknown_paddings += share is None
        self.is_normalized |= bool(result.normalizations)
        for found in moments:
            known = self._moments.get(channels := len(found.mean))
            self._moments[channels] = known.joined(found) if known else found

    def _note_classes(self, index: int, labels: Labels | None, samples: Sequence[Sample]) -> None:
        if labels:
            objects = labels.box_classes or labels.instance_classes
            drawn = [x for x in objects or labels.mask_classes.values() if x != IGNORED]
            self.class_keys.update({name: key for key, name in drawn})
            names = [name for _, name in drawn]
        else:
            found = (label for sample in samples for label in _image_classes(sample))
            names = [self.tracer.items.class_name(label) for label in [*found][:1]]
        self.class_counts.update(names)
        for name in set(names):
            self.holders.setdefault(name, array("q")).append(index)


def _before_normalizing(trace: Trace) -> Sample:
    """The result; or, if a later step hides its normalisation, the last stage that shows it."""
    samples = [stage.sample for stage in trace.stages if stage.sample]
    return next((each for each in reversed(samples) if each.normalizations), samples[-1])


def _object_sides(labels: Labels) -> np.ndarray | None:
    if labels.boxes is not None:
        boxes = labels.boxes[labels.has_area]
        return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    if labels.instances is None:
        return None
    spans = [[np.flatnonzero(x.any(axis)) for axis in (0, 1)] for x in labels.instances if x.any()]
    return np.sqrt([(np.ptp(columns) + 1) * (np.ptp(rows) + 1) for columns, rows in spans])


def _image_classes(sample: Sample) -> Iterator[int | str]:
    for name, value in sample.targets.items():
        value = value.item() if getattr(value, "shape", None) in ((), (1,)) else value  # type: ignore[attr-defined]
        if _CLASS_KEYS.search(name) and isinstance(value, Integral | str):
            yield value if isinstance(value, str) else int(value)
