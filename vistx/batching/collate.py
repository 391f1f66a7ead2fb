"""`pad_collate`: what each field of a sample is, and what becomes of it in a batch."""

import re
from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from vistx.batching.fields import Column, columns_of, like
from vistx.batching.padded import ListedBatch, PaddedBatch
from vistx.batching.stacking import pad_images, pad_sequences, stack
from vistx.data.sample import IMAGE_KEYS, LABEL_KEYS
from vistx.data.targets import MASKS, NOT_MASKS, is_coordinates
from vistx.errors import VistxError, check_int

_TYPED_IMAGES = tv_tensors.Image, tv_tensors.Video
_INSTANCE_MASKS = re.compile("masks$|mask_labels")
_LABEL_MODES = "1", "P", "I"
_PLANE_MODES = *_LABEL_MODES, "L"


def pad_collate(
    samples: Sequence[Any],
    *,
    fill: float | Sequence[float] = 0,
    multiple: int = 1,
    mask_fill: int = 255,
    sequences: Collection[str | int] = (),
) -> Any:
    """A `collate_fn` that pads images to the largest of their batch.

    Args:
        samples: PIL images or (..., H, W) tensors, or tuples, dicts, named tuples or dataclasses
            that hold them.
        fill: For the images: a number, or one for each channel.
        multiple: The padded height and width are rounded up to it.
        mask_fill: For label masks, such as the loss's `ignore_index`.
        sequences: The keys or positions of targets that vary in length, such as a text line's
            characters. Each becomes a pair of `.data` (N, S) and `.lengths` (N,).

    Returns:
        What a sample is, with a PaddedBatch for each image. Labels are stacked, label masks are
        padded to (N, H, W), and other targets, such as boxes and strings, are listed.
    """
    multiple = check_int("multiple", multiple)
    if not len(samples):
        raise VistxError("pad_collate needs at least one sample, got none")
    if (columns := columns_of(samples)) is None:
        return pad_images(samples, fill, multiple)
    fields: dict[Any, Any] = {}
    for name in [sequences] if isinstance(sequences, str | int) else sequences:
        key = name if name in columns else dict[object, Any](enumerate(columns)).get(name)
        if key not in columns:
            raise VistxError(f"sequences must be among {list(columns)}, got {name!r}")
        fields[key] = pad_sequences(key, columns[key])

    is_tuple = isinstance(samples[0], tuple | list)
    rest = {key: column for key, column in columns.items() if key not in fields}
    fields |= _Collation(rest, is_tuple, fill, multiple, mask_fill).fields()
    return like(samples[0], {key: fields[key] for key in columns})


