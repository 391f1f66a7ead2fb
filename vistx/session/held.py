"""The pipelines that a dataset holds beside the one that it runs, such as that for validation."""

from dataclasses import replace

from vistx.analysis.dataset.editing import TransformAttribute, pipeline_result, transform_attribute
from vistx.analysis.tracer import Tracer
from vistx.data.items import Items
from vistx.limits import Limits
from vistx.pipelines.pipeline import Pipeline
from vistx.rules.splits.pairs import twins
from vistx.session.settings import Settings


def held_twins(items: Items, limits: Limits) -> dict[str, Pipeline]:
    """Return the dataset's pipeline and then its twins, by name, or nothing if it has no twin.

    A twin must give the same kind of image in the pipeline's place. Otherwise it is only a part of
    the other split's steps, as `train_augment` is before a shared `to_tensor`.
    """
    slot = transform_attribute(items)
    if not slot or not slot.unused:
        return {}
    unused = {name: replace(each, is_used=False) for name, each in slot.unused.items()}
    paired = {name for pair in twins({slot.name: slot.pipeline} | unused) for name in pair}
    if slot.name not in paired:
        return {}
    kind = _kind_of_result(Tracer(items, slot.pipeline, limits=limits))
    found = {}
    for name, pipeline in slot.unused.items():
        if name in paired and _kind_of_result(Tracer(items, pipeline, limits=limits)) == kind:
            found[name] = pipeline
    return {slot.name: slot.pipeline} | found if kind and found else {}


def _kind_of_result(tracer: Tracer) -> tuple[str, bool] | None:
    """Return the axes of the first item as the pipeline leaves it, and whether it has floats."""
    result = pipeline_result(tracer.trace(0, full_trace=False))
    return (result.axes, result.is_float) if result else None


def other_pipelines(slot: TransformAttribute | None, settings: Settings) -> dict[str, bool]:
    """Return whether each held pipeline that is not in view has been edited, by name."""
    if not slot:
        return {}
    held = {slot.name: slot.pipeline, **slot.unused}
    del held[settings.name if settings.name in held else slot.name]
    return {name: settings.family.get(name, x).steps != x.steps for name, x in held.items()}


def left_unedited(slot: TransformAttribute | None, settings: Settings) -> list[str]:
    """Return the held pipelines that are as they were, though the one in view has been edited."""
    if not slot or settings.pipeline.steps == slot.unused.get(settings.name, slot.pipeline).steps:
        return []
    return [name for name, is_edited in other_pipelines(slot, settings).items() if not is_edited]
