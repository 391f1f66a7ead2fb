"""vistx plan: the batching strategies compared."""

import json
from argparse import Namespace

from vistx.batching.plan import plan_batches
from vistx.batching.size_lists import read_size_list
from vistx.batching.strategies import STRATEGIES
from vistx.commands.inputs import named_pipeline
from vistx.commands.terminal import remark
from vistx.data.folders import clean_path
from vistx.data.items import Items
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.pipelines.pipeline import Pipeline
from vistx.session.plans import Plans
from vistx.tracing.sizes import Sizer
from vistx.tracing.tracer import Tracer
from vistx.views.html import counted


def run(options: Namespace) -> None:
    sizes = _sizes(options.source, named_pipeline(options)[1], options.seed)
    batch_size = options.batch_size
    if batch_size is None and options.max_pixels is None:
        batch_size = 32
    shared = {"max_pixels": options.max_pixels, "multiple": options.multiple, "seed": options.seed}
    rows = {}
    for name in STRATEGIES:
        plan = plan_batches(sizes, batch_size, strategy=name, **shared)
        shapes = zip(plan.batches, plan.shapes, strict=True)
        rows[name] = {
            "waste": plan.waste,
            "batches": len(plan),
            "largest_batch_mb": max(len(b) * h * w for b, (h, w) in shapes) * 3 * 4 / 1e6,
            "oversized": len(plan.oversized),
        }
    if options.json:
        report = {"images": len(sizes), "batch_size": batch_size, **shared, "strategies": rows}
        print(json.dumps(report, indent=2))
        return
    bounds = [f"batch size {batch_size}"] if batch_size else []
    bounds += [f"at most {options.max_pixels:,.0f} pixels a batch"] if options.max_pixels else []
    print(", ".join([counted(len(sizes), "image"), *bounds]), end="\n\n")
    print(f"{'strategy':12}{'padding':>8}{'batches':>10}{'largest batch':>16}")
    for name, row in rows.items():
        print(
            f"{name:12}{row['waste']:8.1%}{row['batches']:10,}{row['largest_batch_mb']:13,.1f} MB"
        )
    print("\nMB are for three float32 channels, and one frame of a clip.")
    if oversized := rows["tight"]["oversized"]:
        print(f"Images over the budget even alone, each in a batch of its own: {oversized:,}")


def _sizes(source: str, pipeline: Pipeline, seed: int) -> list[tuple[int, int]]:
    path = clean_path(source)
    if path.is_file() and path.suffix.lower() not in SUFFIXES:
        sizer = Sizer(step.build() for step in pipeline.enabled_steps)
        if not sizer.has_rule:
            raise VistxError("this pipeline's sizes need the pixels; give the folder, not a list")
        return [sizer.size_after(size) for size in read_size_list(path)]

    images = Items(source)
    if not len(images):
        raise VistxError(f"no image in {path} is left to plan")
    census = Plans(tracer := Tracer(images, pipeline, seed))
    census.measure()
    notes = [f"skipped {name}: {reason}" for name, reason in images.skipped]
    notes += [f"skipped {images.names[index]}: {why}" for index, why in census.failures.items()]
    notes += ["a step's output size is random, so this is an estimate"] * Sizer(
        tracer.steps
    ).is_random
    notes += [f"{step.code} is only text, and is left out" for step in pipeline.not_run]
    for note in notes:
        remark(note)
    if len(census.failures) == len(images):
        raise VistxError(f"no image in {path} is left to plan")
    return [size for size in census.sizes if size]
