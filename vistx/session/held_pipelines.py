"""Find the pipelines that a dataset *holds* in attributes, besides the one that it runs.

A dataset may have both `self.train_transform` and `self.val_transform`, and call only one of them.
The web UI offers the other as its *twin*, and says when an edit has changed only one of the two.

A `TransformAttribute` has the `name` and the `pipeline` of the attribute that runs, and the
`unused` pipelines by attribute name.
"""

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
    attribute = transform_attribute(items)
    if not attribute or not attribute.unused:
        return {}
    paired_names = _paired_names(attribute)
    if attribute.name not in paired_names:
        return {}

    kind = _kind_of_result(items, attribute.pipeline, limits)
    found = {}
    for name, pipeline in attribute.unused.items():
        if name in paired_names and _kind_of_result(items, pipeline, limits) == kind:
            found[name] = pipeline
    if not kind or not found:
        return {}
    return {attribute.name: attribute.pipeline} | found


def _paired_names(attribute: TransformAttribute) -> set[str]:
    """Return the names of the held pipelines that are part of a training and validation pair."""
    pipelines = {attribute.name: attribute.pipeline}
    for name, pipeline in attribute.unused.items():
        pipelines[name] = replace(pipeline, is_used=False)
    names: set[str] = set()
    for pair in twins(pipelines):
        names.update(pair)
    return names


def _kind_of_result(items: Items, pipeline: Pipeline, limits: Limits) -> tuple[str, bool] | None:
    """Return the axes of the first item as the pipeline leaves it, and whether it has floats."""
    trace = Tracer(items, pipeline, limits=limits).trace(0, full_trace=False)
    result = pipeline_result(trace)
    return (result.axes, result.is_float) if result else None


def other_pipelines(attribute: TransformAttribute | None, settings: Settings) -> dict[str, bool]:
    """Return whether each held pipeline that is not in view has been edited, by name."""
    if not attribute:
        return {}
    held = {attribute.name: attribute.pipeline, **attribute.unused}
    in_view = settings.name if settings.name in held else attribute.name
    is_edited = {}
    for name, original in held.items():
        if name != in_view:
            present = settings.family.get(name, original)
            is_edited[name] = present.steps != original.steps
    return is_edited


def left_unedited(attribute: TransformAttribute | None, settings: Settings) -> list[str]:
    """Return the held pipelines that are unchanged, though the one in view has been edited."""
    if not attribute:
        return []
    original = attribute.unused.get(settings.name, attribute.pipeline)
    if settings.pipeline.steps == original.steps:
        return []
    others = other_pipelines(attribute, settings)
    return [name for name, is_edited in others.items() if not is_edited]
