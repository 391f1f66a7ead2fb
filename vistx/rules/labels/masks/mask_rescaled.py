"""mask-rescaled: the class ids of a label mask are divided by 255."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from vistx.records.finding import Level
from vistx.records.schema import IGNORE
from vistx.rules.checked_set import CheckedSet
from vistx.rules.labels.alignment.cases import OUT_OF_PLACE
from vistx.rules.labels.examples import WITH_MASKS
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.mask_fill import MaskFill
from vistx.rules.labels.masks.mask_interpolated import MaskInterpolated
from vistx.rules.labels.masks.state import OVERSHOOT, MaskState
from vistx.rules.rule import Docs, Scope, is_among
from vistx.rules.state import LabelCoverage
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.effects import SpatialEffect
from vistx.wording import capitalize_first

_AS_IDS = "torch.as_tensor(np.array(mask), dtype=torch.long)"
_NEARLY_ALL = 0.9
"""The share of the label masks that must be emptied. Picking one class empties some too."""
_MIN_EMPTIED = 3
_SURVIVING = 0.1
"""The share of the labelled pixels that must stay above 0, if the classes are to count as kept."""


class RescaledCase(Enum):
    DIVIDED = auto()
    EMPTIED = auto()  # the division and the cast are one step, so only its result shows


class MaskRescaled(FollowedLabelsRule):
    code = "mask-rescaled"
    level = Level.ERROR
    scope = Scope.STEP
    supersedes = (*OUT_OF_PLACE, MaskInterpolated, MaskFill)
    supersedes_in_set = OUT_OF_PLACE
    docs = Docs(
        summary="The class ids of a label mask are divided by 255.",
        finds="""
            Class ids are divided by 255, and stay so or are cut to 0. A step that makes every class
            0 at once counts if it does so in nine of ten label masks.
        """,
        why="""
            `ToTensor` scales a label mask as it does an image. After the cast to integers every
            pixel is background, and the loss falls to nothing while the model learns nothing.
        """,
        example=WITH_MASKS
        + """
            from torchvision.transforms.functional import to_tensor

            def prepare(image, mask):
                return to_tensor(image), to_tensor(mask).long()

            findings = vistx.diagnose(Parks())
        """,
        fix="""
            def prepare(image, mask):
                return to_tensor(image), torch.as_tensor(np.array(mask), dtype=torch.long)

            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="""
            A mask of 0 and 255, which the division makes 0 and 1, and ids that are multiplied by
            255 again.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        labelled = image.shared(LabelledImage)
        for history in labelled.masks:
            if history.holds_classes and not history.first.is_compressed:
                violation = _first_division(labelled, history)
                if violation:
                    yield violation.about(history.path)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterator[Occurrences]:
        min_emptied = max(_MIN_EMPTIED, _NEARLY_ALL * checked.state(LabelCoverage).followed)
        for each in seen:
            if each.violation.case is RescaledCase.DIVIDED or each.count >= min_emptied:
                yield each

    def explains(self, violation: Violation, other: Violation) -> bool:
        return _may_explain(violation, other) and super().explains(violation, other)

    def explains_in_set(self, violation: Violation, other: Violation) -> bool:
        return _may_explain(violation, other) and super().explains_in_set(violation, other)


def _may_explain(violation: Violation, other: Violation) -> bool:
    """An emptied mask may be a sound one without the chosen class, so it hides no misalignment."""
    return violation.case is RescaledCase.DIVIDED or not is_among(other, OUT_OF_PLACE)


def _first_division(image: LabelledImage, history: MaskHistory) -> Violation | None:
    for before, after in history.changes():
        if before.values.tolist() == [0, IGNORE]:
            return None  # two classes, which 0 and 1 stand for as well
        ids = before.values[(before.values > 0) & (before.values < IGNORE)]
        if before.has_fractions or not len(ids) or len(before.channels) > 1:
            continue
        name = capitalize_first(after.stage.name)
        if _is_emptied(before, after):
            message = f"{name} makes every class of the label mask 0."
            fix = f"Do not divide it by 255: convert it with {_AS_IDS}."
            violation = Violation(MaskRescaled, None, message, fix, case=RescaledCase.EMPTIED)
            return image.at_step_of(after, violation)
        if not _is_divided(before, after, ids):
            continue

        last = history.last
        if last.values.max() > 1:
            return None
        if last.has_fractions:
            outcome = f"class {ids[0]:g} comes out as {ids[0] / 255:.3g}"
        elif not _keeps_classes(before, last) and _is_cut_to_zero(history[history.index(after) :]):
            outcome = "the cast to integers then makes every class 0"
        else:
            return None
        message = f"{name} divides the label mask by 255, and {outcome}."
        fix = f"Convert the label mask with {_AS_IDS}, and keep ToTensor for the image."
        violation = Violation(MaskRescaled, None, message, fix, case=RescaledCase.DIVIDED)
        return image.at_step_of(after, violation)
    return None


def _is_emptied(before: MaskState, after: MaskState) -> bool:
    is_moved = before.size != after.size or isinstance(after.stage.effect, SpatialEffect)
    return not is_moved and not after.plane.any()


def _is_divided(before: MaskState, after: MaskState, ids: np.ndarray) -> bool:
    highest = min(1, OVERSHOOT * before.values.max() / 255)
    if after.values.max() > highest or not after.has_fractions:
        return False
    return bool(np.isclose(after.values[:, None] * 255, ids, atol=0.01).any())


def _keeps_classes(before: MaskState, last: MaskState) -> bool:
    """Return whether more ends above 0 than the ignore index, which the division makes 1."""
    ignored = (before.plane == IGNORE).mean()
    labelled = (before.plane > 0).mean()
    return bool((last.plane > 0).mean() > ignored + _SURVIVING * labelled)


def _is_cut_to_zero(divided: Sequence[MaskState]) -> bool:
    """Return whether the fractions go at a step that moves nothing, so that no crop is to blame."""
    for before, after in pairwise(divided):
        if not after.has_fractions:
            return before.size == after.size and np.array_equal(after.plane, np.floor(before.plane))
    return False
