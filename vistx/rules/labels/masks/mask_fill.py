"""The rule mask-fill reports padding that is labelled as class 0."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vistx.records.finding import Edit, Level
from vistx.records.sample import Sample, padding_share
from vistx.records.schema import IGNORE
from vistx.rules import edits
from vistx.rules.checked_set import CheckedSet
from vistx.rules.labels.advice import Library, library_of
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.state import MaskState
from vistx.rules.rule import Docs, Scope
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.steps.catalog import CATALOG

# Padding that covers less than this share of the image does not sway a loss.
_MIN_PADDING_SHARE = 0.01
# This share of the padding must be class 0. Its rim may be labelled like the image.
_MIN_ZERO_SHARE = 0.95
# The padding's colour is read from every nth pixel, for speed. It is one colour if these two
# percentiles are equal, which passes over a blended rim.
_SAMPLING_STRIDE = 7
_FLAT_PERCENTILES = (10, 90)
_AND_IGNORE = ", and give the loss ignore_index=255."


@dataclass
class IgnoreIndexUse(State):
    """The number of label masks that are read with 255 as the ignore index."""

    masks: int = 0


class MaskFill(FollowedLabelsRule):
    """Read the label mask's classes where the returned image is padding."""

    code = "mask-fill"
    level = Level.WARNING
    scope = Scope.STEP
    merges_steps = True
    docs = Docs(
        summary="Padding is labelled as class 0.",
        finds="""
            Padding of one colour is labelled class 0. It is a note if no label mask holds the
            ignore index, 255.
        """,
        why="""
            The loss counts the padding, so the model learns that a flat colour is class 0, and the
            scores of that class are too good.
        """,
        example="""
            import vistx
            from torchvision import tv_tensors
            from torchvision.transforms import v2
            from vistx.data.bundled import MASKS, SAMPLE_SETS

            findings = vistx.diagnose(v2.Pad(20), SAMPLE_SETS[MASKS])
        """,
        fix="""
            pad = v2.Pad(20, fill={tv_tensors.Mask: 255, "others": 0})
            findings = vistx.diagnose(pad, SAMPLE_SETS[MASKS])
        """,
        leaves_alone="""
            Padding that mirrors the image, holes such as dropout cuts, soft targets, and padding
            that is under 1% of the image.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        labelled = image.shared(LabelledImage)
        if not image.result:
            return
        for history in labelled.masks:
            if not history.holds_classes:
                continue
            if _has_ignore_index(labelled, history):
                image.state(IgnoreIndexUse).masks += 1
            share = _share_labelled_zero(image.result, history.last)
            if share:
                yield _violation(labelled, share).about(history.path)

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Sequence[Occurrences]:
        if checked.state(IgnoreIndexUse).masks:
            return seen
        return [found.reworded(level=Level.NOTE) for found in seen]


def _has_ignore_index(image: LabelledImage, history: MaskHistory) -> bool:
    """Return whether the mask is read with a 255 that is not the foreground of two classes."""
    first = history.first
    if IGNORE not in first.values:
        return False
    return image.names_many_classes or (first.has_other_classes and not first.is_compressed)


def _share_labelled_zero(result: Sample, mask: MaskState) -> float:
    """Return the share of the image that is padding, if the mask has that as class 0, or else 0."""
    is_real = result.is_real()
    if is_real is None or mask.size != result.size or len(mask.channels) > 1:
        return 0
    is_padding = ~is_real
    share = float(is_padding.mean())
    if share < _MIN_PADDING_SHARE or (mask.plane[is_padding] == 0).mean() < _MIN_ZERO_SHARE:
        return 0
    is_soft = mask.sample.is_float and (len(mask.values) < 3 or mask.has_fractions)
    is_hole = is_real[[0, -1]].all() and is_real[:, [0, -1]].all()
    if is_soft or is_hole:
        return 0
    # Padding that mirrors the image mirrors its labels too.
    colors = result.values()[0][is_padding][::_SAMPLING_STRIDE].astype(float)
    darkest, brightest = np.percentile(colors, _FLAT_PERCENTILES)
    return share if darkest == brightest else 0


def _violation(image: LabelledImage, share: float) -> Violation:
    """Return the violation, blamed on the first step that pads the image."""
    run = next((run for run in image.traced.image_runs if padding_share([run.after])), None)
    culprit = image.name_of(run) if run else "A step"
    message = (
        f"{culprit} labels its padding as class 0. It is {share:.0%} of this label mask, and the "
        "loss counts it."
    )
    fix, edit = _fix(library_of(image), run.name if run else "")
    position = run.position if run else None
    return Violation(MaskFill, position, message, fix, edit=edit, weight=share)


def _fix(library: Library, step_name: str) -> tuple[str, Edit | None]:
    """Return the advice, and the edit that carries it out if the step has a setting for that."""
    if library is Library.ALBUMENTATIONS:
        return f"Set fill_mask=255{_AND_IGNORE}", edits.change(step_name, fill_mask=IGNORE)
    entry = CATALOG.get(f"v2.{step_name}") or CATALOG.get(f"vistx.{step_name}")
    if library is Library.TORCHVISION and entry and "fill" in entry.params:
        fix = f'Set fill={{tv_tensors.Mask: 255, "others": 0}}{_AND_IGNORE}'
        return fix, edits.fill_labels(step_name)
    return f"Pad the label mask with 255{_AND_IGNORE}", None
