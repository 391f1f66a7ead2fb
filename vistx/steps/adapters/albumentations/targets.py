"""Apply a step of albumentations to torchvision's targets: masks, boxes and key points.

albumentations takes targets as arrays, by keyword, and only through a Compose. It may drop boxes,
and drop or repeat key points. So each box and each point is sent with its index as its label. If
the indices [0, 2] come back for three boxes, rows 0 and 2 are kept of every other target that has
three rows, such as the classes and the instance masks. This goes by length alone, so a (1, H, W)
mask beside one box is taken for that box's instance mask.
"""

import copy
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor, wrap

from vistx.data.outputs.targets import first_of_type, xyxy_array
from vistx.errors import warnings_ignored
from vistx.records.sample import guess_size
from vistx.steps.effects import Transform
from vistx.transforms._sizes import Size

# The keywords under which the indices are passed, as albumentations' `label_fields`.
_BOX_INDICES = "box_indices"
_POINT_INDICES = "point_indices"


class MovedItem(NamedTuple):
    """An image and its targets after a step.

    Attributes:
        image: The step's result.
        targets: The targets, under the names in which they came. Moved boxes are always XYXY.
        kept: The indices of the boxes that are left, or None if there were no boxes.
    """

    image: object
    targets: dict[str, object]
    kept: list[int] | None


class _MaskInput(NamedTuple):
    """How one label mask is passed to a Compose.

    Attributes:
        name: Its name among the targets.
        kind: "mask" for one (H, W) plane, or "masks" for an (N, H, W) stack.
        keyword: The keyword that it is passed by.
    """

    name: str
    kind: str
    keyword: str


class StepWithTargets:
    """A callable that applies one step of albumentations to an image and to the given targets.

    Args:
        step: The step, which is copied.
        targets: The user's targets by name. All label masks, the first BoundingBoxes and the first
            KeyPoints among them are moved. Any further boxes or key points keep their coordinates.
    """

    def __init__(self, step: Transform, targets: Mapping[str, Any]) -> None:
        self.__name__ = type(step).__name__  # the name that `vistx.watch` shows for this call
        self._targets = targets
        self._boxes = first_of_type(BoundingBoxes, targets)
        self._points = first_of_type(KeyPoints, targets)
        self._masks = _mask_inputs(targets)
        self._compose = self._build_compose(step)

    @property
    def step(self) -> Transform:
        """The copy of the step that runs, and so the one to seed and to read the draws from."""
        return self._compose.transforms[0]

    def __call__(self, image: object) -> MovedItem:
        result = self._compose(image=image, **self._target_arrays())
        output = result["image"]
        size = guess_size(output)
        targets = {**self._targets, **self._moved_masks_and_points(result, size)}
        if self._boxes is None:
            return MovedItem(output, targets, kept=None)

        kept = np.asarray(result[_BOX_INDICES], np.int64).tolist()
        table = torch.tensor(np.asarray(result["bboxes"]), dtype=torch.float32).reshape(-1, 4)
        for name, original in self._targets.items():
            if original is self._boxes:
                targets[name] = BoundingBoxes(table, format="XYXY", canvas_size=size)
            else:
                targets[name] = _keep_rows(targets[name], kept, box_count=len(self._boxes))
        return MovedItem(output, targets, kept)

    def _build_compose(self, step: Transform) -> Transform:
        """Return a Compose of a copy of the step, set up for these targets."""
        library = importlib.import_module("albumentations")

        box_params = None
        if self._boxes is not None:
            # The settings of the Compose that the step came from say which boxes are dropped.
            processor = getattr(step, "processors", {}).get("bboxes")
            if processor:
                box_params = copy.copy(processor.params)
            else:
                box_params = library.BboxParams("pascal_voc")
            box_params.format = "pascal_voc"
            box_params.label_fields = [_BOX_INDICES]

        point_params = None
        if self._points is not None:
            point_params = library.KeypointParams(
                format="xy", label_fields=[_POINT_INDICES], remove_invisible=False
            )

        # The first mask of each kind has the kind as its keyword. The others must be declared.
        additional = {mask.keyword: mask.kind for mask in self._masks if mask.keyword != mask.kind}
        with warnings_ignored():
            return library.Compose(
                [copy.deepcopy(step)],
                bbox_params=box_params,
                keypoint_params=point_params,
                additional_targets=additional,
            )

    def _target_arrays(self) -> dict[str, object]:
        """Return the targets as the keyword arguments of the Compose."""
        arrays: dict[str, object] = {}
        for mask in self._masks:
            arrays[mask.keyword] = _as_opencv_array(self._targets[mask.name])
        if self._boxes is not None:
            arrays["bboxes"] = xyxy_array(self._boxes)
            arrays[_BOX_INDICES] = np.arange(len(self._boxes))
        if self._points is not None:
            points = self._points.numpy(force=True).reshape(-1, 2).astype(np.float32)
            arrays["keypoints"] = np.nan_to_num(points)
            arrays[_POINT_INDICES] = np.arange(len(points))
        return arrays

    def _moved_masks_and_points(
        self, result: Mapping[str, ArrayLike], size: Size
    ) -> dict[str, object]:
        """Return the label masks and the key points in a Compose's result, by their own names."""
        moved: dict[str, object] = {}
        for mask in self._masks:
            moved[mask.name] = _as_mask(result[mask.keyword], self._targets[mask.name].dtype)
        for name, original in self._targets.items():
            if original is self._points:
                moved[name] = _moved_points(result, original, size)
            elif isinstance(original, Mask) and len(original) == 0:
                # An empty stack bypasses the Compose, so only its size is updated.
                moved[name] = Mask(original.new_zeros(0, *size))
        return moved


