"""The edits that a rule can propose as the fix of a violation.

An edit is a function `edit(steps, index)`. It changes the list of a pipeline's steps in place, and
returns whether it could. `index` is that of the step to blame, or `len(steps)` if no step is to
blame.

Some functions here are edits, such as `remove`. Others return an edit, such as `insert("v2.RGB")`.
These return a `partial` and not a closure, so that a worker process can pickle the edit.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from vistx.errors import VistxError
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.pipelines.step import AnyStep, BadStep, Step, library_of, walk_steps
from vistx.records.finding import Edit, PlacedEdit
from vistx.records.schema import IGNORE
from vistx.rules.violation import Violation
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import ColorEffect, Effect, NormalizeEffect
from vistx.steps.params import join_fill, split_fill


def placed_edits(pipeline: Pipeline, violations: Iterable[Violation]) -> tuple[PlacedEdit, ...]:
    """Return the violations' edits, each with the index of the step that it applies to.

    An edit for the input or the result is placed after the last step. An edit for a step that is
    not in the pipeline, such as the dataset's own code, is left out.
    """
    numbers = step_numbers(pipeline)
    placed = []
    for violation in violations:
        if not violation.edit:
            continue
        if violation.number:
            # `number` counts only the enabled steps, and both numbers count from 1.
            index = numbers[violation.number - 1] - 1
            placed.append(PlacedEdit(violation.edit, index))
        elif not violation.position:
            placed.append(PlacedEdit(violation.edit, len(pipeline.steps)))
    return tuple(placed)


def with_edits(pipeline: Pipeline, edits: Iterable[PlacedEdit]) -> Pipeline:
    """Return the pipeline with as many of the edits as can be made."""
    steps = list(pipeline.steps)
    # From the end, since an edit may insert a step.
    for edit, place in sorted(edits, key=lambda placed: -placed.place):
        edit(steps, place)
    return replace(pipeline, steps=tuple(steps))


def change(title: str, to: str | None = None, **args: object) -> Edit:
    """Return an edit that sets arguments of the step to blame.

    Args:
        title: The name of the step's class. In a container, each step of that name is changed.
        to: The catalog name of a class to replace the step with, such as "vistx.Letterbox". The
            arguments that this class also has are kept.
        **args: The arguments to set.
    """
    return partial(_change, title, to, args)


def _change(
    title: str, to: str | None, args: dict[str, object], steps: list[AnyStep], index: int
) -> bool:
    if index == len(steps):  # the step to blame is none of the pipeline's
        return False
    old = steps[index]
    steps[index] = _changed(old, title, to, args)
    return steps[index] != old


def _changed(step: AnyStep, title: str, to: str | None, args: dict[str, object]) -> AnyStep:
    """Return the step as `change` describes, or unchanged if the new arguments are invalid."""
    if not isinstance(step, Step):
        return step
    if step.inner:
        inner = tuple(_changed(child, title, to, args) for child in step.inner)
        return Step.from_args(step.transform, dict(step.args) | {"transforms": inner}, step.enabled)
    if step.title != title:
        return step

    transform = to or step.transform
    kept = {key: value for key, value in step.args if key in CATALOG[transform].params}
    new = kept | args
    if "fill" in args:
        # A new fill for images must not discard the fill for label masks.
        _, new_label_fill = split_fill(args["fill"])
        _, old_label_fill = split_fill(kept.get("fill"))
        if new_label_fill is None:
            new["fill"] = join_fill(args["fill"], old_label_fill)
    try:
        return Step.from_args(transform, new, step.enabled)
    except VistxError:
        return step


def insert(name: str, **args: object) -> Edit:
    """Return an edit that inserts a step before the one to blame, or else at the end.

    `name` is a catalog name such as "v2.ToTensor". A pipeline of v1 steps gets the v1 class.
    """
    return partial(_insert, name, args)


def _insert(name: str, args: dict[str, object], steps: list[AnyStep], index: int) -> bool:
    name_in_v1 = name.replace("v2.", "v1.")
    if library_of(steps) == "v1" and name_in_v1 in CATALOG:
        name = name_in_v1
    steps.insert(index, Step.from_args(name, args))
    return True


def pad_first(size: tuple[int, int]) -> Edit:
    """Return an edit that pads to a crop's size before the crop, with each image's background."""
    return insert("vistx.PadToSize", size=size, fill="border")


def append(name: str) -> Edit:
    """Return an edit that adds a step at the end, whichever step is to blame."""
    return partial(_append, name)


def _append(name: str, steps: list[AnyStep], index: int) -> bool:
    end = len(steps)
    if steps and steps[-1].title == "ToPureTensor":  # it strips the types that mark boxes
        end -= 1
    return _insert(name, {}, steps, end)


def fill_labels(title: str) -> Edit:
    """Return an edit that makes a step pad label masks with the ignore index."""
    return partial(_fill_labels, title)


def _fill_labels(title: str, steps: list[AnyStep], index: int) -> bool:
    image_fill = None
    for step in walk_steps(steps[index : index + 1]):
        if isinstance(step, Step) and step.title == title:
            image_fill, _ = split_fill(dict(step.args).get("fill"))
            break
    fill = join_fill(image_fill or 0, IGNORE)
    return change(title, fill=fill)(steps, index)


def remove(steps: list[AnyStep], index: int) -> bool:
    """Disable the step, unless it is a container or could not be built."""
    step = steps[index]
    if step.inner or isinstance(step, BadStep):
        return False
    steps[index] = replace(step, enabled=False)
    return True


def to_tensor_first(steps: list[AnyStep], index: int) -> bool:
    """Move a later ToTensor before the step, or else put a new one there."""
    for later in range(index, len(steps)):
        if steps[later].title == "ToTensor":
            steps.insert(index, steps.pop(later))
            return True
    return _insert("v2.ToTensor", {}, steps, index)


def colors_before_normalize(steps: list[AnyStep], index: int) -> bool:
    """Move the step, and every later colour step, before the first Normalize.

    The later steps make the same mistake, but only the first of them is reported.
    """
    normalizing = _places_with(NormalizeEffect, steps, range(index))
    if not normalizing:
        return False
    later = _places_with(ColorEffect, steps, range(index + 1, len(steps)))
    for new_place, place in enumerate([index, *later], start=normalizing[0]):
        steps.insert(new_place, steps.pop(place))
    return True


def _places_with(effect: type[Effect], steps: list[AnyStep], places: range) -> list[int]:
    return [place for place in places if _has_effect(steps[place], effect)]


def _has_effect(step: AnyStep, effect: type[Effect]) -> bool:
    """Return whether the step, or any step inside it, has this kind of effect."""
    for inner in walk_steps([step]):
        if isinstance(inner, Step) and isinstance(inner.entry.effect, effect):
            return True
    return False


def scale_earlier(steps: list[AnyStep], index: int) -> bool:
    """Set `scale=True` on the nearest earlier ToDtype that lacks it."""
    scale = change("ToDtype", scale=True)
    return any(scale(steps, earlier) for earlier in reversed(range(index)))
