"""Put the workbench together."""

import json
import secrets
import zlib
from collections.abc import Callable
from typing import Any

import gradio as gr
from torch import nn

from vistx import limits
from vistx.data.bundled import STILLS
from vistx.errors import VistxError, check_choice
from vistx.pipelines.live import as_pipelines, live_objects
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import walk
from vistx.ui import findings, inspector, summary
from vistx.ui.keeping import restored
from vistx.ui.library import FIRST, Collection, open_images, open_samples
from vistx.ui.panels import batch, images, paste, pipeline
from vistx.ui.scene import Scene
from vistx.ui.server import App
from vistx.ui.settings import MOST_NAMED, images_token
from vistx.ui.tabs import batches, compare, export, model, overview, steps
from vistx.ui.widgets import Controls, render, widget
from vistx.ui.workbench import Workbench

TABS: dict[str, Callable[[Scene], str]] = {
    "overview": overview.draw,
    "steps": steps.draw,
    "compare": compare.draw,
    "batches": batches.draw,
    "model": model.draw,
    "export": export.draw,
}

# The slow parts of a view, which it leaves as data-later elements for the page to ask for.
PARTS: dict[str, Callable[[Scene, dict[str, Any]], str]] = {
    "dock": findings.dock,
    "check_all": findings.check_all,
    "evidence": findings.evidence,
    "seeds": steps.seeds,
    "survey": summary.survey,
    "output": model.output,
    "ways": model.ways,
    "verdict": model.verdict,
    "times": model.times,
    "backward": model.backward,
    "slot": batches.slot,
    "scatter": batches.scatter,
    "curves": batches.curves,
}


def build_app(
    given: Any = None,
    transform: Any = None,
    own: nn.Module | str | None = None,
    *,
    public: bool = False,
) -> App:
    """On the images, the transform and the model that `launch` takes."""
    collection = open_samples(STILLS) if given is None else open_images(given)
    pipelines = _first_pipelines(collection, transform)
    with (
        limits.applying(public=public),
        App(title="vistx", fill_width=True, analytics_enabled=False) as app,
    ):
        check_length(max(len(list(walk(each.steps, disabled=True))) for each in pipelines.values()))
        app.workbench = Workbench(collection, own, live_objects(pipelines.values()))
        controls, views = _lay_out(app.workbench, pipelines)
        _wire(app, controls, views)
    return app


def _lay_out(workbench: Workbench, pipelines: dict[str, Pipeline]) -> tuple[Controls, Controls]:
    """The components that hold settings, and those that show results."""

    def part(request: Any) -> dict[str, str]:
        name = check_choice("part", request["part"], PARTS)
        with workbench.turn("parts"):
            return {"html": PARTS[name](Scene(workbench, request["settings"]), request)}

    def preview(request: Any) -> dict[str, Any]:
        with workbench.turn("edits"):
            shown, edited = (Scene(workbench, request[key]) for key in ("shown", "edited"))
            return {"cells": steps.preview(shown, edited, request["images"])}

    def restore(raw: Any) -> dict[str, Any]:
        return restored(workbench, raw, TABS)

    def view(name: str) -> gr.components.Component:
        if name == "export":
            export.build(workbench)
            return gr.Code(language="python", show_label=False, buttons=["copy"])
        if name == "steps":
            return widget(name, "preview.js", server=(preview,))
        return widget(name, "later.js", server=(part,))

    current, first = next(iter(pipelines.items()))
    named = {name: json.loads(each.to_json()) for name, each in pipelines.items() if name}
    place = json.dumps({"images": FIRST, "tab": "overview", "named": named, "current": current})
    start = repr((place, first, workbench.library.first.title, workbench.shelf.first))
    start = start.replace("CustomStep(", "OwnStep(")

    controls: Controls = {"place": widget("place", "place.js", value=place, markup="")}
    with gr.Row(elem_id="page"):
        with gr.Column(scale=0, elem_id="side"):
            images.build(workbench)
            controls |= pipeline.build(first, place)
            controls |= batch.build(workbench)
        with gr.Column(elem_id="main"):
            markup = render("keep.html", start=zlib.crc32(start.encode()))
            kept: Any = widget("kept", "keep.js", markup=markup, server=(restore,))
            views: Controls = {"summary": view("summary")}
            widget("looks", "looks.js", markup=render("looks.html"))
            with gr.Tabs() as tabs:
                for name in TABS:
                    with gr.Tab(name.title(), id=name) as tab:
                        if name == "batches":
                            controls |= batches.controls(workbench.strategies)
                        if name == "model":
                            controls |= model.controls(workbench.shelf)
                        views[name] = view(name)
                    tab.select(None, js=f"() => vistx.go({{tab: '{name}'}})")
            widget("dock", "dock.js", markup=render("empty_dock.html"), server=(part,))
    widget("sheet", "sheet.js", markup=render("sheet.html"), server=(part,))
    paste.build()
    inspector.build(workbench)

    fields = {name: each for name, each in controls.items() if not isinstance(each, gr.HTML)}
    spread = f"(text) => vistx.spread(text, {json.dumps(list(fields))})"
    kept.submit(None, kept, [*fields.values(), tabs], js=spread)
    return controls, views


