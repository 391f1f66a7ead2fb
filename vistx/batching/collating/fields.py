"""Take samples apart into columns, and put a batch together in the samples' form.

A sample may be a tuple, a list, a named tuple, a dict or a dataclass. Each of its elements is a
*field*, whose key is a position or a name. A *column* is one field of all samples:

    samples   [(image_a, 3), (image_b, 7)]
    columns   {0: [image_a, image_b], 1: [3, 7]}
"""

import copy
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from vistx.errors import VistxError

Column = Sequence[Any]
"""The values that one field has in all samples. They are the user's objects, of any type."""


def split_into_columns(samples: Sequence[object]) -> dict[Hashable, Column] | None:
    """Return the column of each key, or None if the samples have no fields, as bare images do."""
    first = _fields_of_sample(samples[0])
    if first is None:
        return None
    rows = [_fields_of_sample(sample) or {} for sample in samples]
    for index, row in enumerate(rows):
        if row.keys() != first.keys():
            found = list(row) if row else type(samples[index]).__name__
            raise VistxError(
                f"every sample must have the {len(first)} items that the first has, {list(first)}, "
                f"got {found} as sample {index}"
            )

    columns: dict[Hashable, Column] = {}
    for key in first:
        columns[key] = [row[key] for row in rows]
    return columns


def assemble_like(sample: object, fields: dict[Hashable, object]) -> object:
    """Return `fields` in the same kind of container as `sample`.

    Any mapping gives a dict, and a list gives a tuple.
    """
    if isinstance(sample, Mapping):
        return fields
    if isinstance(sample, tuple | list):
        if hasattr(sample, "_make"):  # a named tuple
            return sample._make(fields.values())
        return tuple(fields.values())
    # A dataclass is copied, since its __post_init__ may have checks that a batch would fail.
    batch = copy.copy(sample)
    for name, value in fields.items():
        object.__setattr__(batch, str(name), value)  # this also works if it is frozen
    return batch


def _fields_of_sample(sample: object) -> dict[Hashable, object] | None:
    """Return a sample's fields by key, or None if the sample is not a container."""
    if isinstance(sample, Mapping):
        return dict(sample)
    if isinstance(sample, tuple | list):
        if hasattr(sample, "_asdict"):  # a named tuple
            return sample._asdict()
        return dict(enumerate(sample))
    if dataclasses.is_dataclass(sample):
        return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    return None
