"""Convert a user's transform object into a Pipeline.

The *catalog* (`vistx.steps.catalog`) is the table of the transforms that vistx can construct. If it
can rebuild a transform exactly, the transform becomes a `Step`, whose arguments can be edited. Any
other transform becomes a *live* `CustomStep`, which keeps the user's object and runs it unchanged.
A transform that cannot run here becomes a *placeholder*: a `CustomStep` with no object.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from vistx.errors import VistxError, warnings_ignored
from vistx.limits import LOCAL
from vistx.pipelines.pipeline import Pipeline, check_length
from vistx.pipelines.step import MAX_CODE_LENGTH, AnyStep, CustomStep, Step, walk_steps
from vistx.steps.adapters import adapter_of, flatten
from vistx.steps.catalog import entry_of
from vistx.steps.effects import Transform
from vistx.steps.entry import Entry
from vistx.steps.params import to_json_value

# JSON cannot hold a user's object, so it holds a random token by which the object is found again.
# With this many bytes, no token matches one that another process has saved.
_TOKEN_BYTES = 8


def as_pipelines(transform: Transform, *, has_targets: bool = False) -> dict[str, Pipeline]:
    """Convert a Pipeline, a callable or a dict of either into pipelines by name.

    A transform that does not come in a dict gets the name "". `as_pipeline` explains `has_targets`.
    """
    if not isinstance(transform, Mapping):
        return {"": as_pipeline(transform, has_targets=has_targets)}
    if not transform:
        raise VistxError("a dict of transforms needs at least one, got none")

    pipelines = {}
    for name, member in transform.items():
        pipelines[str(name)] = as_pipeline(member, has_targets=has_targets)
    return pipelines


def as_pipeline(transform: Transform, *, has_targets: bool = False) -> Pipeline:
    """Convert a transform into a pipeline.

    Args:
        transform: A callable, a Pipeline, which is returned as it is, or None for no steps.
        has_targets: Whether the images will come with boxes or label masks. If not, a step that
            needs them becomes a placeholder, which does not run.
    """
    if transform is None:
        return Pipeline()
    if isinstance(transform, Pipeline):
        return transform
    if not callable(transform):
        hint = "; put a list of steps in Compose" if isinstance(transform, list | tuple) else ""
        raise VistxError(
            "transform must be a callable, a vistx.Pipeline or a dict of them"
            f"{hint}, got {type(transform).__name__}"
        )

    steps = _as_steps(flatten(transform), has_targets)
    check_length(len(list(walk_steps(steps))), LOCAL)
    return Pipeline(steps)


def _as_steps(transforms: Iterable[Transform], has_targets: bool) -> tuple[AnyStep, ...]:
    return tuple(_as_step(transform, has_targets) for transform in transforms)


def _as_step(transform: Transform, has_targets: bool) -> AnyStep:
    entry = entry_of(type(transform))
    if entry and (has_targets or not entry.needs_targets):
        with suppress(VistxError, AttributeError):
            step = Step.from_args(entry.name, _read_arguments(entry, transform, has_targets))
            # A step may replace the user's object only if building the step gives an equal object.
            if _comparable_state(entry, step.build()) == _comparable_state(entry, transform):
                return step

    if not has_targets:
        note = adapter_of(type(transform)).explain_missing_targets(transform)
        if note:
            return CustomStep(_describe(transform), note=note)
    return CustomStep(_describe(transform), token=secrets.token_hex(_TOKEN_BYTES), live=transform)


def _read_arguments(entry: Entry, transform: Transform, has_targets: bool) -> dict[str, object]:
    """Return the arguments that a transform was made with, as unchecked JSON values."""
    arguments: dict[str, object] = {}
    for name, param in entry.params.items():
        if name == "transforms":
            arguments[name] = _as_steps(transform.transforms, has_targets)
        else:
            arguments[name] = param.from_argument(entry.adapter.argument_of(transform, name))
    return arguments


def _comparable_state(entry: Entry, transform: Transform) -> dict[str, object]:
    """Return a transform's attributes, with one spelling for equal values such as 3 and [3].

    The steps inside a container are left out, since `_as_step` has compared each already.
    """
    state = {}
    for name, value in entry.adapter.state(transform).items():
        if name == "transforms":
            continue
        if name in entry.params:
            value = entry.params[name].from_argument(value)
        value = to_json_value(value)
        if isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        state[name] = value
    return state


def _describe(transform: Transform) -> str:
    """Return one line for a custom step: a function's name, a repr, or else its class's name."""
    name = getattr(transform, "__name__", None)
    if name:
        return str(name).strip("<>")  # as in "<lambda>"

    with suppress(Exception), warnings_ignored():  # the object may be only half built
        text = " ".join(repr(transform).split())
        is_default_repr = text.startswith("<")
        if not is_default_repr:
            return text[:MAX_CODE_LENGTH]
    return f"{type(transform).__name__}()"


def live_objects(pipelines: Iterable[Pipeline]) -> dict[str, object]:
    """Return the objects of all live steps by their tokens, to read their JSON back."""
    objects = {}
    for pipeline in pipelines:
        for step in walk_steps(pipeline.steps, disabled=True):
            if isinstance(step, CustomStep) and step.is_live:
                objects[step.token] = step.live
    return objects


def without_target_steps(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline with a placeholder for each `Step` that needs boxes or masks."""

    def placeholder_if_needed(step: AnyStep) -> AnyStep:
        if isinstance(step, Step) and step.entry.needs_targets:
            note = step.entry.adapter.explain_missing_targets(step.build())
            return CustomStep(f"{step.title}()", note=note, enabled=step.enabled)
        return step

    return replace(pipeline, steps=_map_steps(placeholder_if_needed, pipeline.steps))


def without_paths(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline for a public page, with no slash in the code of any custom step.

    The `repr` of a user's object may hold a path on the server. Such a step keeps only its name.
    """

    def hide_path(step: AnyStep) -> AnyStep:
        if isinstance(step, CustomStep) and ("/" in step.code or "\\" in step.code):
            name = step.title if step.title.isidentifier() else "step"
            return replace(step, code=f"{name}(…)")
        return step

    return replace(pipeline, steps=_map_steps(hide_path, pipeline.steps))


def _map_steps(
    change: Callable[[AnyStep], AnyStep], steps: Iterable[AnyStep]
) -> tuple[AnyStep, ...]:
    """Apply `change` to every step that is not a container, also inside containers."""
    changed: list[AnyStep] = []
    for step in steps:
        if isinstance(step, Step) and step.inner:
            args = dict(step.args)
            args["transforms"] = _map_steps(change, step.inner)
            changed.append(replace(step, args=tuple(args.items())))
        else:
            changed.append(change(step))
    return tuple(changed)
