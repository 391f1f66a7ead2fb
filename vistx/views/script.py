"""A training script's first lines: the code that makes the batches which the workbench shows."""

import numpy as np

from vistx.batching.strategies import STRATEGIES
from vistx.data.sample import Sample
from vistx.pipelines.python import imports_for, write_transform
from vistx.pipelines.step import library_of
from vistx.session.session import Session
from vistx.views.html import render

_ALWAYS = ("import torch", "import vistx")
_BY_KEYWORD = '\n\ndef transform(image):\n    return augment(image=np.array(image))["image"]\n\n'
_READERS = {"pil": "read_image", "tensor": "read_tensor", "clip": "read_clip"}


def loader_script(session: Session, *, is_sent: bool) -> str:
    """Code that others will see names the folder, but not where it is."""
    settings, source = session.settings, session.source
    folder = f"path/to/{source.title}" if is_sent or source.upload else str(source.folder)
    reader = f"vistx.{_READERS[settings.pipeline.input]}"
    if has_range := settings.value_range is not None and settings.pipeline.input != "tensor":
        reader = f"partial({reader}, value_range={settings.value_range})"
    transform = write_transform(settings.pipeline.enabled_steps)
    if library_of(settings.pipeline.steps) == "A":
        transform = transform.replace("transform =", "augment =", 1) + _BY_KEYWORD
    can_collate = all(_is_collated(x) for x in session.page.results)
    return render(
        "loader.py.txt",
        needs_partial=has_range or (can_collate and settings.multiple > 1),
        imports=[line for line in imports_for(transform) if line not in _ALWAYS],
        transform=transform,
        # repr makes a literal of any path, so that a name can never be read as code.
        folder=source.folder and repr(folder),
        left_out=[repr(session.items.names[i]) for i in list(session.batches.plans.failures)],
        reader=None if reader == "vistx.read_image" else reader,
        batching=settings.batching(None if settings.strategy in STRATEGIES else "tight"),
        is_random=session.batches.sizer.is_random,
        can_collate=can_collate,
    )


def _is_collated(sample: Sample) -> bool:
    is_array = isinstance(sample.image, np.ndarray)
    return sample.axes.endswith("HW") and not sample.several and not is_array
