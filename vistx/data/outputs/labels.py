"""A sample's labels as plain arrays: what there is, what is at a pixel, and what a step lost."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx._compat import cached_property
from vistx.data.outputs.targets import classes_of, corners, first_of, has_spatial
from vistx.images.label_masks import distinct_values
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE, PERSON, Schema, Skeleton
from vistx.transforms._sizes import Size
from vistx.wording import counted, format_shape

_FORMATS = {"XYWH": "coco", "CXCYWH": "centres"}
_SLACK = 0.5  # of a pixel, by which a box may pass the edge


class LabelClass(NamedTuple):
    key: int  # its id, which decides its colour
    name: str


IGNORED, UNNAMED = LabelClass(-1, "ignore"), LabelClass(-2, "object")


@dataclass(frozen=True, eq=False)
class Labels:
    size: Size  # of the image
    unpadded: Size  # before any padding on its right and at its bottom, as a batch adds
    schema: Schema
    boxes: np.ndarray | None  # (N, 4) XYXY
    box_classes: Sequence[LabelClass]
    instances: np.ndarray | None  # (N, H, W)
    instance_classes: Sequence[LabelClass]
    ids: np.ndarray | None  # (H, W)
    box_format: str  # in which they came
    points: np.ndarray | None  # (N, K, 2), with NaN for those that are not labelled

    @classmethod
    def of(cls, sample: Sample) -> "Labels | None":
        if not has_spatial(targets := sample.targets) or sample.views:
            return None
        masks = [_values(x) for x in targets.values() if isinstance(x, Mask) and all(x.shape[-2:])]
        found = first_of(BoundingBoxes, targets)
        boxes = None if found is None else corners(found)
        instances = next((x for x in masks if x.ndim == 3), None)
        ids = next((x for x in masks if x.ndim == 2), None)
        if ids is None and instances is not None and len(instances) == 1 and boxes is None:
            ids, instances = instances[0], None
        return cls(
            sample.size,
            _unpadded(sample) if any(x.shape[-2:] != sample.size for x in masks) else sample.size,
            sample.schema,
            boxes,
            _classes(sample, 0 if boxes is None else len(boxes)),
            instances,
            _classes(sample, 0 if instances is None else len(instances), by_place=boxes is None),
            ids,
            sample.schema.box_format
            or _FORMATS.get(found.format.name if found is not None else "", "pascal_voc"),
            _points(sample),
        )

    @classmethod
    def of_mask(cls, sample: Sample, ids: np.ndarray) -> "Labels | None":
        return cls.of(replace(sample, targets={"mask": Mask(ids)}))

    @property
    def skeleton(self) -> Skeleton:
        is_person = self.points is not None and self.points.shape[1] == len(PERSON.names)
        return self.schema.skeleton or (PERSON if is_person else Skeleton())

    @cached_property
    def has_area(self) -> np.ndarray:
        assert self.boxes is not None
        return (self.boxes[:, 2:] > self.boxes[:, :2]).all(1) & np.isfinite(self.boxes).all(1)

    @cached_property
    def mask_classes(self) -> dict[int, LabelClass]:
        """By their values in the label mask, without the background."""
        if self.ids is None:
            return {}
        values = distinct_values(self.ids).tolist()
        has_ignore = self.schema.has_ignore
        if has_ignore is None:  # of 0 and 255 alone, 255 is the foreground
            has_ignore = not {0, IGNORE} >= set(values) or len(self.schema.classes) > 2
        has_ignore |= self.schema.has_ignore is False and 1 in values
        return {
            x: IGNORED if x < 0 or (x == IGNORE and has_ignore) else self._class_of(int(x))
            for x in values
            if x or not self.schema.has_background
        }

    def _class_of(self, value: int) -> LabelClass:
        is_second = value == IGNORE and len(self.schema.classes) == 2
        return LabelClass(value, self.schema.name(1 if is_second else value))

    @cached_property
    def counts(self) -> dict[tuple[str, str], int]:
        """By their words for one and for many."""
        counts = {}
        if self.boxes is not None:
            counts["box", "boxes"] = int(self.has_area.sum())
        elif self.instances is not None:
            counts["mask", "masks"] = sum(bool(each.any()) for each in self.instances)
        if self.points is not None:
            is_inside = (self.points >= 0) & (self.points <= self.size[::-1])
            counts["keypoint", "keypoints"] = int(is_inside.all(2).sum())
        if self.ids is not None:
            counts["class", "classes"] = sum(x != IGNORED for x in self.mask_classes.values())
        return counts

    def told(self, before: "Labels | None") -> str:
        """Such as "7 → 5 boxes (2 more with no area)"."""
        old, parts = self.counts | (before.counts if before else {}), []
        for words, count in self.counts.items():
            odd = ", ".join(self._odd_boxes()) if words[0] == "box" else ""
            change = f"{old[words]:,} → " * (old[words] != count)
            parts.append(change + counted(count, *words) + f" ({odd})" * bool(odd))
        sizes = {x.shape[-2:] for x in (self.ids, self.instances) if x is not None} - {
            self.size,
            self.unpadded,
        }
        return ", ".join([*parts, *(f"label mask {format_shape(size)}" for size in sizes)])

    def _odd_boxes(self) -> Iterator[str]:
        assert self.boxes is not None
        ends = np.add(self.size[::-1], _SLACK)
        is_outside = ((self.boxes[:, :2] < -_SLACK) | (self.boxes[:, 2:] > ends)).any(1)
        if outside := np.count_nonzero(is_outside & self.has_area):
            yield f"{outside:,} past the edge"
        if empty := np.count_nonzero(~self.has_area):
            yield f"{empty:,} more with no area"

    def mask_zoom(self, mask: np.ndarray) -> int:
        """A label mask at a whole stride covers the image. Any other has its own size."""
        stride = round(self.size[0] / mask.shape[-2]) or 1
        fits = all(abs(a / stride - b) < 1 for a, b in zip(self.size, mask.shape[-2:], strict=True))
        return stride if fits and mask.shape[-2:] != self.unpadded else 1

    def at(self, row: int, column: int) -> Iterator[str]:
        """In words, all that lies on one pixel."""
        if self.ids is not None and (value := self._value(self.ids, row, column)) is not None:
            name = self.mask_classes[value].name if value in self.mask_classes else "background"
            yield name if name == f"class {value}" else f"{name} ({value})"
        if self.instances is not None:
            pairs = zip(self.instances, self.instance_classes, strict=True)
            yield from (f"{x.name} mask" for mask, x in pairs if self._value(mask, row, column))
        if self.boxes is not None:
            centre = column + 0.5, row + 0.5
            is_in = ((self.boxes[:, :2] <= centre) & (self.boxes[:, 2:] >= centre)).all(1)
            yield from (f"{self.box_classes[n].name} box" for n in np.flatnonzero(is_in).tolist())
        if self.points is not None:
            is_near = np.abs(self.points - (column, row)).max(2) <= max(self.size) / 150
            names = self.skeleton.names
            yield from (
                names[n] if n < len(names) else f"keypoint {n}" for n in is_near.nonzero()[1]
            )

    def _value(self, mask: np.ndarray, row: int, column: int) -> int | None:
        row, column = (x // self.mask_zoom(mask) for x in (row, column))
        return int(mask[row, column]) if row < mask.shape[0] and column < mask.shape[1] else None

    def lost_in(self, after: "Labels", kept: Sequence[int] | None) -> list[int]:
        """The boxes that the next step drops or leaves empty, where it is sure which they are."""
        if self.boxes is None or after.boxes is None:
            return []
        if kept is None and len(after.boxes) == len(self.boxes):
            kept = range(len(self.boxes))
        kept = kept or _only_way(self.boxes.tolist(), after.boxes.tolist())
        kept = kept or _only_way(self.box_classes, after.box_classes)
        if len(kept) != len(after.boxes):
            return []
        left = {number for number, is_left in zip(kept, after.has_area, strict=True) if is_left}
        return [number for number in np.flatnonzero(self.has_area).tolist() if number not in left]


def _only_way(every: Sequence[object], some: Sequence[object]) -> list[int]:
    """The places of `some` in `every`, if they keep their order in just one way."""

    def places(order: range, wanted: Sequence[object]) -> list[int]:
        left = iter(order)
        return [next((n for n in left if every[n] == each), -1) for each in wanted]

    first = places(range(len(every)), some)
    is_only = -1 not in first and first == places(range(len(every))[::-1], some[::-1])[::-1]
    return first if is_only else []


def _unpadded(sample: Sample) -> Size:
    if (is_real := sample.is_real()) is None or not is_real.any():
        return sample.size
    height, width = (int(np.flatnonzero(is_real.any(axis))[-1]) + 1 for axis in (1, 0))
    return height, width


def _values(target: torch.Tensor) -> np.ndarray:
    plain = target.as_subclass(torch.Tensor)
    plain = plain.nan_to_num().round().int() if plain.is_floating_point() else plain
    return (plain.byte() if plain.dtype == torch.bool else plain).numpy(force=True)


def _classes(sample: Sample, count: int, *, by_place: bool = False) -> list[LabelClass]:
    """Planes that come with no classes and no boxes are one for each class."""
    schema, labels = sample.schema, classes_of(sample.targets, count) if count else []

    def class_of(label: int | str) -> LabelClass:
        if isinstance(label, int):
            return LabelClass(label, schema.name(label)) if label >= 0 else IGNORED
        is_listed = label in schema.classes
        key = schema.classes.index(label) if is_listed else zlib.crc32(ascii(label).encode())
        return LabelClass(key, label)

    if labels is None and not by_place:
        return [UNNAMED] * count
    return list(map(class_of, labels or range(count)))


def _points(sample: Sample) -> np.ndarray | None:
    if (found := first_of(KeyPoints, sample.targets)) is None or found.ndim < 2:
        return None
    points = found.as_subclass(torch.Tensor).float().numpy(force=True)
    points = points.reshape(-1, points.shape[-2], 2) if points.size else np.zeros((0, 1, 2))
    shown = sample.targets.get("visibility")
    if isinstance(shown, torch.Tensor | np.ndarray) and 2 * np.prod(shown.shape) == points.size:
        is_labelled = np.asarray(shown.tolist()).reshape(*points.shape[:2], 1) > 0
        points = np.where(is_labelled, points, np.nan)
    return np.where(np.isfinite(points), points, np.nan)
