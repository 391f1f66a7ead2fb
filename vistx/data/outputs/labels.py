"""Convert an image's boxes, masks and keypoints to NumPy arrays, to be drawn and checked.

The input is a `Sample`: an image with a dict of targets. Only *typed* targets are used, which are
torchvision's `BoundingBoxes`, `KeyPoints` and `Mask`.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from vistx._compat import cached_property
from vistx.data.outputs.targets import classes_of, first_of_type, has_spatial, xyxy_array
from vistx.images.label_masks import distinct_values
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE, PERSON, Schema, Skeleton
from vistx.transforms._sizes import Size
from vistx.wording import counted, format_shape

# The usual names of torchvision's box formats. Any other counts as "pascal_voc".
_BOX_FORMAT_NAMES = {"XYWH": "coco", "CXCYWH": "centres"}
# The foreground of a black and white mask. It is the same number as the ignore index, `IGNORE`.
_WHITE = 255
# A caption ignores a box that passes the image's edge by at most this many pixels, from rounding.
_EDGE_TOLERANCE = 0.5
# A pixel is on a keypoint if it is no further away than the image's longer side divided by this.
_KEYPOINT_REACH_DIVISOR = 150


class LabelClass(NamedTuple):
    """The class of an object, or of a value in a label mask.

    Attributes:
        key: The class id, which decides the colour.
        name: What the user is shown.
    """

    key: int
    name: str


IGNORED = LabelClass(-1, "ignore")
"""The class of the ignore index."""
UNNAMED = LabelClass(-2, "object")
"""The class of an object that comes without one."""


class _Noun(NamedTuple):
    """A kind of label that is counted."""

    singular: str
    plural: str


_BOX = _Noun("box", "boxes")
_INSTANCE_MASK = _Noun("mask", "masks")
_KEYPOINT = _Noun("keypoint", "keypoints")
_MASK_CLASS = _Noun("class", "classes")


@dataclass(frozen=True, eq=False)
class Labels:
    """The first boxes, instance masks, label mask and keypoints among a sample's typed targets.

    An array is None if the sample has no such target. Coordinates are (x, y) in pixels.

    Attributes:
        size: The image's (height, width).
        unpadded: The other size that a mask may rightly have. A batch may pad an image of 90×100 to
            128×128 and leave its mask at 90×100. This is `size` if no mask has another size.
        schema: The names of the classes and keypoints.
        boxes: (N, 4), XYXY.
        box_classes: The class of each box.
        instances: (N, H, W), with a plane for each object or class.
        instance_classes: The class of each plane.
        ids: (H, W), the label mask: the class id of each pixel.
        box_format: The format in which the user's own code has the boxes, such as "coco" (see
            `box_formats`). `boxes` is XYXY whatever this says.
        points: (N, K, 2), with NaN for the keypoints that are not labelled.
    """

    size: Size
    unpadded: Size
    schema: Schema
    boxes: np.ndarray | None
    box_classes: Sequence[LabelClass]
    instances: np.ndarray | None
    instance_classes: Sequence[LabelClass]
    ids: np.ndarray | None
    box_format: str
    points: np.ndarray | None

    @classmethod
    def of(cls, sample: Sample) -> "Labels | None":
        """Return a sample's labels, or None if it has no typed targets or has several images."""
        if not has_spatial(sample.targets) or sample.views:
            return None

        boxes = None
        box_classes = []
        box_format = "pascal_voc"
        typed_boxes = first_of_type(BoundingBoxes, sample.targets)
        if typed_boxes is not None:
            boxes = xyxy_array(typed_boxes)
            box_classes = _object_classes(sample, len(boxes))
            box_format = _BOX_FORMAT_NAMES.get(typed_boxes.format.name, box_format)

        masks = _mask_arrays(sample)
        ids = _first_with_ndim(masks, 2)
        instances = _first_with_ndim(masks, 3)
        if instances is not None and len(instances) == 1 and ids is None and boxes is None:
            ids = instances[0]  # a label mask with an axis for its one channel
            instances = None
        instance_classes = []
        if instances is not None:
            # With no boxes and no classes, the mask is one-hot: a plane's index is its class id.
            instance_classes = _object_classes(sample, len(instances), may_use_index=boxes is None)

        masks_have_image_size = all(mask.shape[-2:] == sample.size for mask in masks)
        return cls(
            size=sample.size,
            unpadded=sample.size if masks_have_image_size else _unpadded_size(sample),
            schema=sample.schema,
            boxes=boxes,
            box_classes=box_classes,
            instances=instances,
            instance_classes=instance_classes,
            ids=ids,
            box_format=sample.schema.box_format or box_format,
            points=_keypoint_array(sample),
        )

    @classmethod
    def of_mask(cls, sample: Sample, ids: np.ndarray) -> "Labels | None":
        """Return the labels of a sample as if its only target were this label mask."""
        return cls.of(replace(sample, targets={"mask": Mask(ids)}))

    @property
    def skeleton(self) -> Skeleton:
        """The keypoints' names and limbs. 17 unnamed points are assumed to be COCO's person."""
        if self.schema.skeleton is not None:
            return self.schema.skeleton
        if self.points is not None and self.points.shape[1] == len(PERSON.names):
            return PERSON
        return Skeleton()

    @cached_property
    def has_area(self) -> np.ndarray:
        """(N,), True for each box that is finite and has a positive width and height."""
        assert self.boxes is not None
        is_ordered = (self.boxes[:, 2:] > self.boxes[:, :2]).all(axis=1)
        return is_ordered & np.isfinite(self.boxes).all(axis=1)

    @cached_property
    def mask_classes(self) -> dict[int, LabelClass]:
        """The class of each value that occurs in the label mask, except for the background."""
        if self.ids is None:
            return {}
        values = distinct_values(self.ids).tolist()
        ignores_255 = self._ignores_255(values)
        classes = {}
        for value in values:
            if value == 0 and self.schema.has_background:
                continue
            if value < 0 or (value == IGNORE and ignores_255):
                classes[value] = IGNORED
            elif value == _WHITE and len(self.schema.classes) == 2:  # it is the second class
                classes[value] = LabelClass(_WHITE, self.schema.name(1))
            else:
                classes[value] = LabelClass(int(value), self.schema.name(int(value)))
        return classes

    def _ignores_255(self, values: Sequence[int]) -> bool:
        """Return whether 255 is the ignore index, and not a class, in a mask with these values."""
        if self.schema.has_ignore:
            return True
        if self.schema.has_ignore is None:  # the dataset does not say
            # With only 0 and 255, 255 is the foreground, unless there are over two classes.
            is_binary = set(values) <= {0, _WHITE}
            return not is_binary or len(self.schema.classes) > 2
        # The dataset's files have 255 as their foreground. A 1 shows that this mask no longer does.
        return 1 in values

    def mask_zoom(self, mask: np.ndarray) -> int:
        """Return how many pixels of the image, along each side, one pixel of a mask covers.

        A mask that is the image downscaled by a whole factor, such as 4, covers the whole image.
        Any other mask keeps its own size, so its zoom is 1.
        """
        height, width = self.size
        mask_height, mask_width = mask.shape[-2:]
        stride = max(1, round(height / mask_height))
        is_strided = abs(height / stride - mask_height) < 1 and abs(width / stride - mask_width) < 1
        # A mask of the unpadded size is not downscaled, even if the padding has doubled the image.
        if is_strided and (mask_height, mask_width) != self.unpadded:
            return stride
        return 1

    def caption(self, before: "Labels | None") -> str:
        """Return a caption that counts the labels, such as "7 → 5 boxes (2 more with no area)".

        Args:
            before: The labels before the last transform. A changed count shows its old value too.
        """
        old_counts = before._counts if before is not None else {}
        phrases = []
        for noun, count in self._counts.items():
            phrase = counted(count, noun.singular, noun.plural)
            old_count = old_counts.get(noun, count)
            if old_count != count:
                phrase = f"{old_count:,} → {phrase}"
            if noun == _BOX:
                remarks = ", ".join(self._remarks_on_boxes())
                if remarks:
                    phrase += f" ({remarks})"
            phrases.append(phrase)

        mask_sizes = {mask.shape[-2:] for mask in (self.ids, self.instances) if mask is not None}
        for odd_size in mask_sizes - {self.size, self.unpadded}:
            phrases.append(f"label mask {format_shape(odd_size)}")
        return ", ".join(phrases)

    @cached_property
    def _counts(self) -> dict[_Noun, int]:
        """The number of visible labels of each kind."""
        counts = {}
        if self.boxes is not None:
            counts[_BOX] = int(self.has_area.sum())
        elif self.instances is not None:
            counts[_INSTANCE_MASK] = sum(bool(plane.any()) for plane in self.instances)
        if self.points is not None:
            height, width = self.size
            is_inside = (self.points >= 0) & (self.points <= (width, height))
            counts[_KEYPOINT] = int(is_inside.all(axis=2).sum())
        if self.ids is not None:
            counts[_MASK_CLASS] = sum(found != IGNORED for found in self.mask_classes.values())
        return counts

    def _remarks_on_boxes(self) -> Iterator[str]:
        assert self.boxes is not None
        height, width = self.size
        starts_outside = self.boxes[:, :2] < -_EDGE_TOLERANCE
        ends_outside = self.boxes[:, 2:] > np.add((width, height), _EDGE_TOLERANCE)
        is_outside = (starts_outside | ends_outside).any(axis=1)

        outside_count = np.count_nonzero(is_outside & self.has_area)
        if outside_count:
            yield f"{outside_count:,} past the edge"
        empty_count = np.count_nonzero(~self.has_area)
        if empty_count:
            yield f"{empty_count:,} more with no area"

    def describe_pixel(self, row: int, column: int) -> Iterator[str]:
        """Yield a few words for each label that is on one pixel of the image."""
        if self.ids is not None:
            value = self._mask_value(self.ids, row, column)
            if value is not None:
                yield self._describe_mask_value(value)

        if self.instances is not None:
            for plane, label_class in zip(self.instances, self.instance_classes, strict=True):
                if self._mask_value(plane, row, column):
                    yield f"{label_class.name} mask"

        if self.boxes is not None:
            centre = (column + 0.5, row + 0.5)
            is_within = (self.boxes[:, :2] <= centre) & (self.boxes[:, 2:] >= centre)
            for index in np.flatnonzero(is_within.all(axis=1)).tolist():
                yield f"{self.box_classes[index].name} box"

        if self.points is not None:
            distances = np.abs(self.points - (column, row)).max(axis=2)
            _, near_points = np.nonzero(distances <= max(self.size) / _KEYPOINT_REACH_DIVISOR)
            names = self.skeleton.names
            for index in near_points.tolist():
                yield names[index] if index < len(names) else f"keypoint {index}"

    def _mask_value(self, mask: np.ndarray, row: int, column: int) -> int | None:
        """Return an (H, W) mask's value at a pixel of the image, or None beyond the mask's edge."""
        zoom = self.mask_zoom(mask)
        mask_row = row // zoom
        mask_column = column // zoom
        if mask_row < mask.shape[0] and mask_column < mask.shape[1]:
            return int(mask[mask_row, mask_column])
        return None

    def _describe_mask_value(self, value: int) -> str:
        if value not in self.mask_classes:
            return f"background ({value})"
        name = self.mask_classes[value].name
        if name == f"class {value}":  # the number needs no repeating
            return name
        return f"{name} ({value})"

    def boxes_lost_in(self, after: "Labels", kept: Sequence[int] | None) -> list[int]:
        """Return the indices of the boxes that the next transform drops or shrinks to no area.

        The list is empty if the boxes before and after cannot be matched up with certainty.

        Args:
            after: The labels after that transform.
            kept: For each box in `after`, its index in `self.boxes`, if that is known.
        """
        if self.boxes is None or after.boxes is None:
            return []
        if kept is None and len(after.boxes) == len(self.boxes):
            kept = range(len(self.boxes))
        if not kept:  # a transform that only drops boxes keeps the others' coordinates
            kept = _find_subsequence(self.boxes.tolist(), after.boxes.tolist())
        if not kept:  # a transform that also moves boxes still keeps their classes
            kept = _find_subsequence(self.box_classes, after.box_classes)
        if len(kept) != len(after.boxes):
            return []

        survivors = {index for index, is_left in zip(kept, after.has_area, strict=True) if is_left}
        had_area = np.flatnonzero(self.has_area).tolist()
        return [index for index in had_area if index not in survivors]


