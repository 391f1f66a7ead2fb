"""vistx plan: the batching strategies compared."""

import json
from argparse import Namespace

from vistx.analysis.dataset.editing import pipelines_for
from vistx.batching.size_lists import read_size_list
from vistx.commands.inputs import images_of, only, seed_of, transform_of
from vistx.commands.terminal import remark
from vistx.data.folders import clean_path
from vistx.data.items import ListedSizes
from vistx.errors import VistxError
from vistx.images.files import SUFFIXES
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source
from vistx.wording import counted

_FLAGS = ("batch_size", "max_pixels", "multiple", "seed")


def run(options: Namespace) -> None:
    transform, images = transform_of(options), images_of(options, options.source)
    path = clean_path(options.source or ".")
    is_list = path.is_file() and path.suffix.lower() not in SUFFIXES | {".json", ".yaml", ".yml"}
    source = Source("", ListedSizes(read_size_list(path))) if is_list else Source.of(images)
    pipeline = only(pipelines_for(source.items, transform))
    default = {"batch_size": 32} if options.batch_size is options.max_pixels is None else {}
    flags = {name: getattr(options, name) for name in _FLAGS} | {"seed": seed_of(options, pipeline)}
    settings = Settings.of(**flags | default, pipeline=pipeline)
    session = Session(source.unless_empty(), settings, Resources())
    if is_list and not session.batches.sizer.has_rule:
        raise VistxError("this pipeline's sizes need the pixels; give the folder, not a list")
    if not (count := _measure(session)):
        raise VistxError(f"no image in {options.dataset or path} is left to plan")
    rows = {
        cost.strategy: {
            "waste": cost.waste,
            "batches": cost.batches,
            "largest_batch_mb": cost.largest_pixels * 3 * 4 / 1e6,
            "oversized": cost.oversized,
        }
        for cost in session.batches.costs()
    }
    if options.json:
        chosen = {name: getattr(settings, name) for name in _FLAGS}
        print(json.dumps({"images": count, **chosen, "strategies": rows}, indent=2))
        return
    bounds = [f"batch size {settings.batch_size}"] if settings.batch_size else []
    bounds += [f"at most {settings.max_pixels:,} pixels a batch"] if settings.max_pixels else []
    print(", ".join([counted(count, "image"), *bounds]), end="\n\n")
    print(f"{'strategy':12}{'padding':>8}{'batches':>10}{'largest batch':>16}")
    for name, row in rows.items():
        print("{:12}{waste:8.1%}{batches:10,}{largest_batch_mb:13,.1f} MB".format(name, **row))
    print("\nMB are for three float32 channels, and one frame of a clip.")
    if oversized := rows["tight"]["oversized"]:
        print(f"Images over the budget even alone, each in a batch of its own: {oversized:,}")


def _measure(session: Session) -> int:
    """How many images can be planned. It says what is left out."""
    items, plans = session.items, session.batches.plans
    plans.measure()
    for name, reason in [
        *items.skipped,
        *items.bad_records,
        *((items.name(i), x) for i, x in plans.failures.items()),
    ]:
        remark(f"skipped {name}: {reason}")
    if session.batches.sizer.is_random:
        remark("a step's output size is random, so this is an estimate")
    for step in session.settings.pipeline.not_run:
        remark(f"{step.code} is only text, and is left out")
    return len(items) - len(plans.failures)
