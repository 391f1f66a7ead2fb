"""The rule label-misaligned reports labels or a target image that do not follow their image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vistx.analysis.pairs.comparison import PairComparison
from vistx.records.finding import Level
from vistx.records.item import Role
from vistx.records.stage import every_stage
from vistx.rules.checked_set import CheckedSet
from vistx.rules.image.loading.exif_ignored import ExifIgnored
from vistx.rules.image.step_failed import FailureCase
from vistx.rules.labels.advice import advise_moving_together
from vistx.rules.labels.alignment import target_images
from vistx.rules.labels.alignment.cases import OF_TARGET_IMAGES, OUT_OF_PLACE, Misaligned
from vistx.rules.labels.alignment.keypoints_not_swapped import KeypointsNotSwapped
from vistx.rules.labels.alignment.label_masks.edges import mirror_advantage
from vistx.rules.labels.alignment.labels import Alignment
from vistx.rules.labels.alignment.outcome import Misalignment
from vistx.rules.labels.alignment.sideways import stored_size_if_sideways
from vistx.rules.labels.alignment.target_images import ImagePairs
from vistx.rules.labels.boxes.box_format import BoxFormat
from vistx.rules.labels.boxes.box_outside import BoxOutside
from vistx.rules.labels.examples import WITH_MASKS
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.label_size import LabelSize
from vistx.rules.labels.masks.mask_fill import MaskFill
from vistx.rules.rule import Docs, Scope, is_among
from vistx.rules.state import LabelCoverage, State
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Occurrences, Violation
from vistx.transforms._sizes import Size
from vistx.wording import capitalize_first, format_shape

# The mirror image must fit the edges better for this share of the label masks, and for at least
# this number of them. For a single mask it may do so by chance.
_MIN_MIRRORED_SHARE = 0.2
_MIN_MIRRORED_COUNT = 2
_CASES = {
    Role.LABEL_MASK: Misaligned.LABEL_MASK,
    Role.BOXES: Misaligned.BOXES,
    Role.KEYPOINTS: Misaligned.KEYPOINTS,
}


@dataclass
class EdgeTestCount(State):
    """The number of label masks that were compared with the edges in their images."""

    masks: int = 0


# These violations follow from labels that miss a move, and the next from a sideways photo.
_AFTER_A_MISSED_MOVE = (BoxOutside, BoxFormat, MaskFill, KeypointsNotSwapped)
_AFTER_A_TURNED_PHOTO = (ExifIgnored, *OUT_OF_PLACE, LabelSize, BoxOutside, BoxFormat)


class LabelMisaligned(FollowedLabelsRule):
    """Move the labels along their image's route, and compare them with the returned labels."""

    code = "label-misaligned"
    level = Level.ERROR
    scope = Scope.STEP
    supersedes = supersedes_in_set = (*_AFTER_A_MISSED_MOVE, ExifIgnored, LabelSize)
    merges_steps = True
    docs = Docs(
        summary="The labels, or a target image, do not go where their image goes.",
        finds="""
            A step moves the image, and a label mask, boxes or keypoints do not move alike. That
            covers perspective and elastic warps, and each image of a mosaic or a blend. It also
            finds labels that were drawn on the photo the other way up. It is a warning if no step
            is seen to do it, but in a fifth of the images the label mask's mirror image lies on
            the edges better.

            The target may be an image, as in restoration, super-resolution, depth or flow. The two
            must show the same places to within 1.5 pixels of the coarser one. It is a note if the
            target is the input without a rim, if each is only padded to a size of its own, or if a
            second frame beside flow or disparity is off by under 15% of its side.
        """,
        why="The labels lie beside their objects. Nothing raises, and the model learns little.",
        example=WITH_MASKS
        + """
            flip = v2.RandomHorizontalFlip()

            def prepare(image, mask):
                return flip(image), flip(tv_tensors.Mask(mask))  # each call draws anew

            findings = vistx.diagnose(Parks())
        """,
        fix="""
            def prepare(image, mask):
                return flip(image, tv_tensors.Mask(mask))

            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="""
            A target that is computed from a label mask, labels behind a step of which it is not
            known where it put the pixels, and coordinates that there is nothing to hold against.
            `.coverage` does not count those as followed. Free views, as for contrastive learning,
            may differ, and `.coverage` says which images were taken for such.
        """,
    )

    def check_image(self, image: TracedImage) -> list[Violation]:
        violations = _violations_of_labels(image.shared(LabelledImage))
        for pair in target_images.pairs_to_blame_on(image):
            violations.append(_target_image_violation(image, pair))
        return violations

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> list[Occurrences]:
        with_culprit = []
        off_the_edges = []
        for found in seen:
            if found.violation.case is Misaligned.OFF_THE_EDGES:
                off_the_edges.append(found)
            elif not _is_of_free_views(found, checked):
                with_culprit.append(found)
        if with_culprit:
            return with_culprit

        # The edges are weak evidence, which counts only if many label masks give it.
        tested = checked.state(EdgeTestCount).masks
        min_count = max(_MIN_MIRRORED_COUNT, _MIN_MIRRORED_SHARE * tested)
        return [found for found in off_the_edges if found.count >= min_count]

    def explains(self, violation: Violation, other: Violation) -> bool:
        if violation.case is Misaligned.SIDEWAYS and other.case is FailureCase.BOXES:
            return True
        return self.explains_in_set(violation, other)

    def explains_in_set(self, violation: Violation, other: Violation) -> bool:
        if violation.case is Misaligned.TARGET_IMAGE:
            return other.case is Misaligned.TARGET_IMAGE_EXCUSED
        if violation.case in (Misaligned.OFF_THE_EDGES, Misaligned.TARGET_IMAGE_EXCUSED):
            return False
        if violation.case is Misaligned.SIDEWAYS:
            return is_among(other, _AFTER_A_TURNED_PHOTO)
        return is_among(other, _AFTER_A_MISSED_MOVE)

    def judged_count(self, violation: Violation, checked: CheckedSet) -> int:
        if violation.case in OF_TARGET_IMAGES:
            return checked.fully_traced
        return super().judged_count(violation, checked)


def _target_image_violation(image: TracedImage, pair: PairComparison) -> Violation:
    """Return the violation for an input and a target image that show different places."""
    violation = Violation(
        LabelMisaligned,
        None,
        target_images.describe_mismatch(pair),
        target_images.advise_on_mismatch(pair, image),
        case=Misaligned.TARGET_IMAGE_EXCUSED if pair.excuse else Misaligned.TARGET_IMAGE,
        level=Level.NOTE if pair.excuse else None,
        weight=pair.share,
        outputs=tuple(dict.fromkeys(output.path for output in target_images.blamed_first(pair))),
    )
    if pair.culprit is None:
        return violation
    stage = pair.culprit.stage
    if stage in image.trace.stages:
        return replace(violation, position=image.trace.stages.index(stage))
    # The step belongs to an image that joins this one, and so has no position in this trace.
    return replace(violation, step=stage.name, where=stage.where)


def _is_of_free_views(found: Occurrences, checked: CheckedSet) -> bool:
    """Return whether two images look like a pair in a few items only, and not in the set."""
    if found.violation.case not in OF_TARGET_IMAGES:
        return False
    pairs = checked.state(ImagePairs)
    return not any(pairs.is_target(path) or pairs.is_paired_stack(path) for path in found.outputs)


def _violations_of_labels(image: LabelledImage) -> list[Violation]:
    """Return the violations of an image's masks, boxes and keypoints, and count its coverage."""
    if not (image.masks or image.snapshots):
        return []
    coverage = image.traced.state(LabelCoverage)
    coverage.followed += 1
    stored_size = stored_size_if_sideways(image)
    if stored_size and image.traced.loaded:
        return [_sideways_violation(stored_size, image.traced.loaded.size)]

    outcomes = image.traced.shared(Alignment).outcomes
    # Coordinates that only the steps were given are not followed to the result.
    is_returned = bool(image.masks) or image.snapshots[-1].labels is image.final
    if not (is_returned and all(outcome.is_followed for _, outcome in outcomes)):
        coverage.not_followed += 1
    violations = []
    for paths, outcome in outcomes:
        if outcome.misalignment:
            violation = _misalignment_violation(image, outcome.misalignment)
            violations.append(replace(violation, labels=paths))
    return violations + _edge_violations(image)


def _misalignment_violation(image: LabelledImage, found: Misalignment) -> Violation:
    """Return the violation for misplaced labels, with the step to blame if there is one."""
    violation = Violation(
        LabelMisaligned,
        None,
        f"The {found.role} moved, and the image did not.",
        found.fix or advise_moving_together(image, found.role),
        case=_CASES[found.role],
        weight=found.weight,
        expected_labels=found.expected,
    )
    if found.lone_flip:
        message = capitalize_first(
            f"{found.lone_flip.stage.name} flips the label mask, and not the image."
        )
        return image.blame_step_of(found.lone_flip, replace(violation, message=message))
    run = found.run
    if run is None:
        return violation

    what = f"moves the image, and the {found.role} {found.how}."
    joined = image.traced.trace.stages[run.position].joined
    if any(run.stage in every_stage(stages) for stages in joined):
        # It is a step of an image that joins this one later, and has no position here.
        message = f"{capitalize_first(run.name)} {what}"
        return replace(violation, message=message, step=run.name, where=run.stage.where)
    return replace(violation, message=f"{image.name_of(run)} {what}", position=run.position)


def _edge_violations(image: LabelledImage) -> list[Violation]:
    """Return a violation for each label mask whose mirror image fits the image's edges better.

    These blame no step, and are reported only if `confirm` finds enough of them in the set.
    """
    if len(image.placement.routes) > 1:
        return []  # in a mix, the mirror image of one tile's mask may fit another tile
    violations = []
    for history in image.masks:
        advantage = mirror_advantage(image.result, history.last) if image.result else None
        tested = image.traced.state(EdgeTestCount)
        if advantage is not None:
            tested.masks += 1
        if advantage and not image.traced.shared(Alignment).is_of_another_view(history):
            violation = Violation(
                LabelMisaligned,
                None,
                "The mirror image of the label mask lies on the image's edges better than it does.",
                f"Look for a flip of one without the other. {advise_moving_together(image)}",
                level=Level.WARNING,
                case=Misaligned.OFF_THE_EDGES,
                weight=advantage,
            )
            violations.append(violation.about(history.path))
    return violations


def _sideways_violation(stored_size: Size, loaded_size: Size) -> Violation:
    """Return the violation for a loader that treats EXIF orientation unlike the annotator."""
    if loaded_size == stored_size:
        verb = "ignores"
        fix = "Read it with vistx.read_image, or PIL.ImageOps.exif_transpose."
    else:
        verb = "applies"
        fix = "Read it with cv2.IMREAD_IGNORE_ORIENTATION, or with PIL."
    message = (
        f"The labels were drawn on a photo of {format_shape(loaded_size[::-1])}, but the loader "
        f"{verb} its EXIF orientation, and gives it as {format_shape(loaded_size)}."
    )
    return Violation(LabelMisaligned, LOADING, message, fix, case=Misaligned.SIDEWAYS)
