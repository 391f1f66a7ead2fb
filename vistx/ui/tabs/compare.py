"""Two pipelines side by side: their code, and their results on the same images and seeds."""

import difflib

from vistx.checks.pairs import train_val_mismatch
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.python import write_transform
from vistx.ui.columns import side_by_side
from vistx.ui.findings import partner_of
from vistx.ui.scene import Scene
from vistx.ui.widgets import render
from vistx.views.grids import Row


def draw(scene: Scene) -> str:
    settings = scene.settings
    own = [name for name in settings.pipelines if name != settings.current]
    options = list(dict.fromkeys([*own, *PRESETS]))
    twin = partner_of(scene)
    name = settings.other if settings.other in options else twin or [*own, "None"][0]
    other = settings.named(name) if name in own else PRESETS[name]
    this = settings.current or "This pipeline"

    old, new = (
        write_transform(each.enabled_steps).splitlines() for each in (other, settings.pipeline)
    )
    lines = [(line[0], line[2:]) for line in difflib.ndiff(old, new)]
    is_twin = name == twin
    rows = [Row(index, scene.images.names[index], {}) for index in scene.page]
    return render(
        "compare_tab.html",
        options=options,
        name=name,
        this=this,
        sides=[[line for line in lines if line[0] in marks] for marks in (" +", " -")],
        mismatch=train_val_mismatch(scene.tracer, {name: other, this: settings.pipeline})
        if is_twin
        else [],
        grid=side_by_side(scene, rows, [("Input", 0, None), (this, -1, None), (name, -1, other)]),
    )
