"""Images down, steps across."""

from dataclasses import replace
from typing import Any

from vistx.data.randomness import RandomState, image_seed
from vistx.tracing.trace import trace_from
from vistx.ui.scene import Scene
from vistx.ui.widgets import render
from vistx.views.cells import Cell, cell, describe_draws, draft_cell
from vistx.views.grids import Extent, steps_grid
from vistx.views.html import macro

_SEEDS = 12


def draw(scene: Scene) -> str:
    return steps_grid(scene.rows(), scene.titles, clips=scene.settings.pipeline.input == "clip")


def seeds(scene: Scene, request: dict[str, Any]) -> str:
    """One image's result under the seed in use and those after it, with all that was drawn."""
    first, name = scene.trace(request["image"]).input, scene.images.names[request["image"]]
    steps = [step.build() for step in scene.settings.pipeline.enabled_steps]

    def result(seed: int) -> Cell:
        start = replace(first, random_state=RandomState.seeded(image_seed(seed, name)))
        stages = trace_from(start, steps).stages
        draws = (f"{x.name}: {said}" for x in stages if (said := describe_draws(x)))
        return replace(cell(stages[-1]), draws="; ".join(draws))

    numbers = range(scene.settings.seed, scene.settings.seed + _SEEDS)
    results = dict(zip(numbers, scene.workbench.map(result, numbers), strict=True))
    pictures = (each.pathways[0][0] for each in results.values() if each.pathways)
    extent = Extent.of((picture.height, picture.width) for picture in pictures)
    return render("seeds.html", name=name, image=request["image"], results=results, extent=extent)


def preview(shown: Scene, edited: Scene, images: list[int]) -> list[dict[str, Any]] | None:
    """The cells of these images that an edit changes, or None if it changes the grid itself."""
    before, after = shown.settings.pipeline, edited.settings.pipeline
    if shown.titles != edited.titles or before.input != after.input:
        return None
    pairs = enumerate(zip(before.enabled_steps, after.enabled_steps, strict=True), 1)
    first = next((stage for stage, (old, new) in pairs if old != new), len(edited.titles))

    def row(image: int) -> list[dict[str, Any]]:
        cells = map(draft_cell, edited.trace(image).stages[first:])
        return [
            {"image": image, "stage": number, "html": macro("step", each, image, number)}
            for number, each in enumerate(cells, first)
        ]

    visible = [image for image in edited.page if image in images]
    rows = edited.workbench.map(row, visible)
    # A step that fails ends its row, and the cells after it would be left standing.
    is_whole = all(len(cells) == len(edited.titles) - first for cells in rows)
    return [each for cells in rows for each in cells] if is_whole else None
