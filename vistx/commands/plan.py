"""`vistx plan`, which compares the batching strategies on a dataset or on a list of sizes."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from vistx.analysis.dataset.editing import pipelines_for
from vistx.batching.size_lists import read_size_list
from vistx.commands.flags import choose_images, choose_seed, load_transform
from vistx.commands.terminal import remark
from vistx.data.folders import clean_path
from vistx.data.items import ListedSizes
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.pipelines.pipeline import Pipeline
from vistx.session.batches import FLOAT32_BYTES, StrategyCost
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source
from vistx.wording import counted

DEFAULT_BATCH_SIZE = 32

# A file with one of these suffixes is an image or an annotation file. Any other lists sizes.
_DATASET_SUFFIXES = SUFFIXES | {".json", ".yaml", ".yml"}
# A list of sizes does not give the channels, so memory is always given for RGB.
_BYTES_OF_A_PIXEL = 3 * FLOAT32_BYTES
_BYTES_IN_A_MEGABYTE = 1e6


def run(options: Namespace) -> None:
    """Print what each strategy's batches cost."""
    transform = load_transform(options)
    images = choose_images(options, options.source)
    path = clean_path(options.source or ".")  # with --dataset there is no path
    is_size_list = _is_size_list(path)
    if is_size_list:
        source = Source(title="", items=ListedSizes(read_size_list(path)))
    else:
        source = Source.of(images)
    settings = _settings(options, pipelines_for(source.items, transform))
    session = Session(source.require_images(), settings, Resources())
    # `has_rule` says whether each step's output size follows from its input size alone.
    if is_size_list and not session.batches.sizer.has_rule:
        raise VistxError("this pipeline's sizes need the pixels; give the folder, not a list")

    count = _measure(session)
    if not count:
        raise VistxError(f"no image in {options.dataset or path} is left to plan")
    if options.json:
        _print_json(count, settings, session.batches.costs())
    else:
        _print_table(count, settings, session.batches.costs())


def _is_size_list(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in _DATASET_SUFFIXES


def _settings(options: Namespace, pipelines: dict[str, Pipeline]) -> Settings:
    pipeline, *others = pipelines.values()
    if others:
        raise VistxError(f"name one pipeline after a colon, of: {', '.join(pipelines)}")
    batch_size = options.batch_size
    if batch_size is None and options.max_pixels is None:
        batch_size = DEFAULT_BATCH_SIZE
    return Settings.of(
        pipeline=pipeline,
        batch_size=batch_size,
        max_pixels=options.max_pixels,
        multiple=options.multiple,
        seed=choose_seed(options, pipeline),
    )


def _measure(session: Session) -> int:
    """Measure every image, say what is left out, and return how many can be planned."""
    items = session.items
    output_sizes = session.batches.output_sizes
    output_sizes.measure()

    for name, reason in [*items.skipped, *items.bad_records]:
        remark(f"skipped {name}: {reason}")
    for index, reason in output_sizes.failures.items():
        remark(f"skipped {items.name(index)}: {reason}")
    if session.batches.sizer.is_random:
        remark("a step's output size is random, so this is an estimate")
    for step in session.settings.pipeline.not_run:  # such as a lambda in a script
        remark(f"{step.code} is only text, and is left out")
    return len(items) - len(output_sizes.failures)


def _largest_batch_mb(cost: StrategyCost) -> float:
    return cost.largest_pixels * _BYTES_OF_A_PIXEL / _BYTES_IN_A_MEGABYTE


def _print_json(count: int, settings: Settings, costs: Sequence[StrategyCost]) -> None:
    strategies = {}
    for cost in costs:
        strategies[cost.strategy] = {
            "waste": cost.waste,
            "batches": cost.batches,
            "largest_batch_mb": _largest_batch_mb(cost),
            "oversized": cost.oversized,
        }
    document = {
        "images": count,
        "batch_size": settings.batch_size,
        "max_pixels": settings.max_pixels,
        "multiple": settings.multiple,
        "seed": settings.seed,
        "strategies": strategies,
    }
    print(json.dumps(document, indent=2))


def _print_table(count: int, settings: Settings, costs: Sequence[StrategyCost]) -> None:
    heading = [counted(count, "image")]
    if settings.batch_size:
        heading.append(f"batch size {settings.batch_size}")
    if settings.max_pixels:
        heading.append(f"at most {settings.max_pixels:,} pixels a batch")
    print(", ".join(heading), end="\n\n")

    print(f"{'strategy':12}{'padding':>8}{'batches':>10}{'largest batch':>16}")
    for cost in costs:
        megabytes = _largest_batch_mb(cost)
        print(f"{cost.strategy:12}{cost.waste:8.1%}{cost.batches:10,}{megabytes:13,.1f} MB")
    print("\nMB are for three float32 channels, and one frame of a clip.")

    # Any of vistx's strategies would do, since they all give the same count.
    oversized = next(cost.oversized for cost in costs if cost.strategy == "tight")
    if oversized:
        print(f"Images over the budget even alone, each in a batch of its own: {oversized:,}")
