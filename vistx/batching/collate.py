"""`pad_collate`: what becomes of each field of a sample in a batch."""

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

from vistx._compat import trainer_wants_labels
from vistx.batching.collating.fields import Column, columns_of, like
from vistx.batching.collating.mask_fill import fill_for, has_only_small_ids, is_binary
from vistx.batching.collating.roles import (
    Roles,
    format_of,
    is_declared_mask,
    is_plane,
    main_key,
    may_be_label_mask,
    size_of,
)
from vistx.batching.collating.stacking import pad_images, pad_sequences, stack
from vistx.batching.padded import ListedBatch, PaddedBatch
from vistx.data.outputs.names import NOT_MASKS
from vistx.errors import VistxError, check_int
from vistx.records.schema import IGNORE


class _Default(int):
    """A default value that can be told from the same number given by the caller."""


_IGNORE_IF_CLASSES = _Default(IGNORE)


def pad_collate(
    samples: Sequence[Any],
    *,
    fill: float | Sequence[float] = 0,
    multiple: int = 1,
    mask_fill: int = _IGNORE_IF_CLASSES,
    sequences: Collection[str | int] = (),
) -> Any:
    """A `collate_fn` that pads images to the largest of their batch.

    Args:
        samples: PIL images or (..., H, W) tensors, or tuples, dicts, named tuples or dataclasses
            that hold them.
        fill: For the images: a number, or one for each channel.
        multiple: The padded height and width are rounded up to it.
        mask_fill: For label masks, such as the loss's `ignore_index`. Unless you give it, it is
            255 where the batch shows class ids, and 0 for binary, soft and float masks.
        sequences: The keys or positions of targets that vary in length, such as a text line's
            characters. Each becomes a pair of `.data` (N, S) and `.lengths` (N,).

    Returns:
        What a sample is, with a PaddedBatch for each image. Labels are stacked, label masks are
        padded to (N, H, W), and other targets, such as boxes and strings, are listed.
    """
    multiple = check_int("multiple", multiple)
    if not len(samples):
        raise VistxError("pad_collate needs at least one sample, got none")
    columns = columns_of(samples)
    if columns is None:
        return pad_images(samples, fill, multiple)

    fields = _padded_sequences(columns, sequences)
    rest = {key: column for key, column in columns.items() if key not in fields}
    given_mask_fill = None if mask_fill is _IGNORE_IF_CLASSES else mask_fill
    is_tuple = isinstance(samples[0], tuple | list)
    fields |= _Collation(rest, is_tuple, fill, multiple, given_mask_fill).fields()

    batch = like(samples[0], {key: fields[key] for key in columns})
    if isinstance(batch, dict) and trainer_wants_labels():
        _prepare_labels_for_trainer(batch)
    return batch


def _padded_sequences(
    columns: dict[Any, Column], sequences: Collection[str | int]
) -> dict[Any, Any]:
    if isinstance(sequences, str | int):
        sequences = [sequences]
    keys_by_position: dict[object, Any] = dict(enumerate(columns))
    fields = {}
    for name in sequences:
        key = name if name in columns else keys_by_position.get(name)
        if key not in columns:
            raise VistxError(f"sequences must be among {list(columns)}, got {name!r}")
        fields[key] = pad_sequences(key, columns[key])
    return fields


def _prepare_labels_for_trainer(batch: dict[Any, Any]) -> None:
    """Do what the Hugging Face Trainer leaves to its collator: put a tensor under "labels"."""
    for key in ("label", "label_ids"):
        if key in batch and "labels" not in batch:
            batch["labels"] = batch.pop(key)
    rows = batch.get("labels")
    has_boxes = any(str(key).endswith("boxes") for key in batch)
    if type(rows) is not list or has_boxes:
        return
    are_numbers = all(isinstance(row, list | tuple) and all(map(_is_number, row)) for row in rows)
    if are_numbers and len(set(map(len, rows))) == 1:
        batch["labels"] = torch.tensor(rows)


