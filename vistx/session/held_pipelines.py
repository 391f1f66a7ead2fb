"""Find the pipelines that a dataset *holds* in attributes, whether it runs them or not.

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

    A twin must be able to take the pipeline's place. So `train_augment` is no twin if it returns a
    PIL image, for a shared `to_tensor` to finish, while the pipeline returns a float tensor.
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
    # `twins` also pairs two pipelines of any names if both are used. Marking these as unused leaves
    # only the pairs whose names say so, such as "train_transform" and "val_transform".
    pipelines = {attribute.name: attribute.pipeline}
    for name, pipeline in attribute.unused.items():
        pipelines[name] = replace(pipeline, is_used=False)
    names: set[str] = set()
    for pair in twins(pipelines):
        names.update(pair)
    return names


def _kind_of_result(items: Items, pipeline: Pipeline, limits: Limits) -> tuple[str, bool] | None:
    """Return the axes, such as "CHW", of the first item's result, and whether it has floats."""
    trace = Tracer(items, pipeline, limits=limits).trace(0, full_trace=False)
    result = pipeline_result(trace)
    return (result.axes, result.is_float) if result else None


def are_others_edited(attribute: TransformAttribute | None, settings: Settings) -> dict[str, bool]:
    """Return whether each held pipeline but the one in the editor has been edited, by name."""
    if not attribute:
        return {}
    held = {attribute.name: attribute.pipeline, **attribute.unused}
    in_editor = settings.name if settings.name in held else attribute.name
    is_edited = {}
    for name, original in held.items():
        if name != in_editor:
            current = settings.family.get(name, original)  # the web app's copy, if it has one
            is_edited[name] = current.steps != original.steps
    return is_edited


def left_unedited(attribute: TransformAttribute | None, settings: Settings) -> list[str]:
    """Return the held pipelines that are unchanged, though the one in the editor is edited."""
    if not attribute:
        return []
    original = attribute.unused.get(settings.name, attribute.pipeline)
    if settings.pipeline.steps == original.steps:
        return []
    is_edited = are_others_edited(attribute, settings)
    return [name for name in is_edited if not is_edited[name]]
