"""not-finite: a result holds NaN or infinity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import PIL.Image
import torch

from vistx.data.outputs.arrays import as_numbers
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
# A target whose rows have one of these shapes is taken for a table of boxes. In other targets, NaN
# may stand for a missing label.
_BOX_ROWS = ((4,), (5,), (6,))
# Keypoints that are all NaN may mark an object that is out of sight. They are a warning only in
# more than this share of the items.
_MAX_SHARE_WITHOUT_KEYPOINTS = 0.5


class _NotFiniteCase(Enum):
    """The places for NaN or infinity that each get a finding of their own."""

    STORED = auto()  # the image's file
    MEASUREMENTS = auto()  # some values of a depth map or the like
    NO_MEASUREMENT = auto()  # all the values of such a map
    PART_OF_MASK = auto()  # some values of a label mask
    WHOLE_MASK = auto()  # all the values of a label mask
    NO_KEYPOINT = auto()  # all the keypoints


@dataclass(frozen=True)
class _InTarget:
    """This case separates the tables of boxes by name, so that each gets a finding."""

    name: str


class NotFinite(Rule):
    """This rule looks for NaN and infinity in the results, and traces them back to a step."""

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
                yield _in_target_map(image.result)
            else:
                yield from _blame_origin(image)
        yield from _check_box_tables(image, image.result)
        yield from _check_labels(image)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        for found in seen:
            is_usual = found.count > _MAX_SHARE_WITHOUT_KEYPOINTS * checked.count
            if found.violation.case is _NotFiniteCase.NO_KEYPOINT and is_usual:
                yield found.reworded(level=Level.WARNING)
            else:
                yield found

    def explains(self, violation: Violation, other: Violation) -> bool:
        """Let NaN in an image explain a blank result, but not NaN in a label."""
        return not violation.labels and super().explains(violation, other)

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        return batch.check_collate_as_step(self.check_image)


def _check_box_tables(image: TracedImage, result: Sample) -> Iterator[Violation]:
    for name, target in result.targets.items():
        if shape_of(target)[1:] in _BOX_ROWS and not _are_finite(target):
            message = f"The target {name!r} has values that are NaN or infinite."
            fix = "Look for a missing value in its annotation, or for a width or a height of 0."
            paths = tuple(label.path for label in image.labels if label.name == name)
            yield Violation(NotFinite, None, message, fix, case=_InTarget(name), labels=paths)


def _check_labels(image: TracedImage) -> Iterator[Violation]:
    for label in image.labels:
        if label.role is Role.LABEL_MASK and not _are_finite(label.value):
            yield _in_label_mask(label).about(label.path)
        elif label.role is Role.KEYPOINTS and has_no_finite_point(label):
            yield _in_keypoints().about(label.path)


def _is_target_map(image: TracedImage) -> bool:
    """Return whether this is a depth map or the like beside the main image, where NaN is usual."""
    return image.holds_measurements and not image.is_main


def _in_target_map(result: Sample) -> Violation:
    fix = "If they mark missing data, pick the finite ones before the loss: a mask of 0 keeps NaN."
    if np.isfinite(result.values()).any():
        message = "Some values are NaN or infinite."
        return Violation(
            NotFinite, None, message, fix, level=Level.NOTE, case=_NotFiniteCase.MEASUREMENTS
        )
    message = "All values are NaN or infinite, so the loss has nothing to learn from."
    fix = "Look at how it is read and scaled, or leave these items out."
    return Violation(
        NotFinite, None, message, fix, level=Level.WARNING, case=_NotFiniteCase.NO_MEASUREMENT
    )


def _in_label_mask(mask: Output) -> Violation:
    values = as_numbers(mask.value)
    if values is not None and np.isfinite(values).any():
        message = "Some values of the label mask are NaN or infinite."
        fix = "If they mark unlabelled pixels, give those the index that your loss ignores."
        return Violation(
            NotFinite, None, message, fix, level=Level.NOTE, case=_NotFiniteCase.PART_OF_MASK
        )
    message = f"The label mask has only {_HARM}"
    fix = "Look for a division by its largest value, which is 0 in an empty mask."
    return Violation(NotFinite, None, message, fix, case=_NotFiniteCase.WHOLE_MASK)


def has_no_finite_point(keypoints: Output) -> bool:
    """Return whether there are keypoints, and none of their coordinates is finite."""
    values = as_numbers(keypoints.value)
    if values is None or not values.size or not values.ndim:
        return False
    if values.shape[-1] == 3:
        values = values[..., :2]  # the third number is a point's visibility
    return not np.isfinite(values).any()


def _in_keypoints() -> Violation:
    message = "All the keypoints are NaN or infinite, so the loss has nothing to learn from."
    fix = "Unless they are all out of sight, look at how they are read and scaled."
    return Violation(
        NotFinite, None, message, fix, level=Level.NOTE, case=_NotFiniteCase.NO_KEYPOINT
    )


def _check_joined(image: TracedImage, output: TracedImage) -> Iterator[Violation]:
    """Blame a joined image that is not finite, if the output that it went into is not either."""
    if not output.result or _is_target_map(output) or _ends_finite(image.trace.stages):
        return
    if not _is_finite(output.result):
        yield from _blame_origin(image)


def _ends_finite(stages: Sequence[Stage]) -> bool:
    sample = stages[-1].sample
    return sample is None or _is_finite(sample)


def _blame_origin(image: TracedImage) -> Iterator[Violation]:
    """Blame the last step that was given finite values, or else the input."""
    for run in reversed(image.image_runs):
        if not _is_finite(run.before):
            continue
        # If the step mixes in an image that is not finite, that image is blamed instead.
        if all(_ends_finite(stages) for stages in run.stage.joined):
            message = f"{capitalize_first(run.name)} makes {_HARM}"
            fix = (
                "Look for a division by a range or a deviation of 0, for the logarithm or root of "
                "a value of 0 or less, or for an overflow of float16."
            )
            yield Violation(NotFinite, run.position, message, fix)
        return
    if image.item.path:
        yield Violation(
            NotFinite, LOADING, f"The file holds {_HARM}", _REPLACE, case=_NotFiniteCase.STORED
        )
    else:
        fix = f"Look at how the data was prepared. {_REPLACE}"
        yield Violation(NotFinite, LOADING, f"Before any step, the image has {_HARM}", fix)


def _is_finite(sample: Sample) -> bool:
    """Return whether every frame and part is finite. `Sample.values` would show only one."""
    return all(_are_finite(part.image) for part in sample.parts)


def _are_finite(values: object) -> bool:
    """Return False for a PIL image, a tensor or an array that holds NaN or infinity."""
    if isinstance(values, PIL.Image.Image) and values.mode == "F":
        values = np.asarray(values)
    elif isinstance(values, torch.Tensor) and values.is_floating_point():
        # NumPy is several times quicker at this than torch, but has no bfloat16.
        floats = values.float() if values.dtype == torch.bfloat16 else values
        values = floats.numpy(force=True)
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return bool(np.isfinite(values).all())
    return True
