"""Draw a batch or an item of which nothing says how it was made."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from vistx.analysis.roles import Roles, outputs_of, targets_of, with_roles
from vistx.analysis.roles.item_picture import picture_sample
from vistx.batching.collating.uncollate import extract_item
from vistx.batching.padded import PaddedBatch
from vistx.data.outputs.fields import fields_of
from vistx.data.outputs.sample import pictures_in, sample_from_item, without_batch
from vistx.data.outputs.targets import with_typed_targets
from vistx.data.statistics import assumed_normalization
from vistx.errors import VistxError
from vistx.records.item import Output, Role
from vistx.records.layout import is_image
from vistx.records.sample import Sample
from vistx.records.schema import Schema
from vistx.records.stage import Stage
from vistx.rules.batch.collating import images_of, parts_of
from vistx.views.cells import cell
from vistx.views.items.roles import role_list
from vistx.views.sheets.sheet import Candidate, Group, Sheet, places_to_draw
from vistx.wording import counted


class _Image(NamedTuple):
    output: Output
    sample: Sample


def ready_made_sheet(thing: object, n: int, roles: Roles) -> Sheet:
    """Return a sheet of the first `n` items. Only a PaddedBatch's padding is known."""
    items = _items_in(thing, roles)
    roles.check(map(fields_of, items[:n]))
    outputs = [outputs_of(item, roles) for item in items[:n]]
    images = [own for own in map(_images, outputs) if own]
    if not images:
        raise VistxError(f"show found no image in this, got {type(thing).__name__}")
    padded = next((part for part in parts_of(thing) if isinstance(part, PaddedBatch)), None)
    if padded is not None:
        for own, mask in zip(images, padded.mask.cpu(), strict=False):
            own[0] = own[0]._replace(sample=own[0].sample.with_masks([mask]))

    noun = "item" if any(len(own) > 1 for own in images) else "image"
    title = f"{len(images)} of {counted(len(items), noun)}"
    drawn = [_those_to_draw(own) for own in images]
    statistics = _undo_normalization(drawn)
    if statistics:
        title += f", un-normalised as if by the {' and '.join(statistics)} statistics"
    groups = [_group(f"#{place}", own, len(images[place])) for place, own in enumerate(drawn)]
    return Sheet.of(title, groups, role_list(outputs))


def _items_in(thing: Any, roles: Roles) -> Sequence[object]:
    """Return the items of a batch or of a list, or else the thing itself as the only one."""
    images = images_of(thing)
    if isinstance(images, torch.Tensor | np.ndarray) and images.ndim > 3:
        return [extract_item(thing, place, len(images)) for place in range(len(images))]
    is_one_item = all(map(is_image, parts_of(thing))) and (isinstance(thing, tuple) or roles)
    if _lists_items(thing) and not is_one_item:
        return list(thing)
    for first in parts_of(thing)[:1]:
        # A detection loader gives a list of images and one of targets. Views come with one label.
        if _lists_items(first) and all(isinstance(x, list | tuple) for x in parts_of(thing)[1:2]):
            return [extract_item(thing, place, len(first)) for place in range(len(first))]  # type: ignore[arg-type]
    return [thing]


def _lists_items(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return len(set(map(type, value))) == 1 and all(map(pictures_in, value))


def _images(outputs: Sequence[Output]) -> list[_Image]:
    images = []
    for output in outputs:
        if output.role is not Role.IMAGE:
            continue
        if is_image(output.value):
            sample: Sample | None = picture_sample(without_batch(output.value))
        else:  # SlowFast's two pathways
            sample = sample_from_item(output.value, is_bare=True)
        if sample:
            schema = with_roles(Schema(), outputs, output.path)
            targets = targets_of(outputs, output.path)
            images.append(_Image(output, replace(sample, targets=targets, schema=schema)))
    return images


def _those_to_draw(images: Sequence[_Image]) -> list[_Image]:
    candidates = [Candidate(sample, output.holds_measurements) for output, sample in images]
    return [images[place] for place in places_to_draw(candidates)]


def _undo_normalization(items: list[list[_Image]]) -> list[str]:
    """Give the images at each path the usual statistics that fit them, and return their names."""
    names = []
    for path in dict.fromkeys(image.output.path for own in items for image in own):
        places = [
            (own, place)
            for own in items
            for place, image in enumerate(own)
            if image.output.path == path and not image.output.holds_measurements
        ]
        assumed = places and assumed_normalization([own[place].sample for own, place in places])
        if not assumed:
            continue
        name, normalization = assumed
        names.append(name)
        for own, place in places:
            sample = replace(own[place].sample, normalizations=(normalization,))
            own[place] = own[place]._replace(sample=sample)
    return list(dict.fromkeys(names))


def _group(name: str, images: Sequence[_Image], count: int) -> Group:
    tiles = []
    for output, sample in images:
        drawn = cell(Stage("", sample.image, with_typed_targets(sample)), output.holds_measurements)
        tiles.append((output.path if len(images) > 1 else name, drawn))
    return Group.of_some(name, tiles, count)
