"""The pipeline and the batches as code, and the files and the link to send to others."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vistx.batching.strategies import STRATEGIES
from vistx.errors import VistxError, check_choice
from vistx.tracing.sizes import Sizer
from vistx.ui.findings import findings_of
from vistx.ui.report import report_html
from vistx.ui.scene import Scene
from vistx.ui.tabs import batches
from vistx.ui.widgets import render, widget
from vistx.ui.workbench import Workbench
from vistx.views import charts, figures
from vistx.views.script import loader_script


def build(workbench: Workbench) -> None:
    def download(request: Any) -> dict[str, str]:
        make = FILES[check_choice("name", request["name"], FILES)]
        with workbench.turn("parts"):
            return {"data": base64.b64encode(make(Scene(workbench, request["settings"]))).decode()}

    widget("downloads", "downloads.js", markup=render("downloads.html"), server=(download,))


def draw(scene: Scene) -> str:
    return script(scene, is_sent=scene.workbench.is_public)


def script(scene: Scene, *, is_sent: bool) -> str:
    """Code that others will see names the folder, but not where it is."""
    settings, batching, folder = scene.settings, scene.settings.batching, scene.collection.folder
    is_hidden = is_sent or scene.collection.upload
    return loader_script(
        (f"path/to/{scene.collection.title}" if is_hidden else str(folder)) if folder else None,
        settings.pipeline,
        batching if batching.strategy in STRATEGIES else replace(batching, strategy="tight"),
        settings.value_range,
        left_out=[scene.images.names[index] for index in list(scene.survey.failures)],
        is_random=Sizer(scene.tracer.steps).is_random,
        can_collate=all(stage.axes.endswith("HW") and not stage.several for stage in scene.results),
    )


def _report(scene: Scene) -> bytes:
    checked = len(scene.images if scene.is_checked else scene.page)
    return report_html(scene, findings_of(scene), checked, script(scene, is_sent=True)).encode()


def _steps_png(scene: Scene) -> bytes:
    return charts.png(figures.steps_figure(scene.rows(), scene.titles), dpi=200)


def _batches_png(scene: Scene) -> bytes:
    if not scene.layouts or not len(scene.analysis().plan):
        raise VistxError("There are no batches: no image gets through the pipeline.")
    return charts.png(figures.batches_figure(batches.first_columns(scene)), dpi=200)


FILES: dict[str, Callable[[Scene], bytes]] = {
    "report.html": _report,
    "steps.png": _steps_png,
    "batches.png": _batches_png,
}
