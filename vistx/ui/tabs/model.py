"""The model's shapes at once; then, one by one, each image's output alone, padded and exact."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import gradio as gr

from vistx.errors import VistxError
from vistx.models.leaks import summarize
from vistx.models.runner import pick_device
from vistx.models.shapes import Shape
from vistx.models.trial import padded_size
from vistx.ui.scene import Scene, image_of
from vistx.ui.shelf import Shelf
from vistx.ui.widgets import Controls, render
from vistx.views.cells import Cell
from vistx.views.grids import Forecast, Row, leak_grid, model_table
from vistx.views.html import macro
from vistx.views.outputs import draw_change, draw_output


def controls(shelf: Shelf) -> Controls:
    with gr.Row(elem_classes="fields", elem_id="model-choice"):
        model = gr.Dropdown(shelf.names, value=shelf.first, label="Model", min_width=220, scale=0)
        pretrained = gr.Checkbox(
            label="Pretrained",
            info="For torchvision's models; a download",
            visible=shelf.may_download,
        )
    return {"model": model, "pretrained": pretrained}


def draw(scene: Scene) -> str:
    rows, probe = with_forecasts(scene, scene.rows([-1])), scene.untrained.probe
    padded = refusal = None
    if sizes := [x.sample.size for x in scene.model_inputs.values() if x.sample]:
        padded = padded_shapes(scene)
        try:
            scene.untrained.check_memory(probe.shapes(_padded_size(scene)))
        except VistxError as error:
            multiple = scene.settings.batching.multiple
            cause = f" with Multiple of set to {multiple}" if multiple > 1 else ""
            refusal = f"These images cannot be padded to one batch{cause}: {error}"
    elif fitting := [row.forecast.shapes for row in rows if row.forecast and row.forecast.shapes]:
        try:
            scene.untrained.check_memory(fitting[0])
        except VistxError as error:
            refusal = str(error)
    is_running = bool(sizes) and not refusal
    return render(
        "model_tab.html",
        probe=probe,
        parameters=scene.untrained.parameters,
        is_fcn=scene.settings.model == "FCN",
        weights=scene.weights,
        device=pick_device(scene.settings.device),
        count=len(sizes),
        is_padded=padded is not None and set(sizes) != {padded[0][1:]},
        padded=padded,
        refusal=refusal,
        grid=leak_grid(rows) if is_running else "",
        table=model_table(rows, padded),
    )


def _padded_size(scene: Scene) -> tuple[int, int]:
    sizes = [x.sample.size for x in scene.model_inputs.values() if x.sample]
    return padded_size(sizes, scene.settings.batching.multiple)


def padded_shapes(scene: Scene) -> tuple[Shape, Shape] | None:
    """The input and the output that each image of the page has in their one batch."""
    probe = scene.untrained.probe
    with suppress(VistxError):
        if scene.model_inputs:
            return (probe.channels, *_padded_size(scene)), probe.shapes(_padded_size(scene)).output
    return None


def with_forecasts(scene: Scene, rows: list[Row]) -> list[Row]:
    """The rows with their shapes, and their failures put down to the step that failed."""
    return [_with_forecast(scene, row) for row in rows]


def _with_forecast(scene: Scene, row: Row) -> Row:
    number, result = row.result
    if result.error:
        error = f"Step {scene.titles[number]}: {result.error}" if number else result.error
        return replace(row, cells=row.cells | {number: Cell(error)}, forecast=Forecast(error=error))
    assert row.index is not None
    stage = scene.traces[row.index].stages[-1]
    try:
        shapes = scene.untrained.shapes(image_of(scene.traces[row.index]))
    except VistxError as problem:
        return replace(row, forecast=Forecast(error=str(problem)))
    output = scene.workbench.outputs.get(stage, {}).get(scene.model_key)
    return replace(row, forecast=Forecast(shapes, None, output))


def output(scene: Scene, request: dict[str, Any]) -> str:
    """Run the model on one image. The page asks for one after another, and stops at an edit."""
    stage = scene.trace(request["image"]).stages[-1]
    values = scene.runner.run(image_of(scene.trace(request["image"])), scene.settings.device)
    drawn = draw_output(values, scene.classes, like=values)
    scene.workbench.outputs.setdefault(stage, {})[scene.model_key] = drawn
    return macro("output", drawn)


def ways(scene: Scene, request: dict[str, Any]) -> str:
    scene.untrained.check_memory(scene.untrained.shapes(image_of(scene.trace(request["image"]))))
    if request["image"] not in scene.model_inputs:
        raise VistxError("this image is not on the page")
    place = list(scene.model_inputs).index(request["image"])
    alone, padded, _ = scene.trial.leak(place)
    exact = scene.trial.exact_outputs[place]
    return macro(
        "ways",
        [draw_output(values, scene.classes, like=alone) for values in (alone, padded, exact)],
        [draw_change(alone, values) for values in (padded, exact)],
        alone.shape,
    )


def verdict(scene: Scene, request: dict[str, Any]) -> str:
    trial = scene.trial
    leaks = [trial.leak(place) for place in range(len(scene.model_inputs))]
    pairs = zip(leaks, trial.exact_outputs, strict=True)
    return render(
        "verdict.html",
        report=summarize(leaks),
        padded=[draw_change(leak.alone, leak.padded) for leak in leaks],
        exact=[draw_change(leak.alone, values) for leak, values in pairs],
        fallbacks=trial.fallbacks,
    )


def times(scene: Scene, request: dict[str, Any]) -> str:
    return render("times.html", seconds=scene.trial.seconds)


def backward(scene: Scene, request: dict[str, Any]) -> str:
    return render("gradients.html", errors=scene.trial.gradient_errors)