class _Collation:
    def __init__(
        self, columns: dict[Any, Column], is_tuple: bool, fill: Any, multiple: int, mask_fill: int
    ) -> None:
        self._columns, self._is_tuple = columns, is_tuple
        self._fill, self._multiple, self._mask_fill = fill, multiple, mask_fill
        self._batches: list[PaddedBatch] = []

    def fields(self) -> dict[Any, Any]:
        columns, main = self._columns, self._main_key()
        fields = {main: self._images(columns[main])}
        size = self._batches[0].sizes[0]
        objects = next((x for key, x in columns.items() if _is_objects(str(key), x, size)), None)
        for key, column in columns.items():
            if key == main:
                continue
            is_image = self._is_image(str(key), column)
            if self._is_listed(str(key), column, objects, is_image):
                fields[key] = list(column)
            elif is_image:
                fields[key] = self._images(column)
        # Label masks come last, since they may belong to any of the images.
        rest = {key: column for key, column in columns.items() if key not in fields}
        return fields | {key: self._targets(str(key), column) for key, column in rest.items()}

    def _is_listed(self, name: str, column: Column, objects: Column | None, is_image: bool) -> bool:
        """What belongs to objects is a list even where the images happen to have as many."""
        if self._is_tuple:
            return _is_per_object(column, objects)
        ndim = getattr(column[0], "ndim", None)
        if _INSTANCE_MASKS.search(name) and ndim == 3:
            return True
        if objects is None or (is_image and not MASKS.search(name)):
            return False
        return ndim == 1 or (_is_per_object(column, objects) and set(map(len, objects)) != {1})

    def _main_key(self) -> Any:
        """That of a tuple's first image. Elsewhere, names and types tell it from label masks."""
        keys = [key for key, column in self._columns.items() if _may_be_images(column[0])]
        if not keys:
            found = ", ".join(type(column[0]).__name__ for column in self._columns.values())
            raise VistxError(
                f"a sample must hold a PIL image or a (C, H, W) tensor, got {found or 'nothing'}"
            )

        def doubts(key: Any) -> tuple[bool, ...]:
            name, value = str(key), self._columns[key][0]
            return (
                is_coordinates(name, value) or isinstance(value, tv_tensors.Mask),
                name not in IMAGE_KEYS,
                bool(LABEL_KEYS.search(name)),
                getattr(value, "ndim", 3) < 3 or getattr(value, "mode", "") in _PLANE_MODES,
                isinstance(value, np.ndarray),
            )

        is_first = self._is_tuple and keys[0] == next(iter(self._columns))
        return keys[0] if is_first else min(keys, key=doubts)

    def _images(self, column: Column) -> Any:
        if (views := columns_of(column)) is not None:
            return like(column[0], {key: self._images(view) for key, view in views.items()})
        is_further = bool(self._batches)
        fits = not is_further or _kind_of(column[0]) == _kind_of(self._batches[0].data[0])
        self._batches.append(batch := pad_images(column, self._fill if fits else 0, self._multiple))
        if not (is_further and self._is_tuple):
            return batch
        return ListedBatch(batch.data, batch.sizes, column if torch.is_tensor(column[0]) else None)

    def _is_image(self, name: str, column: Column) -> bool:
        """Beside the main one."""
        first, main = column[0], self._batches[0]
        if isinstance(first, tuple | list):
            is_even = len({len(x) if isinstance(x, tuple | list) else 0 for x in column}) == 1
            views = zip(*column, strict=True) if is_even and not self._is_tuple else ()
            return {self._is_image(name, view) for view in views} == {True}
        kinds = set(map(_kind_of, column))
        if len(kinds) > 1 or (kind := kinds.pop()) is None:
            return False
        if isinstance(first, _TYPED_IMAGES):
            return True
        has_main_size = [tuple(F.get_size(x)) for x in column] == main.sizes
        if isinstance(first, PIL.Image.Image):
            if self._is_tuple:
                return first.mode not in _PLANE_MODES and not has_main_size
            is_label = first.mode == "L" and (LABEL_KEYS.search(name) or main.data.shape[1] > 1)
            return not (is_label or first.mode in _LABEL_MODES or MASKS.search(name))
        leading, dtype = kind
        if type(first) is not Tensor or (is_coordinates(name, first) and not has_main_size):
            return False
        if dtype.is_floating_point and has_main_size:
            return True
        is_picture = leading in ((1,), (3,), (4,), main.data.shape[1:-2]) and first.ndim > 2
        if not is_picture or not (has_main_size or max(x.shape[-1] for x in column) > 3):
            return False  # the last side of keypoints is 2 or 3
        is_label = MASKS.search(name) or (leading == (1,) and has_main_size)
        return dtype.is_floating_point or (dtype == torch.uint8 and not is_label)

    def _targets(self, name: str, targets: Column) -> Any:
        if all(isinstance(target, Number | np.bool_) for target in targets):
            return default_collate(list(targets))
        if (batch := self._batch_of_masks(targets)) is not None:
            masks = [_as_mask(target) for target in targets]
            if len({mask.shape[:-2] for mask in masks}) == 1:
                # A bool mask has no room for an "ignore" value.
                has_no_room = masks[0].dtype == torch.bool and self._mask_fill > 1
                is_no_label = not self._is_tuple and NOT_MASKS.search(name)  # as `pixel_mask`
                fill = 0 if has_no_room or is_no_label else self._mask_fill
                return stack(masks, batch.data.shape[-2:], fill, "mask_fill")
        elif all(map(_is_label, targets)) and len({target.shape for target in targets}) == 1:
            return torch.stack([torch.as_tensor(target) for target in targets])
        return list(targets)

    def _batch_of_masks(self, targets: Column) -> PaddedBatch | None:
        """The images that these are the label masks of."""
        if not all(map(_may_be_label_mask, targets)):
            return None
        sizes = [_size_of(target) for target in targets]
        found = next((batch for batch in self._batches if batch.sizes == sizes), None)
        if found is None and isinstance(targets[0], tv_tensors.Mask | PIL.Image.Image):
            pairs = zip(sizes, self._batches[0].sizes, strict=True)
            own, size = next(pair for pair in pairs if pair[0] != pair[1])
            raise VistxError(f"a label mask must have the size of its image, {size}, got {own}")
        return found


def _may_be_images(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_may_be_images, value))
    return isinstance(value, PIL.Image.Image) or getattr(value, "ndim", 0) > 1


def _kind_of(image: object) -> tuple[tuple[int, ...], torch.dtype] | None:
    """What images of one batch have in common."""
    if isinstance(image, PIL.Image.Image):
        image = F.pil_to_tensor(image.crop((0, 0, 1, 1)))
    if not isinstance(image, Tensor) or image.ndim < 2:
        return None
    return tuple(image.shape[:-2]), image.dtype


def _is_objects(name: str, column: Column, size: tuple[int, int]) -> bool:
    """Boxes or instance masks, whose number varies."""
    shape = tuple(getattr(column[0], "shape", ()))
    is_table = len(shape) == 2 and shape[1] == 4 and shape != size
    is_named = name.endswith("boxes") or bool(_INSTANCE_MASKS.search(name) and len(shape) == 3)
    is_sized = all(getattr(each, "ndim", isinstance(each, list)) for each in column)
    return is_sized and (is_table or is_named or isinstance(column[0], tv_tensors.BoundingBoxes))


def _is_per_object(targets: Column, objects: Column | None) -> bool:
    return objects is not None and all(
        getattr(target, "ndim", None) in (1, 3)
        and len(target) == len(own)
        and not isinstance(target, _TYPED_IMAGES)
        for target, own in zip(targets, objects, strict=True)
    )


def _is_label(target: Any) -> bool:
    """A number or a vector, such as one-hot classes. A table of boxes varies in length."""
    return isinstance(target, Tensor | np.ndarray) and target.ndim < 2


def _may_be_label_mask(target: Any) -> bool:
    if isinstance(target, tv_tensors.Mask | PIL.Image.Image):
        return True
    # Without a type to go by: one plane of whole numbers.
    if type(target) not in (Tensor, np.ndarray) or target.ndim < 2:
        return False
    return target.shape[:-2] in ((), (1,)) and re.search("int|bool", str(target.dtype)) is not None


def _size_of(mask: Any) -> tuple[int, ...]:
    return mask.size[::-1] if isinstance(mask, PIL.Image.Image) else tuple(mask.shape[-2:])


def _as_mask(target: Any) -> Tensor:
    if isinstance(target, PIL.Image.Image):
        return F.pil_to_tensor(target).squeeze(0)
    # torch takes no array that was flipped by a negative stride.
    return torch.as_tensor(target.copy() if isinstance(target, np.ndarray) else target)