class _Collation:
    """Collate the fields of one batch, each according to its role."""

    def __init__(
        self,
        columns: dict[Any, Column],
        is_tuple: bool,
        fill: Any,
        multiple: int,
        mask_fill: int | None,
    ) -> None:
        self._columns = columns
        self._is_tuple = is_tuple
        self._fill = fill
        self._multiple = multiple
        self._mask_fill = mask_fill
        self._batches: list[PaddedBatch] = []  # the main image's comes first

    def fields(self) -> dict[Any, Any]:
        main = main_key(self._columns, is_tuple=self._is_tuple)
        fields = {main: self._images(str(main), self._columns[main])}
        others = {key: column for key, column in self._columns.items() if key != main}
        roles = Roles(others, _first_view(self._columns[main]), is_tuple=self._is_tuple)

        for key, column in others.items():
            name = str(key)
            if roles.is_listed(name, column):
                fields[key] = list(column)
            elif roles.is_grey_pair(name, column):
                if self._mask_fill is None:  # or else the caller has said that it is a label mask
                    self._check_is_picture(name, column)
                    fields[key] = self._images(name, column)
            elif roles.is_image(name, column):
                fields[key] = self._images(name, column)

        # Label masks come last, since they may belong to any of the images.
        for key, column in others.items():
            if key not in fields:
                fields[key] = self._targets(str(key), column)
        return fields

    def _check_is_picture(self, name: str, column: Column) -> None:
        """Refuse the second of a grey pair if it alone looks like a label mask."""
        planes = [_as_tensor(value) for value in column]
        if has_only_small_ids(planes) and not has_only_small_ids(self._batches[0].unpad()):
            raise VistxError(
                f"field {name} is stored like its grey image, so it may be a dark picture or a "
                "label mask; make it a tv_tensors.Image or a tv_tensors.Mask, or give "
                "pad_collate a mask_fill to have it padded as a label mask"
            )

    def _images(self, name: str, column: Column) -> Any:
        views = columns_of(column)
        if views is not None:
            return like(column[0], {key: self._images(name, view) for key, view in views.items()})

        is_main = not self._batches
        fill = self._fill if is_main else self._further_fill(name, column)
        batch = pad_images(column, fill, self._multiple)
        self._batches.append(batch)
        if is_main or not self._is_tuple:
            return batch
        return ListedBatch(batch.data, batch.sizes, column if torch.is_tensor(column[0]) else None)

    def _further_fill(self, name: str, column: Column) -> Any:
        """Return the main image's fill for a picture like it. A float map may be a mask instead."""
        first = column[0]
        is_typed = isinstance(first, tv_tensors.Image | tv_tensors.Video)
        if NOT_MASKS.search(name):
            return 0
        if is_plane(first) and not is_typed:
            if is_declared_mask(name, first):
                return self._mask_fill or 0
            if np.any(self._fill) and is_binary([_as_tensor(value) for value in column]):
                return 0
        if format_of(first) == format_of(self._batches[0].data[0]):
            return self._fill
        return 0

    def _targets(self, name: str, column: Column) -> Any:
        if all(map(_is_number, column)):
            return default_collate(list(column))
        images = self._images_of_masks(column)
        if images is not None:
            return self._label_masks(name, column, images)
        if all(map(_is_vector, column)) and len({value.shape for value in column}) == 1:
            return torch.stack([torch.as_tensor(value) for value in column])
        return list(column)

    def _images_of_masks(self, column: Column) -> PaddedBatch | None:
        """Return the images of which these are the label masks, if they are label masks."""
        if not all(map(may_be_label_mask, column)):
            return None
        sizes = [size_of(value) for value in column]
        for batch in self._batches:
            if batch.sizes == sizes:
                return batch
        if isinstance(column[0], tv_tensors.Mask | PIL.Image.Image):
            for size, wanted in zip(sizes, self._batches[0].sizes, strict=True):
                if size != wanted:
                    raise VistxError(
                        f"a label mask must have the size of its image, {wanted}, got {size}"
                    )
        return None

    def _label_masks(self, name: str, column: Column, images: PaddedBatch) -> Any:
        masks = [_as_tensor(value) for value in column]
        if len({mask.shape[:-2] for mask in masks}) > 1:
            return list(column)
        size = images.data.shape[-2:]

        if NOT_MASKS.search(name):  # such as "pixel_mask" or "depth"
            fill = 0
        elif self._mask_fill is not None:
            has_no_room = masks[0].dtype == torch.bool and self._mask_fill not in (0, 1)
            fill = 0 if has_no_room else self._mask_fill
        elif all(mask.shape[-2:] == size for mask in masks):
            fill = 0  # nothing is padded, so nothing needs to be decided
        elif isinstance(column[0], PIL.Image.Image) and masks[0].ndim == 3:
            fill = 0  # its classes are colours, and white may be one
        else:
            fill = fill_for(masks, name, may_be_picture=not is_declared_mask(name, column[0]))
        return stack(masks, size, fill, "mask_fill")


def _first_view(column: Column) -> Column:
    views = columns_of(column)
    return column if views is None else _first_view(next(iter(views.values())))


def _is_number(value: object) -> bool:
    return isinstance(value, Number | np.bool_)


def _is_vector(value: object) -> bool:
    """Return whether it is an array of at most one axis. A table of boxes varies in length."""
    return isinstance(value, Tensor | np.ndarray) and value.ndim < 2


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, PIL.Image.Image):
        return F.pil_to_tensor(value).squeeze(0)
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())  # torch takes no array with a negative stride
    return value.as_subclass(Tensor)