def _mask_inputs(targets: Mapping[str, object]) -> list[_MaskInput]:
    """Choose a keyword for each label mask that is not empty.

    The first of each kind gets the keyword "mask" or "masks", which a step that crops around a mask
    needs. A later mask also gets its name, as in "mask instances".
    """
    inputs: list[_MaskInput] = []
    for name, target in targets.items():
        if not isinstance(target, Mask) or len(target) == 0:
            continue
        kind = "masks" if target.ndim > 2 else "mask"
        is_taken = any(earlier.kind == kind for earlier in inputs)
        keyword = f"{kind} {name}" if is_taken else kind
        inputs.append(_MaskInput(name, kind, keyword))
    return inputs


def _as_opencv_array(mask: torch.Tensor) -> np.ndarray:
    """Return a label mask as an array for OpenCV, which accepts neither bool nor int64."""
    dtype = np.uint8 if mask.element_size() == 1 else np.float32
    return mask.numpy(force=True).astype(dtype)


def _as_mask(array: ArrayLike, dtype: torch.dtype) -> Mask:
    contiguous = np.array(np.asarray(array), order="C")
    return Mask(torch.from_numpy(contiguous).to(dtype))


def _moved_points(result: Mapping[str, ArrayLike], original: KeyPoints, size: Size) -> KeyPoints:
    """Return the key points of a Compose's result, in the shape and the order of the original.

    A mirrored border repeats points, and the copy nearest the centre is kept. A point that was
    dropped, or was NaN before, is NaN.
    """
    moved = np.asarray(result["keypoints"], np.float32).reshape(-1, 2)
    indices = np.asarray(result[_POINT_INDICES], np.int64)
    height, width = size
    centre = np.array([width / 2, height / 2])
    distances = np.abs(moved - centre).sum(axis=1)
    outermost_first = np.argsort(-distances)

    # Where an index is repeated, the last assignment wins.
    points = np.full((original.numel() // 2, 2), np.nan, np.float32)
    points[indices[outermost_first]] = moved[outermost_first]
    table = torch.from_numpy(points).reshape(original.shape)
    return KeyPoints(table.where(~original.isnan(), torch.nan), canvas_size=size)


def _keep_rows(target: Any, kept: list[int], box_count: int) -> object:
    """Return the kept rows of a target that has a row for each box, and any other as it is."""
    if isinstance(target, list | tuple):
        if len(target) != box_count:
            return target
        return [target[index] for index in kept]

    # The rows of one (H, W) mask or of one (K, 2) table of points do not correspond to boxes.
    is_one_plane = isinstance(target, Mask | KeyPoints) and target.ndim == 2
    shape = tuple(getattr(target, "shape", ()))
    if is_one_plane or not shape or shape[0] != box_count:
        return target
    if isinstance(target, TVTensor):
        return wrap(target[kept], like=target)
    return target[kept]
