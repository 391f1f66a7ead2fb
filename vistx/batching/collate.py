"""`pad_collate`, which turns samples of different sizes into one batch.

A *field* is one element of a sample's tuple, dict or dataclass, and a *column* is the list of that
field's values in all samples. A batch has the form of its samples, and each field is collated
according to its role:

    field           in two samples                in the batch
    an image        (3, 4, 6) and (3, 5, 2)       a PaddedBatch whose data is (2, 3, 5, 6)
    a label mask    (4, 6) and (5, 2)             a (2, 5, 6) tensor
    a class         3 and 7                       a (2,) tensor
    boxes           (1, 4) and (2, 4)             a list of the two

One field is the *main image*, and the others are classified by comparing them with it. A field may
also be a tuple of *views*, such as two crops of one image. A *picture* is an image of brightness
values, as opposed to a label mask of class ids.
"""

from collections.abc import Collection, Hashable, Sequence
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
from vistx.batching.collating.fields import Column, assemble_like, split_into_columns
from vistx.batching.collating.mask_fill import are_binary, choose_mask_fill, have_only_small_ids
from vistx.batching.collating.roles import (
    TYPED_IMAGES,
    FieldClassifier,
    channels_and_dtype,
    find_main_image_key,
    is_declared_mask,
    is_single_plane,
    may_be_label_mask,
    size_of,
)
from vistx.batching.collating.stacking import FillValue, pad_and_stack, pad_images, pad_sequences
from vistx.batching.padded import ListedBatch, PaddedBatch
from vistx.data.outputs.names import NOT_CLASS_IDS
from vistx.errors import VistxError, check_int
from vistx.records.schema import IGNORE


class _DefaultInt(int):
    """A default value that `is` can distinguish from the same number given by the caller."""


_DEFAULT_MASK_FILL = _DefaultInt(IGNORE)


def pad_collate(
    samples: Sequence[Any],
    *,
    fill: float | Sequence[float] = 0,
    multiple: int = 1,
    mask_fill: int = _DEFAULT_MASK_FILL,
    sequences: Collection[str | int] = (),
) -> Any:
    """Pad images to the largest of their batch. Use this as a DataLoader's `collate_fn`.

    Args:
        samples: PIL images or (..., H, W) tensors, or tuples, dicts, named tuples or dataclasses
            that hold them.
        fill: The value that images are padded with: a number, or one for each channel.
        multiple: The padded height and width are rounded up to a multiple of this.
        mask_fill: The value that label masks are padded with, such as the loss's `ignore_index`.
            Unless you give it, it is 255 where the batch shows class ids, and 0 for binary, soft
            and float masks. If you give it, a field that could be a grey image or a label mask
            counts as a label mask.
        sequences: The keys or positions of targets that vary in length, such as a text line's
            characters. Each becomes a pair of `.data` (N, S) and `.lengths` (N,).

    Returns:
        A batch in the form of a sample, with a PaddedBatch for each image. Labels are stacked,
        label masks are padded to (N, H, W), and other targets, such as boxes and strings, are
        listed. Under a Hugging Face Trainer whose model takes `labels`, the key "label" becomes
        "labels", as it does with the Trainer's own collator.
    """
    multiple = check_int("multiple", multiple)
    if len(samples) == 0:
        raise VistxError("pad_collate needs at least one sample, got none")
    columns = split_into_columns(samples)
    if columns is None:
        return pad_images(samples, fill, multiple)

    fields = _pad_sequence_fields(columns, sequences)
    other_columns = {key: column for key, column in columns.items() if key not in fields}
    collator = _FieldCollator(
        is_tuple=isinstance(samples[0], tuple | list),
        fill=fill,
        multiple=multiple,
        mask_fill=None if mask_fill is _DEFAULT_MASK_FILL else mask_fill,
    )
    fields.update(collator.collate(other_columns))

    fields_in_order = {key: fields[key] for key in columns}
    batch = assemble_like(samples[0], fields_in_order)
    if isinstance(batch, dict) and trainer_wants_labels():
        _prepare_labels_for_trainer(batch)
    return batch


def _pad_sequence_fields(
    columns: dict[Hashable, Column], sequences: Collection[str | int]
) -> dict[Hashable, object]:
    """Pad the fields that `sequences` names by key or by position, and return them by key."""
    if isinstance(sequences, str | int):
        sequences = [sequences]
    key_at_position: dict[object, Hashable] = dict(enumerate(columns))
    fields: dict[Hashable, object] = {}
    for name in sequences:
        key = name if name in columns else key_at_position.get(name)
        if key not in columns:
            raise VistxError(f"sequences must be among {list(columns)}, got {name!r}")
        fields[key] = pad_sequences(key, columns[key])
    return fields


