"""One cell at full size, with the true value under the pointer."""

from typing import Any

from vistx.data.randomness import image_seed
from vistx.errors import VistxError
from vistx.ui.scene import Scene
from vistx.ui.widgets import render, widget
from vistx.ui.workbench import Workbench
from vistx.views.cells import cell, full_picture, number
from vistx.views.display import Strip, strips


def build(workbench: Workbench) -> None:
    def inspect(request: Any) -> dict[str, str]:
        with workbench.turn("edits"):
            return _inspect(Scene(workbench, request["settings"]), request)

    def pixel(request: Any) -> dict[str, str]:
        _, strip = _find(Scene(workbench, request["settings"]), request)
        frame, row, column = request["frame"], request["row"], request["column"]
        values = ", ".join(number(value, 6) for value in strip.values_at(frame, row, column)[:8])
        kind = (
            "" if strip.masks is None else "real" if strip.masks[frame, row, column] else "padding"
        )
        return {"text": f"row {row}, column {column}: [{values}] {kind}"}

    widget("inspector", "inspector.js", markup=render("inspector.html"), server=(inspect, pixel))


def _inspect(scene: Scene, request: Any) -> dict[str, str]:
    stage, strip = _find(scene, request)
    name = scene.images.names[request["image"]]
    html = render(
        "inspected.html",
        name=name,
        title=scene.titles[stage],
        pathway=request["pathway"],
        seed=image_seed(scene.settings.seed, name),
        cell=cell(scene.trace(request["image"]).stages[stage]),
        picture=full_picture(strip, request["frame"]),
    )
    return {"html": html}


def _find(scene: Scene, request: Any) -> tuple[int, Strip]:
    stages = scene.trace(request["image"]).stages
    try:
        stage = range(len(stages))[request["stage"]]
        if error := stages[stage].error:
            raise VistxError(error)
        strip = strips(stages[stage])[request["pathway"]]
        strip.values_at(request["frame"], 0, 0)
    except (LookupError, TypeError) as error:
        raise VistxError("this picture is no longer there") from error
    return stage, strip
