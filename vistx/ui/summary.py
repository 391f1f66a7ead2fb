"""The line above the tabs: the totals, the pager and anything that needs saying."""

from typing import Any

from vistx.data.sample import padding_share
from vistx.errors import VistxError
from vistx.images.depth import Range
from vistx.images.read import read_image
from vistx.tracing.sizes import Sizer
from vistx.ui.scene import PAGE_SIZE, Scene
from vistx.ui.widgets import render


def draw(scene: Scene) -> str:
    is_planned = scene.is_planned(_compared(scene))
    sizes = scene.survey.sizes
    return render(
        "summary.html",
        scene=scene,
        plan=scene.analysis().plan if is_planned and scene.planned and scene.layouts else None,
        progress="" if is_planned or not scene.layouts else _progress(scene),
        unplanned=len(scene.images) - len(scene.planned) if is_planned else 0,
        first_failure_page=sizes.index(None) // PAGE_SIZE if None in sizes else 0,
        failing=[
            i
            for i, trace in scene.traces.items()
            if trace.output is None and sizes[i : i + 1] != [None]
        ],
        is_random=Sizer(scene.tracer.steps).is_random,
        pipeline_padding=padding_share(scene.results),
        misfit=_misfit(scene),
    )


def survey(scene: Scene, request: dict[str, Any]) -> str:
    """One more slice of measuring and planning. The page asks until it is done, or cancelled."""
    scene.survey.measure(0.25)
    if not scene.survey.is_measured:
        return _progress(scene)
    for strategy in (None, *_compared(scene)):
        scene.analysis(strategy)
    return render("progress.html", census=None)


def _compared(scene: Scene) -> list[str]:
    return list(scene.strategies) if scene.settings.tab == "batches" else []


def _progress(scene: Scene) -> str:
    return render("progress.html", census=scene.survey)


def _misfit(scene: Scene) -> tuple[list[str], Range] | None:
    """The deep files on the page whose values are clipped or collapsed, and the range of those."""
    if scene.settings.pipeline.input == "tensor":
        return None
    found = {}
    for index in scene.page:
        if scene.images[index].reader is not read_image:
            continue
        try:
            if values := scene.workbench.misfit(
                str(scene.images[index].path), scene.settings.value_range
            ):
                found[scene.images.names[index]] = values
        except VistxError:
            continue  # its row says why
    if not found:
        return None
    # With the range in use, so that taking the offer never spoils the pages seen before.
    lows, highs = zip(*found.values(), *filter(None, [scene.settings.value_range]), strict=True)
    return list(found), (min(lows), max(highs))
