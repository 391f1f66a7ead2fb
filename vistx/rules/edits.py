"""The edits that fix a pipeline. Each is a partial, so that a worker process can send it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from vistx.errors import VistxError
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.pipelines.step import AnyStep, BadStep, Step, library_of, walk
from vistx.records.finding import Edit, PlacedEdit
from vistx.records.schema import IGNORE
from vistx.rules.violation import Violation
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import ColorEffect, Effect, NormalizeEffect
from vistx.steps.params import join_fill, split_fill


def placed_edits(pipeline: Pipeline, violations: Iterable[Violation]) -> tuple[PlacedEdit, ...]:
    """Return the edits of those violations that lie in a step of the pipeline, or in its result."""
    numbers = step_numbers(pipeline)
    placed = []
    for violation in violations:
        if violation.edit and violation.number:
            placed.append(PlacedEdit(violation.edit, numbers[violation.number - 1] - 1))
        elif violation.edit and not violation.position:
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
    """Set arguments of the step, or of those inside it with this title. `to` is another class."""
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
    if not isinstance(step, Step):
        return step
    if step.inner:
        inner = tuple(_changed(each, title, to, args) for each in step.inner)
        return Step.checked(step.transform, dict(step.args) | {"transforms": inner}, step.enabled)
    if step.title != title:
        return step

    transform = to or step.transform
    kept = {key: value for key, value in step.args if key in CATALOG[transform].params}
    new = kept | args
    if "fill" in args:
        _, new_label_fill = split_fill(args["fill"])
        _, old_label_fill = split_fill(kept.get("fill"))
        if new_label_fill is None:
            new["fill"] = join_fill(args["fill"], old_label_fill)
    try:
        return Step.checked(transform, new, step.enabled)
    except VistxError:
        return step


def insert(name: str, **args: object) -> Edit:
    """Put a step before the one to blame, or at the end if the finding is about the result."""
    return partial(_insert, name, args)


def _insert(name: str, args: dict[str, object], steps: list[AnyStep], index: int) -> bool:
    name_in_v1 = name.replace("v2.", "v1.")
    if library_of(steps) == "v1" and name_in_v1 in CATALOG:
        name = name_in_v1
    steps.insert(index, Step.checked(name, args))
    return True


def pad_first(size: tuple[int, int]) -> Edit:
    """Pad to the size of a crop before it, with each image's own background."""
    return insert("vistx.PadToSize", size=size, fill="border")


def append(name: str) -> Edit:
    """Put a step at the end, whichever is to blame."""
    return partial(_append, name)


def _append(name: str, steps: list[AnyStep], index: int) -> bool:
    end = len(steps)
    if steps and steps[-1].title == "ToPureTensor":  # after which nothing is a box
        end -= 1
    return _insert(name, {}, steps, end)


def fill_labels(title: str) -> Edit:
    """Have the step pad label masks with the ignore index, and images as it does now."""
    return partial(_fill_labels, title)


def _fill_labels(title: str, steps: list[AnyStep], index: int) -> bool:
    image_fill = None
    for step in walk(steps[index : index + 1]):
        if isinstance(step, Step) and step.title == title:
            image_fill, _ = split_fill(dict(step.args).get("fill"))
            break
    return _change(title, None, {"fill": join_fill(image_fill or 0, IGNORE)}, steps, index)


def remove(steps: list[AnyStep], index: int) -> bool:
    """Switch the step off, unless it holds others."""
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
    """Move the step before Normalize, with the later colour steps whose mistake it hides."""
    normalizing = [place for place in range(index) if _holds(steps[place], NormalizeEffect)]
    if not normalizing:
        return False
    later = [place for place in range(index + 1, len(steps)) if _holds(steps[place], ColorEffect)]
    for new_place, place in enumerate([index, *later], normalizing[0]):
        steps.insert(new_place, steps.pop(place))
    return True


def _holds(step: AnyStep, effect: type[Effect]) -> bool:
    known = [each for each in walk([step]) if isinstance(each, Step)]
    return any(isinstance(each.entry.effect, effect) for each in known)


def scale_earlier(steps: list[AnyStep], index: int) -> bool:
    """Have the last ToDtype before the step scale its values."""
    scale = change("ToDtype", scale=True)
    return any(scale(steps, earlier) for earlier in reversed(range(index)))
