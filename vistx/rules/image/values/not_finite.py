"""not-finite: a result holds NaN or infinity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import PIL.Image
import torch

from vistx.data.outputs.targets import as_numbers
from vistx.records.finding import Level
from vistx.records.item import Output, Role
from vistx.records.layout import shape_of
from vistx.records.sample import Sample
from vistx.records.stage import Stage
from vistx.rules.batch.checked_batch import CheckedBatch
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.blank_result import BlankResult
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Occurrences, Violation
from vistx.wording import capitalize_first

_HARM = "values that are NaN or infinite, which spread to every weight."
_REPLACE = "If they mark missing data, replace them, as numpy.nan_to_num does."
# The rows of a table of boxes. In other targets, NaN may stand for a missing label.
_BOX_ROWS = ((4,), (5,), (6,))
# Of the items. In fewer, keypoints that are all NaN may mark an object that is out of sight.
_MOSTLY = 0.5


class _Case(Enum):
    STORED = auto()
    MEASUREMENTS = auto()
    NO_MEASUREMENT = auto()
    PART_OF_MASK = auto()
    WHOLE_MASK = auto()
    NO_KEYPOINT = auto()


@dataclass(frozen=True)
class _InTarget:
    name: str


class NotFinite(Rule):
    code = "not-finite"
    level = Level.ERROR
    scope = Scope.ITEM
    supersedes = (BlankResult,)
    judges_joined = True
    docs = Docs(
        summary="An image or its labels hold NaN or infinity.",
        finds="""
            Any image of an item, any frame of a clip, or a table of boxes holds NaN or infinity.
            The finding blames the last step that was given finite values. In depth, flow or the
            like beside the main image it is a note, and a warning if no value at all is finite.

            A label mask with no finite value is an error, and one with some a note. Keypoints of
            which none is finite are a note, and a warning if that is so in most items.
        """,
        why="One such value makes the loss NaN, and after one update every weight.",
        example="""
            import torch, vistx

            def stretch(image):
                return (image - image.min()) / (image.max() - image.min())

            images = [torch.rand(3, 32, 32), torch.zeros(3, 32, 32)]
            findings = vistx.diagnose(stretch, images)
        """,
        fix="""
            def stretch(image):
                return (image - image.min()) / (image.max() - image.min() + 1e-8)

            findings = vistx.diagnose(stretch, images)
        """,
        leaves_alone="""
            Single keypoints, classes, scores and other targets, in which NaN may mark a missing
            label.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        if image.join:
            yield from _check_joined(image, image.join.output)
        if not image.result:
            return
        if not _is_finite(image.result):
            if _is_target_map(image):
                yield _missing_values(image.result)
            else:
                yield from _blamed(image)
        for name, target in image.result.targets.items():
            if shape_of(target)[1:] in _BOX_ROWS and not _are_finite(target):
                message = f"The target {name!r} has values that are NaN or infinite."
                fix = "Look for a missing value in its annotation, or for a width or a height of 0."
                paths = tuple(label.path for label in image.labels if label.name == name)
                yield Violation(NotFinite, None, message, fix, case=_InTarget(name), labels=paths)
        for label in image.labels:
            if label.role is Role.LABEL_MASK and not _are_finite(label.value):
                yield _in_label_mask(label).about(label.path)
            elif label.role is Role.KEYPOINTS and has_no_finite_point(label):
                yield _in_keypoints().about(label.path)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        for each in seen:
            is_usual = each.count > _MOSTLY * checked.count
            if each.violation.case is _Case.NO_KEYPOINT and is_usual:
                yield each.reworded(level=Level.WARNING)
            else:
                yield each

    def explains(self, violation: Violation, other: Violation) -> bool:
        return not violation.labels and super().explains(violation, other)

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.made_by_collating(self.check_image)


def _is_target_map(image: TracedImage) -> bool:
    return image.holds_measurements and not image.is_main


def _missing_values(result: Sample) -> Violation:
    fix = "If they mark missing data, pick the finite ones before the loss: a mask of 0 keeps NaN."
    if np.isfinite(result.values()).any():
        message = "Some values are NaN or infinite."
        return Violation(NotFinite, None, message, fix, level=Level.NOTE, case=_Case.MEASUREMENTS)
    message = "All values are NaN or infinite, so the loss has nothing to learn from."
    fix = "Look at how it is read and scaled, or leave these items out."
    return Violation(NotFinite, None, message, fix, level=Level.WARNING, case=_Case.NO_MEASUREMENT)


def _in_label_mask(mask: Output) -> Violation:
    values = as_numbers(mask.value)
    if values is not None and np.isfinite(values).any():
        message = "Some values of the label mask are NaN or infinite."
        fix = "If they mark unlabelled pixels, give those the index that your loss ignores."
        return Violation(NotFinite, None, message, fix, level=Level.NOTE, case=_Case.PART_OF_MASK)
    message = f"The label mask has only {_HARM}"
    fix = "Look for a division by its largest value, which is 0 in an empty mask."
    return Violation(NotFinite, None, message, fix, case=_Case.WHOLE_MASK)


def has_no_finite_point(keypoints: Output) -> bool:
    values = as_numbers(keypoints.value)
    if values is None or not values.size or not values.ndim:
        return False
    if values.shape[-1] == 3:
        values = values[..., :2]  # the third number is a point's visibility
    return not np.isfinite(values).any()


def _in_keypoints() -> Violation:
    message = "All the keypoints are NaN or infinite, so the loss has nothing to learn from."
    fix = "Unless they are all out of sight, look at how they are read and scaled."
    return Violation(NotFinite, None, message, fix, level=Level.NOTE, case=_Case.NO_KEYPOINT)


def _check_joined(image: TracedImage, output: TracedImage) -> Iterator[Violation]:
    """Blame an image whose values are still in the output that it went into."""
    if not output.result or _is_target_map(output) or _has_finite_end(image.trace.stages):
        return
    if not _is_finite(output.result):
        yield from _blamed(image)


def _has_finite_end(stages: Sequence[Stage]) -> bool:
    sample = stages[-1].sample
    return sample is None or _is_finite(sample)


def _blamed(image: TracedImage) -> Iterator[Violation]:
    """Blame the last step that was given finite values, or else what was read."""
    for run in reversed(image.image_runs):
        if not _is_finite(run.before):
            continue
        if all(map(_has_finite_end, run.stage.joined)):  # or else the image that joins is blamed
            fix = (
                "Look for a division by a range or a deviation of 0, for the logarithm or root of "
                "a value of 0 or less, or for an overflow of float16."
            )
            yield Violation(
                NotFinite, run.position, f"{capitalize_first(run.name)} makes {_HARM}", fix
            )
        return
    if image.item.path:
        yield Violation(NotFinite, LOADING, f"The file holds {_HARM}", _REPLACE, case=_Case.STORED)
    else:
        fix = f"Look at how the data was prepared. {_REPLACE}"
        yield Violation(NotFinite, LOADING, f"Before any step, the image has {_HARM}", fix)


def _is_finite(sample: Sample) -> bool:
    """Look at every frame and every part, where `Sample.values` has only one."""
    return all(_are_finite(part.image) for part in sample.parts)


def _are_finite(values: object) -> bool:
    if isinstance(values, PIL.Image.Image) and values.mode == "F":
        values = np.asarray(values)
    elif isinstance(values, torch.Tensor) and values.is_floating_point():
        # NumPy is several times quicker at this than torch, but has no bfloat16.
        floats = values.float() if values.dtype == torch.bfloat16 else values
        values = floats.numpy(force=True)
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return bool(np.isfinite(values).all())
    return True
