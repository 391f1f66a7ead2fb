"""Anything that holds images, as a grid of pictures."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from vistx.analysis.dataset.editing import pipelines_for
from vistx.analysis.tracer import Tracer
from vistx.batching.collating.uncollate import extract_item
from vistx.capture.failures import describe_error
from vistx.data.items import Items, check_is_one_set
from vistx.data.outputs.fields import fields_of
from vistx.data.outputs.roles import Roles
from vistx.data.outputs.targets import with_typed_targets
from vistx.errors import VistxError, check_int
from vistx.records.layout import is_image
from vistx.records.stage import Stage
from vistx.records.trace import Trace
from vistx.rules.batch.collating import find_in_batch, first_batch
from vistx.views.items.lineages import Lineage, lineages_of
from vistx.views.items.roles import RoleList, role_list
from vistx.views.items.step_rows import MOST_ROWS, item_rows
from vistx.views.sheets.ready_made import ready_made_sheet
from vistx.views.sheets.sheet import Candidate, Group, Sheet, places_to_draw
from vistx.wording import counted

_HELD = (list, tuple, Mapping, torch.Tensor, np.ndarray)


def show(thing: Any, n: int = 8, seed: int = 0, *, roles: Mapping[Any, str] | None = None) -> Sheet:
    """Draw every image of some items, with their normalisation undone and their padding hatched.

    Args:
        thing: A Dataset or a folder, of which a sample is drawn; a DataLoader, for its first
            batch; a batch; one image or item; or a Trace, for each of its steps.
        n: The most items to draw.
        seed: Fixes which they are, and their random steps.
        roles: What some outputs are, such as {"flow": "other", 1: "boxes:cxcywh"}.

    Returns:
        A grid that draws itself in a notebook, and has `.save("x.png")` and `.save("x.html")`.
    """
    n = check_int("n", n)
    seed = check_int("seed", seed, minimum=0)
    if isinstance(thing, Trace):
        if roles:
            raise VistxError("a Trace has its roles already; give them to vistx.watch")
        return _steps_sheet(thing)
    if isinstance(thing, Mapping) and all(map(_is_source_of_items, thing.values())):
        check_is_one_set(thing)
    if not _is_source_of_items(thing):
        return ready_made_sheet(thing, n, Roles.of(roles))

    items = Items(thing, first=n, roles=roles)
    if not len(items):
        raise VistxError("show needs at least one image, got none")
    tracer = Tracer(items, pipelines_for(items, None)[""], seed)
    if items.batches(seed):
        return batch_sheet(tracer, n)

    indices = np.sort(np.random.default_rng(seed).permutation(len(items))[:n]).tolist()
    traces = [tracer.trace(index) for index in indices]
    groups = _groups(items, list(zip(indices, map(lineages_of, traces), strict=True)))
    of = "The first" if items.is_stream else f"{len(groups)} of"
    return Sheet.of(f"{of} {counted(len(items), 'item')}", groups, _roles(traces))


def _is_source_of_items(thing: object) -> bool:
    if isinstance(thing, Dataset | DataLoader | os.PathLike):
        return True
    if isinstance(thing, list | tuple):
        return all(isinstance(each, str | Path) for each in thing)
    return hasattr(thing, "__getitem__") and not isinstance(thing, _HELD) and not is_image(thing)


def _roles(traces: Sequence[Trace]) -> RoleList | None:
    return role_list(trace.record.outputs.values() for trace in traces)


def _groups(items: Items, shown: Sequence[tuple[int, Sequence[Lineage]]]) -> list[Group]:
    """Return a group for each item. It is titled by its index if no file stands for it."""
    names = Counter(items.name(index) for index, lineages in shown if not _is_mixed(lineages[0]))
    groups = []
    for index, lineages in shown:
        name = items.name(index)
        if _is_mixed(lineages[0]):
            title = f"item {index}"
        elif names[name] > 1:
            title = f"item {index}: {name}"
        else:
            title = name
        groups.append(_group(title, name, lineages))
    return groups


def _is_mixed(lineage: Lineage) -> bool:
    """Return whether it is a mosaic or a blend, in which any file may come first."""
    return len(lineage.files) > 1 and not lineage.cell(-1).is_stack


def _group(title: str, name: str, lineages: Sequence[Lineage]) -> Group:
    """Return the results of one item, each under its path and its files."""
    outputs = [lineage for lineage in lineages if not lineage.joins]
    if len(outputs) == 1:
        (only,) = outputs
        return Group(title, [(only.named_files if len(only.files) > 1 else name, only.cell(-1))])
    is_of_one_file = len({file for lineage in outputs for file in lineage.files}) == 1
    tiles = []
    candidates = [
        Candidate(each.stages[-1].sample, each.holds_measurements, tuple(each.files))
        for each in outputs
    ]
    for place in places_to_draw(candidates):
        lineage = outputs[place]
        tiles.append((lineage.path if is_of_one_file else lineage.name, lineage.cell(-1)))
    return Group.of_some(title, tiles, len(outputs))


def _steps_sheet(trace: Trace) -> Sheet:
    def names(stages: Sequence[Stage]) -> list[str]:
        return [stage.name for stage in stages]

    groups = []
    for row in item_rows(lineages_of(trace), None, "", names, MOST_ROWS):
        tiles = [(row.titles[number], cell) for number, cell in row.cells.items()]
        groups.append(Group(row.branch.name if row.branch else "", tiles))
        if row.folded:
            tiles = [(tile.lineage.name, tile.cell) for tile in row.folded.tiles]
            count = len(tiles) + row.folded.left_out
            groups.append(Group.of_some("The results of the others", tiles, count))
    if len(groups) == 1 and not any(cell.is_stack for _, cell in groups[0].tiles):
        return Sheet("Each step", list(groups[0].tiles), roles=_roles([trace]))
    return Sheet.of("Each step", groups, _roles([trace]))


def batch_sheet(tracer: Tracer, n: int) -> Sheet:
    """Draw a DataLoader's first batch, as its collate function makes it."""
    traces, collated = first_batch(tracer)
    failed = [x for x in (tracer.items.batches(tracer.seed) or [[]])[0] if x not in traces]
    shown = [(index, lineages_of(tracer.trace(index))) for index in failed[:n]]
    for place, (index, trace) in enumerate(list(traces.items())[: n - len(shown)]):
        shown.append((index, _as_collated(trace, place, len(traces), collated.batch)))
    groups = _groups(tracer.items, shown)

    title = f"{len(groups)} of the first batch's {counted(len(traces) + len(failed), 'item')}"
    problem = ""
    if collated.error:
        title += ", before they are collated"
        problem = f"{collated.steps[0]} fails: {describe_error(collated.error, tracer.limits)}"
    elif collated.steps:
        title += f", after {' and '.join(collated.steps)}"
    return Sheet.of(title, groups, _roles(list(traces.values())), problem)


def _as_collated(trace: Trace, place: int, count: int, batch: object) -> list[Lineage]:
    """Return the images of an item, each with one more stage if it is found in the batch."""
    values = {field.path: field.value for field in fields_of(extract_item(batch, place, count))}
    lineages = [lineage for lineage in lineages_of(trace) if not lineage.joins]
    for number, lineage in enumerate(lineages):
        result = lineage.stages[-1].sample
        value = values.get(lineage.path)
        held = None
        if result and number == 0:
            held = find_in_batch(result, place, batch)
        elif result and isinstance(value, torch.Tensor | np.ndarray):
            held = find_in_batch(result, 0, value[None])
        if held:
            stage = Stage("", held.image, with_typed_targets(held, like=result))
            lineages[number] = replace(lineage, stages=(*lineage.stages, stage))
    return lineages
