"""The rule keypoints-not-swapped reports a mirror that leaves left and right in their order."""

import numpy as np

from vistx.records.finding import Level
from vistx.records.item import Role
from vistx.rules.labels.alignment.keypoints import MovedKeypoints
from vistx.rules.labels.alignment.outcome import pick_step_to_blame
from vistx.rules.labels.examples import WITH_BOXES
from vistx.rules.labels.followed import FollowedLabelsRule
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.rule import Docs, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Violation

_FIX = "After a mirror, swap each left point with its right one: keypoints[:, flip_order]."


class KeypointsNotSwapped(FollowedLabelsRule):
    """Find a mirrored image whose keypoints are each at their own mirrored place."""

    code = "keypoints-not-swapped"
    level = Level.WARNING
    scope = Scope.STEP
    label_role = Role.KEYPOINTS
    merges_steps = True
    docs = Docs(
        summary="A mirror leaves left and right keypoints in their order.",
        finds="""
            A step mirrors the image and its keypoints, and leaves those in their order. It is a
            note unless their names say left and right, or they are COCO's 17.
        """,
        why="In a mirror the left hand is a right hand, so the model learns to mix the two up.",
        example=WITH_BOXES
        + """
            Parks.keypoint_names = ["left_eye", "right_eye"]
            flip = v2.RandomHorizontalFlip(p=1)

            def eyes(image):
                size = (image.height, image.width)
                return tv_tensors.KeyPoints([[[70, 40], [50, 40]]], canvas_size=size)

            def prepare(image):
                return flip(image, eyes(image))

            findings = vistx.diagnose(Parks())
        """,
        fix="""
            def prepare(image):
                image, points = flip(image, eyes(image))
                return image, tv_tensors.wrap(points[:, [1, 0]], like=points)

            findings = vistx.diagnose(Parks())
        """,
        leaves_alone="Objects of one keypoint, and those whose left and right ones are not shown.",
    )

    def check_image(self, image: TracedImage) -> list[Violation]:
        labelled = image.shared(LabelledImage)
        comparison = image.shared(MovedKeypoints).comparison
        if not (comparison and labelled.final) or comparison.actual.shape[1] < 2:
            return []
        if not (comparison.reference.layer().mirrors and comparison.keeps_order()):
            return []

        skeleton = labelled.final.skeleton
        sided = [number for number in range(comparison.actual.shape[1]) if skeleton.side(number)]
        shown = np.flatnonzero(comparison.is_judged.any(0))
        sided_and_shown = [number for number in sided if number in shown]
        run = pick_step_to_blame(comparison.reference.moves)
        assert run
        message = f"{labelled.name_of(run)} mirrors the image, and the keypoints keep their order"
        if sided_and_shown:
            name = skeleton.names[sided_and_shown[0]]
            message += f", so {name!r} is now on the other side of the body."
            return [Violation(KeypointsNotSwapped, run.position, message, _FIX)]
        if sided:
            return []
        message += ". Possibly some of them are a left and a right."
        return [Violation(KeypointsNotSwapped, run.position, message, _FIX, level=Level.NOTE)]
