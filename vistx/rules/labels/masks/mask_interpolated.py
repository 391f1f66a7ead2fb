"""The rule mask-interpolated reports a resize or a warp that blends a label mask's classes."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from vistx.records.finding import Level
from vistx.records.schema import IGNORE
from vistx.rules import edits
from vistx.rules.labels.advice import Library, library_of
from vistx.rules.labels.examples import WITH_MASKS
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.labels.masks.mask_fill import MaskFill
from vistx.rules.labels.masks.state import ONE, MaskState
from vistx.rules.rule import Docs, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Violation
from vistx.steps.effects import ResizeEffect, SpatialEffect
from vistx.wording import capitalize_first

_USE_NEAREST = {
    Library.ALBUMENTATIONS: "Pass it as mask=, and leave mask_interpolation at cv2.INTER_NEAREST.",
    Library.TORCHVISION: "Wrap it in tv_tensors.Mask before the steps, which then take the nearest "
    "pixel.",
    Library.OTHER: "Move it with nearest interpolation: Image.NEAREST, cv2.INTER_NEAREST or "
    "mode='nearest'.",
}
# A step may add this many values by filling or renumbering. More come from blending.
_MAX_FILL_VALUES = 2
# Losing this share of the foreground is an error. Less only thins each object, and is a warning.
_BADLY_ERODED = 0.1
# Only this many of the masks in a mix are checked, since the same code made the others.
_MAX_TILES = 16
# At most this many pixels are examined for a class that was not near them before a resize.
_SEAM_SAMPLES = 200
# This many must have one. Fewer may come from another way of rounding to the nearest pixel.
_MIN_SEAM_PIXELS = 4


class _Harm(NamedTuple):
    """The damage that interpolation has done to a label mask.

    Attributes:
        description: The end of the sentence "the step interpolates the label mask, which ...".
        is_slight: Whether it deserves only a warning.
    """

    description: str
    is_slight: bool


class MaskInterpolated(FollowedLabelsRule):
    """Compare a label mask's values before and after each step that moves it."""

    code = "mask-interpolated"
    level = Level.ERROR
    scope = Scope.STEP
    supersedes = (MaskFill,)
    docs = Docs(
        summary="A move blends the classes of a label mask.",
        finds="""
            A move blends the classes of a label mask. Two classes that end as floats outside 0..1
            get a warning. Two classes may be blended and then rounded, but not cut as by
            `.long()`: that is a warning if it loses over 2% of the foreground, and an error from
            10%.
        """,
        why="""
            Class ids are no quantities. The border between classes 1 and 5 becomes a line of
            classes 2, 3 and 4, which the model then learns.
        """,
        example=WITH_MASKS
        + """
            def prepare(image, mask):
                ids = Image.fromarray(np.array(mask))
                return v2.Resize((100, 120))(image, ids)

            findings = vistx.diagnose(Parks())
        """,
        fix="""
            def prepare(image, mask):
                return v2.Resize((100, 120))(image, tv_tensors.Mask(mask))

            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="""
            Two classes that end as floats within 0..1, which are a soft target, or that are
            thresholded afterwards; and a mask that is blurred on purpose.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        labelled = image.shared(LabelledImage)
        for history in labelled.masks:
            if not history.holds_classes:
                continue
            violation = _first_blend_in_any_tile(labelled, history)
            if violation:
                yield violation.about(history.path)


def _first_blend_in_any_tile(image: LabelledImage, history: MaskHistory) -> Violation | None:
    """Return the first blend of a label mask, or else of a mask that went into it."""
    for part in chain([history], islice(history.joined(), _MAX_TILES)):
        if not part.holds_classes:
            continue
        violation = _first_blend(image, part, history.last)
        if violation:
            return violation
    return None


def _first_blend(image: LabelledImage, history: MaskHistory, last: MaskState) -> Violation | None:
    """Return the violation of the first move that blends a mask, unless that does no harm.

    Args:
        image: The image that the mask belongs to.
        history: The history of the returned mask, or of a tile that went into it.
        last: The mask that is returned in the end.
    """
    for before, after in history.changes():
        if after.stage.joined:
            if after.has_fractions:
                return None  # a MixUp is soft on purpose
            continue  # its new values are the other masks' classes
        is_moved = before.size != after.size or isinstance(after.stage.effect, SpatialEffect)
        if not is_moved and len(after.values) > len(before.values) + _MAX_FILL_VALUES:
            return None  # it was made soft on purpose
        if not is_moved or len(before.values) < 2:
            continue
        is_binary = len(before.values) == 2 or len(history.first.jpeg_levels) == 2
        is_soft = is_binary and last.sample.is_float
        if is_soft and last.values.min() >= 0 and last.values.max() <= ONE:
            return None  # a loss takes these for probabilities

        new_values = np.setdiff1d(after.values, [*before.values, 0, IGNORE])
        if _are_blends(new_values, before, after):
            harm = _Harm(f"turns {len(before.values):,} values into {len(after.values):,}", is_soft)
            if is_binary and len(last.values) <= 2:
                if not history.truncation:
                    return None  # it was thresholded
                harm = _with_truncation(harm, history.truncation.share)
        elif not len(new_values) and _has_seams(before, after):
            harm = _Harm("puts the classes in between along every border", is_soft)
        else:
            continue
        weight = len(after.values) / len(before.values)
        if history.truncation:
            weight = history.truncation.share
        return _violation(image, after, harm, weight)
    return None


def _with_truncation(harm: _Harm, lost_share: float) -> _Harm:
    """Return the harm of a blend after which a cast loses a share of the foreground."""
    description = (
        f"{harm.description}. All but the highest then become 0, and {lost_share:.0%} of the "
        "foreground is lost"
    )
    return _Harm(description, is_slight=lost_share < _BADLY_ERODED)


def _violation(image: LabelledImage, blended: MaskState, harm: _Harm, weight: float) -> Violation:
    name = blended.stage.name
    library = library_of(image)
    edit = None
    if library is Library.ALBUMENTATIONS:
        edit = edits.change(name, mask_interpolation=0)
    violation = Violation(
        MaskInterpolated,
        None,
        f"{capitalize_first(name)} interpolates the label mask, which {harm.description}.",
        _USE_NEAREST[library],
        edit=edit,
        level=Level.WARNING if harm.is_slight else None,
        weight=weight,
    )
    return image.blame_step_of(blended, violation)


def _are_blends(new_values: np.ndarray, before: MaskState, after: MaskState) -> bool:
    """Return whether new values come from blending. A fill is new too, but it is no thin line."""
    # Ids that are renumbered as a tile is pasted are all new, but they grow by at most its fill.
    if len(new_values) > _MAX_FILL_VALUES and len(after.values) > len(before.values) + 1:
        return True
    if not len(new_values):
        return False
    is_new = np.isin(after.plane, new_values)
    # A pixel is solid if it begins a 2 x 2 block of new values.
    is_solid = is_new[1:, 1:] & is_new[:-1, :-1] & is_new[1:, :-1] & is_new[:-1, 1:]
    is_thin = is_solid.sum() < is_new.sum() / 2
    is_between = before.values[0] < new_values.min() and new_values.max() < before.values[-1]
    return bool(is_thin and is_between)


def _has_seams(before: MaskState, after: MaskState) -> bool:
    """Return whether a resize has put a class where there was none of it near."""
    if not isinstance(after.stage.effect, ResizeEffect) or len(before.values) < 3:
        return False
    scale = np.divide(before.size, after.size)
    rows = ((np.arange(after.size[0]) + 0.5) * scale[0]).astype(int)
    columns = ((np.arange(after.size[1]) + 0.5) * scale[1]).astype(int)
    # Only the pixels that differ from a nearest-neighbour resize can be seams.
    differing = np.argwhere(before.plane[np.ix_(rows, columns)] != after.plane)
    seam_pixels = 0
    for pixel in differing[:: len(differing) // _SEAM_SAMPLES + 1]:
        # What this pixel and its neighbours cover before the resize, with a margin.
        top, left = np.maximum((pixel - 1) * scale - 1, 0).astype(int)
        bottom, right = ((pixel + 2) * scale + 2).astype(int)
        if after.plane[*pixel] not in before.plane[top : bottom + 1, left : right + 1]:
            seam_pixels += 1
    return seam_pixels >= _MIN_SEAM_PIXELS
