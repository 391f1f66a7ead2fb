"""A training script's first lines: the code that makes the batches which the workbench shows."""

import os

import numpy as np

from vistx.batching.strategies import STRATEGIES
from vistx.data.annotated_set import AnnotatedSet
from vistx.data.sample import Sample
from vistx.pipelines.python import imports_for, write_transform
from vistx.pipelines.step import Step, library_of, walk
from vistx.session.session import Session
from vistx.views.html import render

_ALWAYS = ("import torch", "import vistx")
_BY_KEYWORD = '\n\ndef transform(image):\n    return augment(image=np.array(image))["image"]\n\n'
_IMAGE_ALONE = """

def transform(image, target):
    # These steps take the image alone, so the labels stay where they were. Those of v2 move them.
    return augment(image), target

"""
_MIXED = "# Not carried over: in this Compose only steps of v2 and vistx can be given the labels.\n"
_READERS = {"pil": "read_image", "tensor": "read_tensor", "clip": "read_clip"}


def loader_script(session: Session, *, is_sent: bool) -> str:
    """Code that others will see names the folder, but not where it is."""
    settings, source = session.settings, session.source
    folder = f"path/to/{source.title}" if is_sent or source.upload else str(source.folder)
    reader = f"vistx.{_READERS[settings.pipeline.input]}"
    if has_range := settings.value_range is not None and settings.pipeline.input != "tensor":
        reader = f"partial({reader}, value_range={settings.value_range})"
    transform = write_transform(session.page.tracer.pipeline.enabled_steps)
    if labelled := source.annotated:
        transform = _for_labels(session, transform)
    elif library_of(settings.pipeline.steps) == "A":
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
        labelled=labelled,
        options=labelled and _options(labelled, is_sent=is_sent),
    )


def _options(dataset: AnnotatedSet, *, is_sent: bool) -> str:
    options = dict(dataset.options)
    if is_sent and "annotations" in options:
        options["annotations"] = f"path/to/{os.path.basename(options['annotations'])}"
    return "".join(f", {key}={value!r}" for key, value in options.items())


def _for_labels(session: Session, transform: str) -> str:
    """As a callable that takes an image and its target."""
    pipeline = session.settings.pipeline
    library = library_of(pipeline.steps)
    if library == "A":
        inputs = (trace.input.targets for trace in session.page.traces.values())
        keys = {key for targets in inputs for key in targets}
        steps = transform.removeprefix("transform = A.Compose(").removesuffix(")\n")
        return render("keywords.py.txt", steps=steps, keys=keys)
    if library == "v1":
        return transform.replace("transform =", "augment =", 1) + _IMAGE_ALONE
    is_mixed = any(isinstance(x, Step) and x.library in ("v1", "A") for x in walk(pipeline.steps))
    return _MIXED * is_mixed + transform


def _is_collated(sample: Sample) -> bool:
    is_array = isinstance(sample.image, np.ndarray)
    return sample.axes.endswith("HW") and not sample.several and not is_array
