"""The edits that fix a pipeline. Each is a partial, so that a worker process can send it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from vistx.checks.finding import Edit, Mistake, PlacedEdit
from vistx.data.schema import IGNORE
from vistx.errors import VistxError
from vistx.pipelines.pipeline import Pipeline, step_numbers
from vistx.pipelines.step import AnyStep, BadStep, Step, library_of, walk
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import Color, Effect, Normalize
from vistx.steps.params import joined_fill, split_fill


def placed_edits(pipeline: Pipeline, mistakes: Iterable[Mistake]) -> tuple[PlacedEdit, ...]:
    """Return the edits of those mistakes that lie in a step of the pipeline, or in its result."""
    numbers = step_numbers(pipeline)
    placed = []
    for mistake in mistakes:
        if mistake.edit and mistake.number:
            placed.append(PlacedEdit(mistake.edit, numbers[mistake.number - 1] - 1))
        elif mistake.edit and not mistake.position:
            placed.append(PlacedEdit(mistake.edit, len(pipeline.steps)))
    return tuple(placed)


def with_edits(pipeline: Pipeline, edits: Iterable[PlacedEdit]) -> Pipeline:
    """Return the pipeline with as many of the edits as can be made."""
    steps = list(pipeline.steps)
    # From the end, since an edit may insert a step.
    for edit, place in sorted(edits, key=lambda placed: -placed.place):
        edit(steps, place)
    return replace(pipeline, steps=tuple(steps))


def change(title: str, to: str | None = None, **args: object) -> Edit:
    """Set arguments of the step, or of those inside it with this title; `to` is another class."""
    return partial(_change, title, to, args)


def insert(name: str, **args: object) -> Edit:
    """Before the step; at the end, for a finding about the result."""
    return partial(_insert, name, args)


def append(name: str) -> Edit:
    """At the end, whichever step is to blame."""
    return partial(_append, name)


def _append(name: str, steps: list[AnyStep], index: int) -> bool:
    is_bare = bool(steps) and steps[-1].title == "ToPureTensor"  # after which nothing is a box
    return _insert(name, {}, steps, len(steps) - is_bare)


def fill_labels(title: str) -> Edit:
    return partial(_fill_labels, title)


def _fill_labels(title: str, steps: list[AnyStep], index: int) -> bool:
    fills = (
        dict(x.args).get("fill")
        for x in walk(steps[index : index + 1])
        if isinstance(x, Step) and x.title == title
    )
    return _change(
        title, None, {"fill": joined_fill(split_fill(next(fills, 0))[0] or 0, IGNORE)}, steps, index
    )


def remove(steps: list[AnyStep], index: int) -> bool:
    if (step := steps[index]).inner or isinstance(step, BadStep):
        return False
    steps[index] = replace(step, enabled=False)
    return True


def _change(
    title: str, to: str | None, args: dict[str, object], steps: list[AnyStep], index: int
) -> bool:
    def changed(step: AnyStep) -> AnyStep:
        if not isinstance(step, Step):
            return step
        if step.inner:
            inner = {"transforms": tuple(map(changed, step.inner))}
            return Step.checked(step.transform, dict(step.args) | inner, step.enabled)
        if step.title == title:
            params = CATALOG[to or step.transform].params
            kept = {key: value for key, value in step.args if key in params}
            new = kept | args
            if (
                "fill" in args and split_fill(args["fill"])[1] is None
            ):  # that of the label mask stays
                new["fill"] = joined_fill(args["fill"], split_fill(kept.get("fill"))[1])
            with suppress(VistxError):
                return Step.checked(to or step.transform, new, step.enabled)
        return step

    if index == len(steps):  # the step to blame is none of the pipeline's
        return False
    old, steps[index] = steps[index], changed(steps[index])
    return steps[index] != old


def _insert(name: str, args: dict[str, object], steps: list[AnyStep], index: int) -> bool:
    in_v1 = name.replace("v2.", "v1.")
    is_v1 = library_of(steps) == "v1" and in_v1 in CATALOG
    steps.insert(index, Step.checked(in_v1 if is_v1 else name, args))
    return True


def to_tensor_first(steps: list[AnyStep], index: int) -> bool:
    later = [n for n in range(index, len(steps)) if steps[n].title == "ToTensor"]
    if not later:
        return _insert("v2.ToTensor", {}, steps, index)
    steps.insert(index, steps.pop(later[0]))
    return True


def colors_before_normalize(steps: list[AnyStep], index: int) -> bool:
    """This step, and the colour steps after it, whose mistake its clamping hides."""

    def holds(step: AnyStep, effect: type[Effect]) -> bool:
        return any(isinstance(x, Step) and isinstance(x.entry.effect, effect) for x in walk([step]))

    earlier = [n for n in range(index) if holds(steps[n], Normalize)]
    moved = [index, *(n for n in range(index + 1, len(steps)) if holds(steps[n], Color))]
    for count, place in enumerate(moved if earlier else ()):
        steps.insert(earlier[0] + count, steps.pop(place))
    return bool(earlier)


def scale_earlier(steps: list[AnyStep], index: int) -> bool:
    return any(change("ToDtype", scale=True)(steps, earlier) for earlier in range(index)[::-1])
