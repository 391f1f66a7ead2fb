"""torchvision's targets through a step of albumentations, which takes arrays by keyword."""

import copy
import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor, wrap

from vistx.data.outputs.targets import corners, first_of
from vistx.errors import warnings_ignored
from vistx.records.layout import guess_axes
from vistx.records.sample import Sample
from vistx.steps.effects import Transform
from vistx.transforms._sizes import Size


class Keywords:
    """Each box and point carries its number, by which what belongs to it is found again."""

    def __init__(self, step: Transform, targets: Mapping[str, Any]) -> None:
        self._targets = targets
        self._boxes, self._points = first_of(BoundingBoxes, targets), first_of(KeyPoints, targets)
        self._keys = _keys_of_masks(targets)
        library = importlib.import_module("albumentations")
        box_params = point_params = None
        if self._boxes is not None:
            # Those of its own Compose say which boxes are dropped.
            own = getattr(step, "processors", {}).get("bboxes")
            box_params = copy.copy(own.params) if own else library.BboxParams("pascal_voc")
            box_params.format, box_params.label_fields = "pascal_voc", ["box_numbers"]
        if self._points is not None:
            point_params = library.KeypointParams("xy", ["point_numbers"], remove_invisible=False)
        more = {key: key.partition(" ")[0] for key in self._keys if " " in key}
        with warnings_ignored():
            self.compose = library.Compose([copy.deepcopy(step)], box_params, point_params, more)

    def __call__(self, image: object) -> tuple[object, dict[str, object], list[int] | None]:
        """Also the numbers of the boxes that are left."""
        data = {key: _pixels(self._targets[name]) for key, name in self._keys.items()}
        if self._boxes is not None:
            data |= {"bboxes": corners(self._boxes), "box_numbers": np.arange(len(self._boxes))}
        if self._points is not None:
            points = self._points.numpy(force=True).reshape(-1, 2).astype(np.float32)
            data |= {"keypoints": np.nan_to_num(points), "point_numbers": np.arange(len(points))}
        result = self.compose(image=image, **data)
        size = Sample(result["image"], guess_axes(result["image"])).size
        moved = {
            name: _moved_mask(result[key], self._targets[name]) for key, name in self._keys.items()
        }
        for name, old in self._targets.items():
            if old is self._points:
                moved[name] = _moved_points(result, old, size)
            elif isinstance(old, Mask) and not len(old):
                moved[name] = Mask(old.new_zeros(0, *size))
        if self._boxes is None:
            return result["image"], {**self._targets, **moved}, None
        kept = np.asarray(result["box_numbers"], np.int64).tolist()
        table = torch.tensor(np.asarray(result["bboxes"]), dtype=torch.float32).reshape(-1, 4)
        targets = {
            name: BoundingBoxes(table, format="XYXY", canvas_size=size)
            if old is self._boxes
            else _of_kept(moved.get(name, old), kept, len(self._boxes))
            for name, old in self._targets.items()
        }
        return result["image"], targets, kept


def _keys_of_masks(targets: Mapping[str, object]) -> dict[str, str]:
    """The first of each kind goes by its plain keyword, which a crop around it looks for."""
    keys: dict[str, str] = {}
    for name, mask in targets.items():
        if isinstance(mask, Mask) and len(mask):
            kind = "masks" if mask.ndim > 2 else "mask"
            keys[f"{kind} {name}" if kind in keys else kind] = name
    return keys


def _pixels(mask: torch.Tensor) -> np.ndarray:
    """In a dtype that OpenCV takes."""
    return mask.numpy(force=True).astype(np.uint8 if mask.element_size() == 1 else np.float32)


def _moved_mask(moved: Any, old: Mask) -> Mask:
    return Mask(torch.from_numpy(np.array(np.asarray(moved), order="C")).to(old.dtype))


def _moved_points(result: Mapping[str, Any], old: KeyPoints, size: Size) -> KeyPoints:
    """A mirrored border repeats points, of which the innermost is kept. A dropped one is NaN."""
    moved = np.asarray(result["keypoints"], np.float32).reshape(-1, 2)
    order = np.argsort(-np.abs(moved - np.divide(size[::-1], 2)).sum(1))
    points = np.full((old.numel() // 2, 2), np.nan, np.float32)
    points[np.asarray(result["point_numbers"], np.int64)[order]] = moved[order]
    table = torch.from_numpy(points).reshape(old.shape)
    return KeyPoints(table.where(~old.isnan(), torch.nan), canvas_size=size)


def _of_kept(value: Any, kept: list[int], count: int) -> object:
    """Of a target with a row for each box, those of the boxes that are left."""
    is_one_plane = isinstance(value, Mask | KeyPoints) and value.ndim == 2
    if isinstance(value, list | tuple):
        return [value[number] for number in kept] if len(value) == count else value
    if is_one_plane or tuple(getattr(value, "shape", ()))[:1] != (count,):
        return value
    return wrap(value[kept], like=value) if isinstance(value, TVTensor) else value[kept]