def _find_subsequence(whole: Sequence[object], part: Sequence[object]) -> list[int]:
    """Return the indices at which `whole` has the elements of `part`, in their order.

    The list is empty unless there is exactly one way. In "abca", "ab" is at [0, 1], but "a" may
    be at 0 or at 3. There is one way if the earliest match is also the latest.
    """
    indices = range(len(whole))
    earliest = _match_greedily(whole, indices, part)
    if earliest is None:
        return []
    latest_reversed = _match_greedily(whole, indices[::-1], part[::-1])
    return earliest if latest_reversed == earliest[::-1] else []


def _match_greedily(
    whole: Sequence[object], indices: range, part: Sequence[object]
) -> list[int] | None:
    """Scan `whole` once along `indices`, and return where each element of `part` is found."""
    matches: list[int] = []
    for index in indices:
        if len(matches) < len(part) and whole[index] == part[len(matches)]:
            matches.append(index)
    return matches if len(matches) == len(part) else None


def _mask_arrays(sample: Sample) -> list[np.ndarray]:
    """Return the sample's typed masks as arrays of integers, but none that has no pixels."""
    arrays = []
    for target in sample.targets.values():
        if not isinstance(target, Mask) or 0 in target.shape[-2:]:
            continue
        values = target.as_subclass(torch.Tensor)
        if values.is_floating_point():
            values = values.nan_to_num().round().int()
        elif values.dtype == torch.bool:
            values = values.byte()
        arrays.append(values.numpy(force=True))
    return arrays


