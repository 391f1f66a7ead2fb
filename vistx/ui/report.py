"""One HTML file that stands alone, for a pull request or a colleague."""

import math
from collections.abc import Sequence
from contextlib import suppress

from vistx.checks.finding import Finding
from vistx.data.sample import padding_share
from vistx.errors import VistxError
from vistx.ui.scene import Scene
from vistx.ui.tabs import batches, model
from vistx.ui.widgets import render, static
from vistx.views import html
from vistx.views.batches import batch_columns
from vistx.views.grids import model_table, overview_grid, steps_grid


def report_html(scene: Scene, findings: Sequence[Finding], checked: int, code: str) -> str:
    """Of the scene's page and its whole folder's batches. `findings` are of `checked` images."""
    for index in scene.model_inputs:
        model.output(scene, {"image": index})
    scene.survey.measure(math.inf)
    clips = scene.settings.pipeline.input == "clip"
    rows = model.with_forecasts(scene, scene.rows([0, -1]))
    parts = {}
    if scene.planned and scene.layouts:
        parts["table"] = batches.table(scene)
        parts["columns"] = batch_columns(batches.first_columns(scene))
        with suppress(VistxError):
            parts["scatter"] = batches.scatter(scene, {})
    return render(
        "report.html",
        scene=scene,
        styles=html.STYLESHEET.read_text(encoding="utf-8") + static("report.css"),
        plan=scene.analysis().plan if parts else None,
        pipeline_padding=padding_share(scene.results),
        findings=html.render("findings.html", findings=findings),
        checked=checked,
        overview=overview_grid(rows, scene.untrained.probe.name, scene.weights, clips=clips),
        steps=steps_grid(scene.rows(), scene.titles, clips=clips),
        shapes=model_table(rows, model.padded_shapes(scene)),
        batches=parts,
        code=code,
    )
