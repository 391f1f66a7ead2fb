"""Keep count of the items' outputs: each one's role, its shapes, and whether it is checked."""

from array import array
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from vistx.analysis.pairs.comparison import Standing
from vistx.analysis.tracer import Tracer
from vistx.data.outputs.fields import hides_picture
from vistx.records.coverage import CoveredOutput
from vistx.records.item import Certainty, Output, Role
from vistx.records.layout import is_image
from vistx.rules.checked_set import Results
from vistx.rules.labels.alignment.labels import Alignment
from vistx.rules.labels.alignment.target_images import ImagePairs
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.traced import TracedImage

# An item may be a dict with keys of its own, such as ids. Those past so many are counted as one.
_MAX_PATHS = 500
_FURTHER_PATHS = "[...]"


class Omission(Enum):
    """Why an output was not checked, in the words of `Coverage`."""

    NO_RULE = "no rule judges it"
    NOT_RUN = "not every step was run"
    SAMPLED = "in a large set, a sample is followed"
    NOT_FOLLOWED = "vistx could not follow it"
    NOT_PLACED = "vistx could not tell where it should lie"
    NOT_FIRST = "only an image's first is"
    NEEDS_MODEL = "that takes a classifier as the model"


class SeenOutput(NamedTuple):
    """One value of one item, without the value.

    Attributes:
        path: Where the item holds it.
        role: What it is taken for.
        description: The same in words.
        is_guessed: Whether that is a guess.
        is_plain: Whether it is a class, a text or a few numbers, and no picture or label of one.
        omission: Why it was not checked, or None if it was.
        shape: The (C, H, W) of an image that got through the pipeline.
        holds_measurements: Whether it is depth, flow or the like.
        numbers: The steps of the editable pipeline that an image went through.
    """

    path: str
    role: Role
    description: str
    is_guessed: bool = False
    is_plain: bool = False
    omission: Omission | None = None
    shape: tuple[int, int, int] | None = None
    holds_measurements: bool = False
    numbers: frozenset[int] = frozenset()


def seen_outputs(images: Sequence[TracedImage]) -> list[SeenOutput]:
    """Return every output of the item that these images are of, the main image first."""
    by_path = {image.path: image for image in images}
    seen = []
    for output in images[0].trace.record.outputs.values():
        is_guessed = output.certainty is Certainty.GUESSED
        is_plain = output.role in (Role.CLASS, Role.OTHER) and not _is_pictorial(output.value)
        each = SeenOutput(output.path, output.role, output.description, is_guessed, is_plain)
        if output.path in by_path:
            seen.append(_with_result(each, by_path[output.path]))
        else:
            seen.append(
                each._replace(omission=_omission_of(output, by_path.get(output.image_path or "")))
            )
    return seen


def _is_pictorial(value: object) -> bool:
    return is_image(value) or hides_picture(value)


def _with_result(output: SeenOutput, image: TracedImage) -> SeenOutput:
    result = image.result
    if not result:
        return output._replace(omission=Omission.NOT_RUN)
    standings = image.state(ImagePairs).by_path.get(image.path)
    if standings and Standing.NOT_FOLLOWED in standings.counts:
        output = output._replace(omission=Omission.NOT_PLACED)
    return output._replace(
        shape=(result.channels, *result.size),
        holds_measurements=image.holds_measurements,
        numbers=frozenset(stage.number for stage in image.trace.steps if stage.number),
    )


def _omission_of(output: Output, owner: TracedImage | None) -> Omission | None:
    """Return why the rules of labels have passed an output over, if they have."""
    if output.role is Role.OTHER:
        return Omission.NO_RULE
    if output.role is Role.IMAGE or owner is None:
        return Omission.NOT_FOLLOWED
    if not owner.result:
        return Omission.NOT_RUN
    image = owner.shared(LabelledImage)
    if output.role is Role.CLASS:
        is_of_boxes = any(each.role is Role.BOXES for each in image.outputs)
        return None if is_of_boxes and isinstance(output.value, Sized) else Omission.NEEDS_MODEL
    if output.role is not Role.BOXES and not owner.is_fully_traced:
        return Omission.SAMPLED
    if output.role is Role.LABEL_MASK:
        followed = [history.last.stage for history in image.masks]
        omission = (
            None if output.stages and output.stages[-1] in followed else Omission.NOT_FOLLOWED
        )
    else:
        omission = _omission_of_coordinates(output, image)
    if (
        omission is None
        and owner.is_fully_traced
        and not owner.shared(Alignment).has_followed(output)
    ):
        return Omission.NOT_PLACED
    return omission


