"""A training script's first lines: the code that makes the batches which the workbench shows."""

from collections.abc import Sequence

from vistx.images.depth import Range
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.python import imports_for, write_transform
from vistx.session.plans import Batching
from vistx.views.html import render

_READERS = {"pil": "read_image", "tensor": "read_tensor", "clip": "read_clip"}


def loader_script(
    folder: str | None,
    pipeline: Pipeline,
    batching: Batching,
    value_range: Range | None,
    *,
    left_out: Sequence[str],
    is_random: bool,
    can_collate: bool,
) -> str:
    reader = f"vistx.{_READERS[pipeline.input]}"
    has_range = value_range is not None and pipeline.input != "tensor"
    if has_range:
        reader = f"partial({reader}, value_range={value_range})"
    transform = write_transform(pipeline.enabled_steps)
    return render(
        "loader.py.txt",
        needs_partial=has_range or (can_collate and batching.multiple > 1),
        imports=[line for line in imports_for(transform) if line.startswith("from")],
        transform=transform,
        # repr makes a literal of any path, so that a name can never be read as code.
        folder=folder and repr(folder),
        left_out=[repr(name) for name in left_out],
        reader=None if reader == "vistx.read_image" else reader,
        batching=batching,
        is_random=is_random,
        can_collate=can_collate,
    )
