"""Take back the settings that a reload or a link brings, as warily as any other input."""

import json
from collections.abc import Collection
from typing import Any

from vistx.errors import VistxError, check_choice
from vistx.pipelines.pipeline import salvage
from vistx.pipelines.step import Live, read_step
from vistx.steps.catalog import CATALOG
from vistx.ui.library import FIRST
from vistx.ui.scene import Scene
from vistx.ui.settings import Settings
from vistx.ui.workbench import Workbench


def restored(workbench: Workbench, raw: Any, tabs: Collection[str]) -> dict[str, Any]:
    """The settings to put into the page, and a notice if their images are gone."""
    settings, notice = Settings.parse(raw, workbench.live), ""
    check_choice("The tab", settings.tab, tabs)
    place = json.loads(raw["place"])
    try:
        workbench.library.get(settings.images)
    except VistxError as error:
        place, notice = place | {"images": FIRST, "page": 0}, f"{error}."
    place["named"] = {
        name: _drawable(each, workbench.live) for name, each in settings.pipelines.items()
    }
    place["current"] = settings.current if settings.current in settings.pipelines else ""
    pipeline = _drawable(json.loads(raw["pipeline"]), workbench.live)
    checked = raw | {"place": json.dumps(place), "pipeline": json.dumps(pipeline)}
    checked["drawn"] = [name for name in settings.drawn if name in workbench.strategies]
    workbench.shelf.check(settings.model)
    Scene(workbench, checked)
    return {"settings": checked, "notice": notice}


def _drawable(pipeline: Any, live: Live) -> dict[str, Any]:
    kind = salvage(json.dumps(pipeline), live)[0].input
    return {"version": 1, "input": kind, "steps": [_card(each, live) for each in pipeline["steps"]]}


def _card(step: Any, live: Live) -> dict[str, Any]:
    """A step with a bad value stays as it was typed, since the editor can show it and mark it."""
    try:
        return read_step(step, live).to_dict()
    except VistxError:
        match step:
            case {"transform": str(name), "args": dict(args)} if name in CATALOG:
                if "transforms" in args and isinstance(args["transforms"], list):
                    args = args | {"transforms": [_card(x, live) for x in args["transforms"]]}
                elif "transforms" in args:
                    raise
                return {
                    "transform": name,
                    "args": args,
                    "enabled": step.get("enabled") is not False,
                }
        raise
