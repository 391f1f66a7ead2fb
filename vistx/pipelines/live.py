"""Take a transform object apart: steps of the catalog become data, and the others stay live."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from vistx.errors import VistxError, warnings_ignored
from vistx.limits import LOCAL
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.step import AnyStep, CustomStep, Step, walk
from vistx.steps.adapters import adapter_of, flatten
from vistx.steps.catalog import entry_of
from vistx.steps.effects import Transform
from vistx.steps.entry import Entry
from vistx.steps.params import to_json_value

_LONGEST_CODE = 200


def as_pipelines(transform: Transform, *, has_targets: bool = False) -> dict[str, Pipeline]:
    """Of a Pipeline, a callable, or a dict of either. One that comes alone has no name."""
    if not isinstance(transform, Mapping):
        return {"": as_pipeline(transform, has_targets=has_targets)}
    if not transform:
        raise VistxError("a dict of transforms needs at least one, got none")
    return {str(k): as_pipeline(x, has_targets=has_targets) for k, x in transform.items()}


def as_pipeline(transform: Transform, *, has_targets: bool = False) -> Pipeline:
    """Unless it will be given targets, a step that needs targets becomes text."""
    if transform is None or isinstance(transform, Pipeline):
        return transform or Pipeline()
    if not callable(transform):
        hint = "; put a list of steps in Compose" * isinstance(transform, list | tuple)
        raise VistxError(
            "transform must be a callable, a vistx.Pipeline or a dict of them"
            f"{hint}, got {type(transform).__name__}"
        )
    steps = tuple(_as_step(step, has_targets) for step in flatten(transform))
    check_length(len(list(walk(steps))), LOCAL)
    return Pipeline(steps)


def for_images_alone(pipeline: Pipeline) -> Pipeline:
    """With each step of the catalog that needs targets as text."""

    def runnable(step: AnyStep) -> AnyStep:
        if isinstance(step, Step) and step.entry.needs_targets:
            note = step.entry.adapter.explain_missing_targets(step.build())
            return CustomStep(f"{step.title}()", note=note, enabled=step.enabled)
        return step

    return _mapped(runnable, pipeline)


def without_paths(pipeline: Pipeline) -> Pipeline:
    """For strangers' eyes. A custom step whose `repr` may hold a path keeps only its name."""

    def named(step: AnyStep) -> AnyStep:
        if isinstance(step, CustomStep) and {"/", "\\"} & set(step.code):
            return replace(step, code=f"{step.title if step.title.isidentifier() else 'step'}(…)")
        return step

    return _mapped(named, pipeline)


def _mapped(change: Callable[[AnyStep], AnyStep], pipeline: Pipeline) -> Pipeline:
    """With each step changed that holds no others."""

    def changed(step: AnyStep) -> AnyStep:
        if not (isinstance(step, Step) and step.inner):
            return change(step)
        inner = {"transforms": tuple(map(changed, step.inner))}
        return replace(step, args=tuple((dict(step.args) | inner).items()))

    return replace(pipeline, steps=tuple(map(changed, pipeline.steps)))


def live_objects(pipelines: Iterable[Pipeline]) -> dict[str, object]:
    every = (step for pipeline in pipelines for step in walk(pipeline.steps, disabled=True))
    return {x.token: x.live for x in every if isinstance(x, CustomStep) and x.is_live}


def _as_step(transform: Transform, has_targets: bool) -> AnyStep:
    if (entry := entry_of(type(transform))) and (has_targets or not entry.needs_targets):
        with suppress(VistxError, AttributeError):
            step = Step.checked(entry.name, _arguments(entry, transform, has_targets))
            # Only a step that is built back whole may stand for the user's.
            if _state(entry, step.build()) == _state(entry, transform):
                return step
    if not has_targets:
        note = adapter_of(type(transform)).explain_missing_targets(transform)
        if note:
            return CustomStep(_describe(transform), note=note)
    return CustomStep(_describe(transform), token=secrets.token_hex(8), live=transform)


def _arguments(entry: Entry, transform: Transform, has_targets: bool) -> dict[str, object]:
    return {
        key: tuple(_as_step(step, has_targets) for step in transform.transforms)
        if key == "transforms"
        else param.from_argument(entry.adapter.argument_of(transform, key))
        for key, param in entry.params.items()
    }


def _state(entry: Entry, transform: Transform) -> dict[str, object]:
    """What it holds, with equal spellings made the same, but for the steps inside it."""
    state = {}
    for key, value in entry.adapter.state(transform).items():
        if key in entry.params and key != "transforms":
            value = entry.params[key].from_argument(value)
        elif key == "transforms":
            continue
        value = to_json_value(value)
        state[key] = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    return state


def _describe(transform: Transform) -> str:
    if name := getattr(transform, "__name__", None):
        return str(name).strip("<>")
    with suppress(Exception), warnings_ignored():  # it may be half built
        if not (text := " ".join(repr(transform).split())).startswith("<"):
            return text[:_LONGEST_CODE]
    return f"{type(transform).__name__}()"