def _wire(app: App, controls: Controls, views: Controls) -> None:
    workbench = app.workbench

    def redraw(request: gr.Request, *values: Any) -> dict[Any, str]:
        with limits.applying(public=workbench.is_public):
            raw = dict(zip(controls, values, strict=True))
            if workbench.is_public:
                workbench.library.visit(str(request.session_hash), images_token(raw))
            drawn = draw(workbench, raw)
        return {views[name]: value for name, value in drawn.items()}

    def leave(request: gr.Request) -> None:
        workbench.library.visit(str(request.session_hash), None)

    # One listener for everything, so that answers come in order and the last edit wins.
    gr.on(
        [app.load, *(_edit_event(control) for control in controls.values())],
        redraw,
        list(controls.values()),
        list(views.values()),
        queue=False,
        trigger_mode="always_last",
        show_progress="hidden",
        api_visibility="private",
        js=f"(...values) => (window.vistx?.asked?.({json.dumps(list(controls))}, values), values)",
    ).then(None, js="() => window.vistx?.answered?.()")
    if workbench.is_public:  # it costs each tab a standing connection
        app.unload(leave)


def _first_pipelines(collection: Collection, transform: Any) -> dict[str, Pipeline]:
    """Bare files open on the first preset, and a dataset as it loads."""
    if transform is None and collection.images.is_files:
        return {"": next(iter(PRESETS.values()))}
    pipelines = as_pipelines(collection.images.transform if transform is None else transform)
    if len(pipelines) > MOST_NAMED:
        raise VistxError(f"the workbench takes {MOST_NAMED} pipelines, got {len(pipelines)}")
    # It needs a name to be found again after a look at a preset.
    is_preset = pipelines.get("") in PRESETS.values()
    return {name or "transform" * (not is_preset): each for name, each in pipelines.items()}


def _edit_event(control: Any) -> Any:
    return control.input if isinstance(control, gr.HTML) else control.change


def draw(workbench: Workbench, raw_settings: dict[str, Any]) -> dict[str, str]:
    """The summary and the tab that is in view, by their names."""
    try:
        scene = Scene(workbench, raw_settings)
        tab = check_choice("tab", scene.settings.tab, TABS)
        with workbench.turn("edits"):
            drawn = {tab: TABS[tab](scene), "summary": summary.draw(scene)}
    except VistxError as error:
        return {"summary": render("refusal.html", message=str(error))}
    # The stamp makes every drawing new to the page, which then asks for its slow parts.
    wrap = {"settings": raw_settings, "stamp": secrets.token_hex(4)}
    return {
        name: body if name == "export" else render("view.html", body=body, **wrap)
        for name, body in drawn.items()
    }
