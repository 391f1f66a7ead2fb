"""Samples as columns, and back, whatever holds their fields."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vistx.errors import VistxError

Column = Sequence[Any]
"""One field of all samples."""


def columns_of(samples: Sequence[Any]) -> dict[Any, Column] | None:
    """None if the samples are bare images."""
    if (first := _fields(samples[0])) is None:
        return None
    rows = [_fields(sample) or {} for sample in samples]
    for index, row in enumerate(rows):
        if row.keys() != first.keys():
            raise VistxError(
                f"every sample must have the {len(first)} items that the first has, {list(first)}, "
                f"got {list(row) or type(samples[index]).__name__} as sample {index}"
            )
    return {key: [row[key] for row in rows] for key in first}


def like(sample: Any, fields: dict[Any, Any]) -> Any:
    if isinstance(sample, Mapping):
        return fields
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", tuple)(fields.values())
    batch = copy.copy(sample)  # its __post_init__ may check what holds only of one sample
    for name, value in fields.items():
        object.__setattr__(batch, name, value)
    return batch


def _fields(sample: Any) -> dict[Any, Any] | None:
    if isinstance(sample, Mapping):
        return dict(sample)
    if isinstance(sample, tuple | list):
        return sample._asdict() if hasattr(sample, "_asdict") else dict(enumerate(sample))
    if dataclasses.is_dataclass(sample):
        return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    return None
