"""The pipeline editor, whose value is the pipeline's JSON, and the seed."""

import base64
import json
from typing import Any

import gradio as gr

from vistx import limits
from vistx.pipelines.pipeline import INPUTS, Pipeline
from vistx.pipelines.presets import PRESETS
from vistx.steps.catalog import CATALOG, GROUPS
from vistx.ui.settings import DEFAULTS
from vistx.ui.widgets import Controls, render, widget


def build(first: Pipeline, place: str) -> Controls:
    def load(encoded: Any) -> dict[str, str]:
        return {"json": Pipeline.from_json(base64.b64decode(encoded)).to_json()}

    def save(text: Any) -> dict[str, str]:
        return {"json": Pipeline.from_json(text).to_json()}

    markup = render(
        "editor.html",
        groups=GROUPS,
        inputs=INPUTS,
        place=place,
        v1_names={name for name in CATALOG if name.startswith("v1.")},
        presets={name: json.loads(preset.to_json()) for name, preset in PRESETS.items()},
        limits=limits,
    )
    editor = widget(
        "editor",
        "controls.js",
        "cards.js",
        "editor.js",
        value=first.to_json(),
        markup=markup,
        server=(load, save),
    )
    with gr.Row(elem_classes="fields"):
        seed = gr.Number(DEFAULTS["seed"], label="Seed", precision=0, min_width=80, elem_id="seed")
        reroll = gr.Button("Re-roll", size="sm", min_width=80)
    reroll.click(None, outputs=seed, js="() => Math.floor(Math.random() * 100000)")
    return {"pipeline": editor, "seed": seed}
