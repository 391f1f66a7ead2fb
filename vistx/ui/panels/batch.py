"""How images are batched, and where the model runs."""

import gradio as gr

from vistx.models.runner import available_devices
from vistx.session.plans import OWN_LOADER
from vistx.ui.settings import DEFAULTS
from vistx.ui.widgets import Controls, render, widget
from vistx.ui.workbench import Workbench


def build(workbench: Workbench) -> Controls:
    loader = workbench.library.first.images.loader
    sampler = getattr(loader, "batch_sampler", None)
    first_size = getattr(sampler, "batch_size", None) or DEFAULTS["batch_size"]
    widget("batching", markup=render("batching.html"))
    with gr.Row(elem_classes="fields"):
        size = gr.Number(first_size, label="Batch size", precision=0, min_width=70)
        megapixels = gr.Number(
            DEFAULTS["megapixels"], label="Max megapixels", step=0.1, min_width=70
        )
        multiple = gr.Number(DEFAULTS["multiple"], label="Multiple of", precision=0, min_width=70)
    with gr.Row(elem_classes="fields"):
        strategy = gr.Dropdown(
            workbench.strategies,
            value=DEFAULTS["strategy"] if loader is None else OWN_LOADER,
            label="Strategy",
            filterable=False,
            min_width=90,
        )
        device = gr.Dropdown(
            ["auto", *available_devices()], label="Device", filterable=False, min_width=70
        )
        shuffle = gr.Checkbox(label="Shuffle", min_width=70)
    return {
        "batch_size": size,
        "megapixels": megapixels,
        "multiple": multiple,
        "strategy": strategy,
        "shuffle": shuffle,
        "device": device,
    }