def _omission_of_coordinates(output: Output, image: LabelledImage) -> Omission | None:
    if output is not next(each for each in image.outputs if each.role is output.role):
        return Omission.NOT_FIRST
    found = None
    if image.final:
        found = image.final.boxes if output.role is Role.BOXES else image.final.points
    is_empty = isinstance(output.value, Sized) and not len(output.value)
    return None if found is not None or is_empty else Omission.NOT_FOLLOWED


@dataclass
class _Counted:
    """How many items have an output with one role, and why it was not checked in some."""

    first: SeenOutput
    items: int = 0
    omissions: dict[Omission, int] = field(default_factory=dict)


@dataclass
class _Shapes:
    """The index, channels, height and width of one image of each item, one after another."""

    holds_measurements: bool
    rows: "array[int]" = field(default_factory=lambda: array("i"))
    numbers: set[int] = field(default_factory=set)


class OutputCounts:
    """The outputs of all the items so far. It grows by four numbers for each image."""

    def __init__(self) -> None:
        self._counted: dict[tuple[str, str], _Counted] = {}  # by path and description
        self._shapes: dict[str, _Shapes] = {}

    def add(self, index: int, outputs: Sequence[SeenOutput]) -> None:
        for output in outputs:
            key = (output.path, output.description)
            if key not in self._counted and len(self._counted) >= _MAX_PATHS:
                key = (_FURTHER_PATHS, output.description)
            counted = self._counted.setdefault(key, _Counted(output))
            counted.items += 1
            if output.omission:
                counted.omissions[output.omission] = counted.omissions.get(output.omission, 0) + 1
            if output.shape and key[0] == output.path:
                shapes = self._shapes.setdefault(output.path, _Shapes(output.holds_measurements))
                shapes.rows.extend((index, *output.shape))
                shapes.numbers |= output.numbers

    def results(self, tracer: Tracer) -> list[Results]:
        """Return the shapes of each image, the main one first."""
        results = []
        for path, shapes in self._shapes.items():
            rows = np.array(shapes.rows).reshape(-1, 4)
            rows = rows[rows[:, 0].argsort()]
            results.append(
                Results(tracer, path, shapes.holds_measurements, rows[:, 0], rows[:, 1:])
            )
        return results

    @property
    def image_paths(self) -> list[str]:
        return list(self._shapes)

    def has_several_alike(self, path: str) -> bool:
        """Return whether another output of the items has the role of the one at this path."""
        outputs = [counted.first for counted in self._counted.values()]
        roles = {output.role for output in outputs if output.path == path}
        return any(output.role in roles and output.path != path for output in outputs)

    def paths_through(self, number: int) -> set[str]:
        """Return the images that go through a step of the editable pipeline."""
        return {path for path, shapes in self._shapes.items() if number in shapes.numbers}

    def covered(self, pairs: ImagePairs, *, has_classifier: bool) -> tuple[CoveredOutput, ...]:
        """Return the outputs as `Coverage` lists them."""
        covered = []
        for (path, description), counted in self._counted.items():
            omissions = dict(counted.omissions)
            if has_classifier:
                omissions.pop(Omission.NEEDS_MODEL, None)
            is_guessed = counted.first.is_guessed
            standings = pairs.by_path.get(path)
            if standings and counted.first.role is Role.IMAGE:
                description += f", {standings.description(counted.items)}"
                is_guessed |= standings.is_guessed
                if not standings.is_target:
                    omissions.pop(Omission.NOT_PLACED, None)
            if path in pairs.in_stacks:
                description += f", {pairs.in_stacks[path].description_as_stack}"
            checked = counted.items - sum(omissions.values())
            why_not = "; ".join(omission.value for omission in omissions)
            each = CoveredOutput(path, description, is_guessed, counted.items, checked, why_not)
            covered.append(each._replace(is_plain=counted.first.is_plain))
        return tuple(covered)
