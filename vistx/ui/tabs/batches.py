"""The whole folder in batches: strategies compared, drawn to scale, and what costs the most."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import gradio as gr

from vistx.batching.strategies import STRATEGIES
from vistx.ui.scene import Scene
from vistx.ui.settings import DEFAULTS
from vistx.ui.widgets import Controls, render
from vistx.views import charts
from vistx.views.batches import Comparison, DrawnBatch, Slot, batch_columns, comparison_table
from vistx.views.cells import cell
from vistx.views.html import macro

_IMAGES_IN_A_COLUMN = 32
_IMAGES_IN_A_BATCH = 64
_LISTED = 5


def controls(strategies: list[str]) -> Controls:
    with gr.Row(elem_classes="fields"):
        drawn = gr.CheckboxGroup(
            strategies,
            value=[strategies[0], *DEFAULTS["drawn"][1:]],
            label="Draw side by side",
            scale=3,
        )
        find = gr.Textbox(
            label="Find a file's batch", placeholder="part of its name", max_lines=1, elem_id="find"
        )
    return {"drawn": drawn, "find": find}


def obstacle(scene: Scene, strategies: Sequence[str] = ()) -> str:
    """Why no batches can be drawn yet, as HTML; empty if they can."""
    if not scene.layouts:
        return render("hint.html", text="No batches: no image so far gets through the pipeline.")
    if not scene.is_planned(strategies):
        return render("hint.html", text="The batches follow when the whole folder is measured.")
    if not scene.planned:
        return render("hint.html", text="No batches: the pipeline fails on every image.")
    return ""


def draw(scene: Scene) -> str:
    if html := obstacle(scene, list(scene.strategies)):
        return html
    settings = scene.settings
    per_page, pages = _paging(scene)
    page = min(settings.batch_page, pages - 1)

    found = _find(scene)
    columns = {}
    for name in _drawn(scene):
        plan = scene.analysis(name).plan
        holding = [n for index in found[:1] if (n := scene.batch_of(index, name)) is not None]
        numbers = holding or range(len(plan))[page * per_page :][:per_page]
        columns[_title(scene, name)] = drawn_batches(scene, name, numbers, marked=found[:1])

    return render(
        "batches_tab.html",
        table=table(scene),
        columns=batch_columns(columns),
        settings=settings,
        page=page,
        pages=pages,
        found=[(scene.images.names[index], scene.batch_of(index)) for index in found[:_LISTED]],
        matches=len(found),
        worst=_worst_batches(scene),
        outliers=_outliers(scene),
    )


def table(scene: Scene) -> str:
    rows = [_compare(scene, name) for name in scene.strategies]
    return comparison_table(rows, scene.settings.batching.strategy, _about(scene))


def first_columns(scene: Scene) -> dict[tuple[str, str], list[DrawnBatch]]:
    """The first page of each drawn strategy, with every picture in place."""
    columns = {}
    for name in _drawn(scene):
        numbers = range(len(scene.analysis(name).plan))[: _paging(scene)[0]]
        columns[_title(scene, name)] = drawn_batches(scene, name, numbers, (), is_patient=True)
    return columns


def _drawn(scene: Scene) -> list[str]:
    chosen = [name for name in scene.settings.drawn if name in scene.strategies]
    return chosen or [scene.settings.batching.strategy]


def _paging(scene: Scene) -> tuple[int, int]:
    """How many batches a page has, and how many pages there are."""
    most = max(1, *(len(scene.analysis(name).plan) for name in _drawn(scene)))
    per_page = max(1, _IMAGES_IN_A_COLUMN * most // len(scene.planned))
    return per_page, math.ceil(most / per_page)


def _title(scene: Scene, strategy: str) -> tuple[str, str]:
    return f"{strategy}: {scene.analysis(strategy).plan.waste:.1%} padding", _about(scene)[strategy]


def _about(scene: Scene) -> dict[str, str]:
    shuffled = {"sequential": "arrival order, which shuffling makes random"}
    return scene.strategies | (shuffled if scene.settings.batching.shuffle else {})


def _worst_batches(scene: Scene) -> list[tuple[DrawnBatch, str, float]]:
    """Each with the name of an image by which to find it, and its share of all padding."""
    analysis = scene.analysis()
    return [
        (
            _batch(scene, None, number, []),
            scene.images.names[scene.planned[analysis.plan.batches[number][0]]],
            analysis.padding[number] / analysis.padding.sum(),
        )
        for number in analysis.worst_batches(_LISTED)
    ]


def _outliers(scene: Scene) -> list[tuple[str, tuple[int, int], float]]:
    sizes = scene.survey.planned_sizes
    return [
        (scene.images.names[scene.planned[place]], sizes[place], share)
        for place, share in scene.analysis().outliers(_LISTED)
    ]


def _find(scene: Scene) -> list[int]:
    """The images whose name holds the text, an exact match first."""
    if not (text := scene.settings.find.casefold()):
        return []
    names = [name.casefold() for name in scene.images.names]
    return sorted(
        (i for i, name in enumerate(names) if text in name), key=lambda i: names[i] != text
    )


def _compare(scene: Scene, strategy: str) -> Comparison:
    analysis, layout = scene.analysis(strategy), scene.layouts[0]
    labels = [scene.images.labels[index] for index in scene.planned]
    return Comparison(
        strategy,
        analysis.plan.waste,
        len(analysis.plan),
        int(analysis.pixels.max()) * math.prod(layout.leading) * layout.itemsize,
        len(analysis.plan.oversized),
        analysis.label_mix(labels) if len(set(labels)) > 1 else None,
    )


def drawn_batches(
    scene: Scene,
    strategy: str | None,
    numbers: Sequence[int],
    marked: Container[int],
    *,
    is_patient: bool = False,
) -> list[DrawnBatch]:
    batches = scene.analysis(strategy).plan.batches
    shown = {}
    for number in numbers:
        indices = [scene.planned[place] for place in batches[number]]
        if len(indices) > _IMAGES_IN_A_BATCH:
            indices = sorted(indices, key=lambda index: index not in marked)[:_IMAGES_IN_A_BATCH]
        shown[number] = indices
    every = [index for indices in shown.values() for index in indices]
    is_quick = is_patient or (len(every) <= _IMAGES_IN_A_BATCH and scene.is_quick(every))

    def slot(index: int) -> Slot:
        is_at_hand = is_quick or index in scene.page or scene.tracer.has(index)
        return _slot(scene, index, is_at_hand)._replace(is_marked=index in marked)

    slots = dict(zip(every, scene.workbench.map(slot, every), strict=True))
    return [_batch(scene, strategy, n, [slots[i] for i in indices]) for n, indices in shown.items()]


def _batch(scene: Scene, strategy: str | None, number: int, slots: list[Slot]) -> DrawnBatch:
    analysis = scene.analysis(strategy)
    count, size = len(analysis.plan.batches[number]), analysis.plan.shapes[number]
    cells = (slot.cell for slot in slots if slot.cell and slot.cell.axes.endswith("HW"))
    leading = next((each.shapes[-1][:-2] for each in cells), scene.layouts[0].leading)
    shape = (count, *leading, *size)
    return DrawnBatch(number + 1, shape, float(analysis.wastes[number]), slots)


def _slot(scene: Scene, index: int, with_picture: bool) -> Slot:
    result = cell(scene.trace(index).stages[-1]) if with_picture else None
    sizes = scene.survey.sizes
    size = sizes[index] if index < len(sizes) else None
    return Slot(index, scene.images.names[index], size or (1, 1), result)


def slot(scene: Scene, request: dict[str, Any]) -> str:
    return macro("slot_content", _slot(scene, request["image"], True))


def scatter(scene: Scene, request: dict[str, Any]) -> str:
    figure = charts.size_scatter(scene.survey.planned_sizes, scene.analysis().plan)
    return render("chart.html", uri=charts.png_uri(figure), alt="Height against width")


def curves(scene: Scene, request: dict[str, Any]) -> str:
    batching = replace(scene.settings.batching, max_pixels=None)
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64, 128) if size < 2 * len(scene.planned)]
    wastes = {
        name: [scene.survey.waste(replace(batching, strategy=name, batch_size=n)) for n in sizes]
        for name in STRATEGIES
    }
    uri = charts.png_uri(charts.waste_curves(sizes, wastes))
    return render("chart.html", uri=uri, alt="Padding against batch size")