def _prepare_labels_for_trainer(batch: dict[Hashable, object]) -> None:
    """Do what the Hugging Face Trainer leaves to its collator: put a tensor under "labels"."""
    for key in ("label", "label_ids"):
        if key in batch and "labels" not in batch:
            batch["labels"] = batch.pop(key)

    # Lists of numbers, such as multi-hot labels, are stacked too, unless they belong to boxes.
    labels = batch.get("labels")
    has_boxes = any(str(key).endswith("boxes") for key in batch)
    if type(labels) is not list or has_boxes:
        return
    if all(map(_is_list_of_numbers, labels)) and len(set(map(len, labels))) == 1:
        batch["labels"] = torch.tensor(labels)


class _FieldCollator:
    """A _FieldCollator collates the fields of one batch, each according to its role.

    Its methods take a field's `name`, which is its key as a string, and its `column` of values.

    Args:
        is_tuple: Whether the samples are tuples or lists, and not dicts or dataclasses.
        fill, multiple: As for `pad_collate`.
        mask_fill: The caller's `mask_fill`, or None if the caller gave none.
    """

    def __init__(
        self, *, is_tuple: bool, fill: FillValue, multiple: int, mask_fill: int | None
    ) -> None:
        self._is_tuple = is_tuple
        self._fill = fill
        self._multiple = multiple
        self._mask_fill = mask_fill
        self._image_batches: list[PaddedBatch] = []  # those made so far, the main image's first

    @property
    def _main_batch(self) -> PaddedBatch:
        return self._image_batches[0]

    def collate(self, columns: dict[Hashable, Column]) -> dict[Hashable, object]:
        """Return the collated value of each column, by key."""
        main_key = find_main_image_key(columns, is_tuple=self._is_tuple)
        fields = {main_key: self._collate_images(str(main_key), columns[main_key])}
        other_columns = {key: column for key, column in columns.items() if key != main_key}
        main_images = _first_view(columns[main_key])
        classifier = FieldClassifier(other_columns, main_images, is_tuple=self._is_tuple)

        for key, column in other_columns.items():
            name = str(key)
            if classifier.is_per_object(name, column):
                fields[key] = list(column)
            elif classifier.is_stored_like_grey_image(name, column):
                # It is a plane of whole numbers, with the type and dtype of the main image.
                if self._mask_fill is not None:
                    continue  # the caller has said that it is a label mask, so it is collated below
                self._check_is_picture(name, column)
                fields[key] = self._collate_images(name, column)
            elif classifier.is_image(name, column):
                fields[key] = self._collate_images(name, column)

        # Label masks come last, since they may belong to any of the images.
        for key, column in other_columns.items():
            if key not in fields:
                fields[key] = self._collate_targets(str(key), column)
        return fields

    def _check_is_picture(self, name: str, column: Column) -> None:
        """Raise if a grey field has the values of a label mask, and the main image does not."""
        planes = [_to_plain_tensor(value) for value in column]
        if have_only_small_ids(planes) and not have_only_small_ids(self._main_batch.unpad()):
            raise VistxError(
                f"field {name} is stored like its grey image, so it may be a dark picture or a "
                "label mask; make it a tv_tensors.Image or a tv_tensors.Mask, or give "
                "pad_collate a mask_fill to have it padded as a label mask"
            )

    def _collate_images(self, name: str, column: Column) -> object:
        """Return a PaddedBatch, or a tuple of them if each sample holds several views."""
        views = split_into_columns(column)
        if views is not None:
            batches = {key: self._collate_images(name, view) for key, view in views.items()}
            return assemble_like(column[0], batches)

        is_main = not self._image_batches
        fill = self._fill if is_main else self._fill_for_further_image(name, column)
        batch = pad_images(column, fill, self._multiple)
        self._image_batches.append(batch)
        if is_main or not self._is_tuple:
            return batch

        # In (image, depth), `depth` may as well be meant as a target, and a tuple's targets are
        # lists. A ListedBatch is both: it has `.data`, and `depths[0]` is an unpadded tensor.
        listed_images = column if torch.is_tensor(column[0]) else None
        return ListedBatch(batch.data, batch.sizes, listed_images)

    def _fill_for_further_image(self, name: str, column: Column) -> FillValue:
        """Return the main image's fill for a picture of the same kind, and usually 0 for others."""
        first = column[0]
        if _holds_no_classes(name):
            return 0
        # ToTensor makes a label mask a float map, which is batched as an image. Its key or its
        # binary values give it away, and then it is padded as a mask and not with `fill`.
        if is_single_plane(first) and not isinstance(first, TYPED_IMAGES):
            if is_declared_mask(name, first):
                return self._mask_fill or 0
            if np.any(self._fill) and are_binary([_to_plain_tensor(value) for value in column]):
                return 0
        if channels_and_dtype(first) == channels_and_dtype(self._main_batch.data[0]):
            return self._fill
        return 0

    def _collate_targets(self, name: str, column: Column) -> object:
        """Stack numbers, label masks and vectors of one length, and list anything else."""
        if all(map(_is_number, column)):
            return default_collate(list(column))
        images = self._find_images_of_masks(column)
        if images is not None:
            return self._collate_label_masks(name, column, images)
        if all(map(_is_vector, column)) and len({value.shape for value in column}) == 1:
            return torch.stack([torch.as_tensor(value) for value in column])
        return list(column)

    def _find_images_of_masks(self, column: Column) -> PaddedBatch | None:
        """Return the images that a column of label masks belongs to, or None for other data."""
        if not all(map(may_be_label_mask, column)):
            return None
        sizes = [size_of(value) for value in column]
        for batch in self._image_batches:
            if batch.sizes == sizes:
                return batch

        # A plain array of another size may be any table, but these types are surely label masks.
        if isinstance(column[0], tv_tensors.Mask | PIL.Image.Image):
            for size, image_size in zip(sizes, self._main_batch.sizes, strict=True):
                if size != image_size:
                    raise VistxError(
                        f"a label mask must have the size of its image, {image_size}, got {size}"
                    )
        return None

    def _collate_label_masks(self, name: str, column: Column, images: PaddedBatch) -> object:
        """Pad label masks to the size of their images. List them if their leading axes differ."""
        masks = [_to_plain_tensor(value) for value in column]
        if len({mask.shape[:-2] for mask in masks}) > 1:
            return list(column)
        padded_size = images.data.shape[-2:]
        fill = self._fill_for_label_masks(name, column, masks, padded_size)
        return pad_and_stack(masks, padded_size, fill, fill_name="mask_fill")

    def _fill_for_label_masks(
        self, name: str, column: Column, masks: list[Tensor], padded_size: torch.Size
    ) -> int:
        """Return the value to pad label masks with. `masks` are the column's values as tensors."""
        if _holds_no_classes(name):  # then an ignore index means nothing, even a given one
            return 0
        if self._mask_fill is not None:
            if masks[0].dtype == torch.bool and self._mask_fill not in (0, 1):
                return 0  # a bool mask cannot store an ignore index
            return self._mask_fill
        if all(mask.shape[-2:] == padded_size for mask in masks):
            return 0  # nothing is padded, so the value does not matter
        if isinstance(column[0], PIL.Image.Image) and masks[0].ndim == 3:
            return 0  # its classes are colours, and white may be one of them
        return choose_mask_fill(masks, name, may_be_picture=not is_declared_mask(name, column[0]))


def _holds_no_classes(name: str) -> bool:
    """Return whether a key names a map of something else, as "depth" and "pixel_mask" do."""
    return NOT_CLASS_IDS.search(name) is not None


def _first_view(column: Column) -> Column:
    """Return a column of images as it is, or the first view of each sample if it has several."""
    views = split_into_columns(column)
    if views is None:
        return column
    return _first_view(next(iter(views.values())))


def _is_number(value: object) -> bool:
    return isinstance(value, Number | np.bool_)


def _is_list_of_numbers(value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_number, value))


def _is_vector(value: object) -> bool:
    """Return whether a value is an array of at most one axis.

    Arrays of more axes are not stacked, since a table, such as of boxes, varies in length.
    """
    return isinstance(value, Tensor | np.ndarray) and value.ndim < 2


def _to_plain_tensor(value: PIL.Image.Image | np.ndarray | Tensor) -> Tensor:
    """Convert a mask to a tensor of no subclass. A PIL image of one band gives (H, W)."""
    if isinstance(value, PIL.Image.Image):
        return F.pil_to_tensor(value).squeeze(0)
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())  # torch refuses negative strides
    return value.as_subclass(Tensor)
