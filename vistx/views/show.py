"""Anything that holds images, as a grid of pictures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from vistx.batching.padded import PaddedBatch
from vistx.checks.collating import first_batch, images_of, in_batch, parts_of, targets_in
from vistx.data.items import Items
from vistx.data.layout import guess_axes, is_image
from vistx.data.sample import Sample, interpret, pictures_in
from vistx.data.statistics import assumed_normalization
from vistx.data.targets import recognized
from vistx.errors import VistxError, check_int, counted
from vistx.tracing.advance import describe_error
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace
from vistx.tracing.tracer import Tracer
from vistx.tracing.watching.slot import pipelines_for
from vistx.views.cells import Cell, cell, legend
from vistx.views.changes import with_changes
from vistx.views.grids import Extent
from vistx.views.html import render, styles

_HELD = (list, tuple, Mapping, torch.Tensor, np.ndarray)


class Sheet(NamedTuple):
    """Pictures under a title. In a notebook it draws itself."""

    title: str
    tiles: list[tuple[str, Cell]]
    problem: str = ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a .png, or as an .html file that stands alone."""
        suffix = Path(path).suffix.lower()
        if suffix == ".png":
            from vistx.views import charts, figures  # only these need matplotlib

            figure = figures.sheet_figure(
                ". ".join(filter(None, [self.title, self.problem])), self.tiles
            )
            Path(path).write_bytes(charts.png(figure, dpi=200))
        elif suffix in (".html", ".htm"):
            head = '<!doctype html>\n<meta charset="utf-8">\n<title>vistx</title>\n'
            Path(path).write_text(head + self._repr_html_(), encoding="utf-8")
        else:
            raise VistxError(f"the file must end in .png or .html, got {os.fspath(path)}")

    def _repr_html_(self) -> str:
        return render("notebook.html", styles=styles(), body=sheet_html(self))

    def __repr__(self) -> str:
        return f'<{self.title}; .save("x.png") writes the pictures>'


def show(thing: Any, n: int = 8, seed: int = 0) -> Sheet:
    """Draw some images, with their normalisation undone and their padding hatched.

    Args:
        thing: A Dataset or a folder, of which a sample is drawn; a DataLoader, for its first
            batch; a batch; or one image or item.
        n: The most images to draw.
        seed: Fixes which they are, and their random steps.

    Returns:
        A grid that draws itself in a notebook, and has `.save("x.png")` and `.save("x.html")`.
    """
    n, seed = check_int("n", n), check_int("seed", seed, minimum=0)
    if isinstance(thing, Trace):
        drawn = with_changes(dict(enumerate(map(cell, thing.stages))), thing.stages)
        return Sheet("Each step", [(x.name, drawn[n]) for n, x in enumerate(thing.stages)])
    is_paths = isinstance(thing, list | tuple) and all(isinstance(x, str | Path) for x in thing)
    is_indexed = (
        hasattr(thing, "__getitem__") and not isinstance(thing, _HELD) and not is_image(thing)
    )
    if not (isinstance(thing, Dataset | DataLoader | os.PathLike) or is_paths or is_indexed):
        return _ready_made(thing, n)
    if not len(items := Items(thing, first=n)):
        raise VistxError("show needs at least one image, got none")
    tracer = Tracer(items, pipelines_for(items, None)[""], seed)
    if items.batches(seed):
        return batch_sheet(tracer, n)
    indices = np.sort(np.random.default_rng(seed).permutation(len(items))[:n]).tolist()
    cells = [cell(tracer.trace(index).stages[-1]) for index in indices]
    tiles = [(items.name(index), each) for index, each in zip(indices, cells, strict=True)]
    of = "The first" if items.is_stream else f"{len(tiles)} of"
    return Sheet(f"{of} {counted(len(items), 'item')}", tiles)


def batch_sheet(tracer: Tracer, n: int) -> Sheet:
    """A DataLoader's first batch, as its collate function makes it."""
    traces, collated = first_batch(tracer)
    tiles = []
    for place, (index, trace) in enumerate(list(traces.items())[:n]):
        last = trace.stages[-1]
        held = last.sample and in_batch(last.sample, place, collated.batch)
        tiles.append(
            (
                tracer.items.name(index),
                cell(Stage("", held.image, recognized(held, like=last.sample)) if held else last),
            )
        )
    failed = [x for x in (tracer.items.batches(tracer.seed) or [[]])[0] if x not in traces]
    tiles = [(tracer.items.name(x), cell(tracer.trace(x).stages[-1])) for x in failed[:n]] + tiles
    title = f"{len(tiles[:n])} of the first batch's {counted(len(traces) + len(failed), 'item')}"
    if collated.error:
        problem = f"{collated.steps[0]} fails: {describe_error(collated.error, tracer.limits)}"
        return Sheet(f"{title}, before they are collated", tiles[:n], problem)
    return Sheet(", after ".join([title, *filter(None, [" and ".join(collated.steps)])]), tiles[:n])


def _ready_made(thing: object, n: int) -> Sheet:
    """Nothing says how these were made, so only a PaddedBatch's padding is known."""
    samples = _samples(thing)
    if not samples:
        raise VistxError(f"show found no image in this, got {type(thing).__name__}")
    title = f"{min(n, len(samples))} of {counted(len(samples), 'image')}"
    if assumed := assumed_normalization(samples[:n]):
        title += f", un-normalised as if by the {assumed[0]} statistics"
        samples = [replace(each, normalizations=(assumed[1],)) for each in samples[:n]]
    cells = (cell(Stage("", each.image, recognized(each))) for each in samples[:n])
    return Sheet(title, [(f"#{place}", each) for place, each in enumerate(cells)])


def _samples(thing: Any) -> Sequence[Sample]:
    parts = parts_of(thing)
    for batch in (part for part in parts if isinstance(part, PaddedBatch)):
        pairs = zip(batch.data, batch.mask.cpu(), strict=True)
        return _labelled([Sample(x, guess_axes(x)).with_masks([mask]) for x, mask in pairs], thing)
    if isinstance(images := images_of(thing), torch.Tensor | np.ndarray) and images.ndim > 3:
        return _labelled([Sample(image, guess_axes(image)) for image in images], thing)
    for listed in (thing, *parts[:1]):  # as a detection loader's images come
        members = listed if isinstance(listed, list | tuple) else ()
        if len(set(map(type, members))) == 1 and all(map(pictures_in, members)):
            found = [sample for each in members if (sample := interpret(each))]
            return found if listed is thing else _labelled(found, thing)
    return [sample] if (sample := interpret(thing)) else []


def _labelled(samples: list[Sample], batch: object) -> list[Sample]:
    return [replace(x, targets=targets_in(batch, n, len(samples))) for n, x in enumerate(samples)]


def sheet_html(sheet: Sheet) -> str:
    pictures = (each.pathways[0][0] for _, each in sheet.tiles if each.pathways)
    extent = Extent.of(picture.extent for picture in pictures)
    return render(
        "sheet.html", sheet=sheet, extent=extent, legend=legend(x for _, x in sheet.tiles)
    )