def _first_with_ndim(arrays: Sequence[np.ndarray], ndim: int) -> np.ndarray | None:
    for array in arrays:
        if array.ndim == ndim:
            return array
    return None


def _unpadded_size(sample: Sample) -> Size:
    """Return the image's size up to its last row and its last column that are not all padding."""
    is_real = sample.is_real()  # (H, W), False at the padding
    if is_real is None or not is_real.any():
        return sample.size
    real_rows = np.flatnonzero(is_real.any(axis=1))
    real_columns = np.flatnonzero(is_real.any(axis=0))
    return int(real_rows[-1]) + 1, int(real_columns[-1]) + 1


def _object_classes(sample: Sample, count: int, *, may_use_index: bool = False) -> list[LabelClass]:
    """Return the class of each of `count` boxes or planes.

    If no target lists the classes, they are `UNNAMED`, or with `may_use_index` 0, 1, 2 and so on.
    """
    if count == 0:
        return []
    labels: Sequence[int | str] | None = classes_of(sample.targets, count)
    if labels is None:
        if not may_use_index:
            return [UNNAMED] * count
        labels = range(count)
    return [_label_class(label, sample.schema) for label in labels]


def _label_class(label: int | str, schema: Schema) -> LabelClass:
    """Return the LabelClass for a class id or a class name."""
    if isinstance(label, int):
        return IGNORED if label < 0 else LabelClass(label, schema.name(label))
    if label in schema.classes:
        return LabelClass(schema.classes.index(label), label)
    # Unlike `hash`, a checksum gives a name the same colour in every process.
    return LabelClass(zlib.crc32(ascii(label).encode()), label)


def _keypoint_array(sample: Sample) -> np.ndarray | None:
    """Return the keypoints as (N, K, 2), with NaN for those that are unlabelled or not finite."""
    typed_points = first_of_type(KeyPoints, sample.targets)
    if typed_points is None or typed_points.ndim < 2:
        return None
    points = typed_points.as_subclass(torch.Tensor).float().numpy(force=True)
    points = points.reshape(-1, points.shape[-2], 2) if points.size else np.zeros((0, 1, 2))

    object_count, point_count, _ = points.shape
    visibility = sample.targets.get("visibility")
    if (
        isinstance(visibility, torch.Tensor | np.ndarray)
        and np.prod(visibility.shape) == object_count * point_count
    ):
        flags = np.asarray(visibility.tolist()).reshape(object_count, point_count, 1)
        points = np.where(flags > 0, points, np.nan)
    return np.where(np.isfinite(points), points, np.nan)
