"""Check each kind of label of one image against where that image has gone."""

from vistx._compat import cached_property
from vistx.records.item import Output, Role
from vistx.rules.labels.alignment.boxes import check_boxes
from vistx.rules.labels.alignment.keypoints import MovedKeypoints
from vistx.rules.labels.alignment.label_masks.check import check_mask
from vistx.rules.labels.alignment.outcome import IN_PLACE, UNKNOWN, AlignmentOutcome
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.traced import TracedImage


class Alignment:
    """The alignment outcomes of a fully traced image's label masks, boxes and keypoints.

    Rules get it as `image.shared(Alignment)`.
    """

    def __init__(self, traced: TracedImage) -> None:
        self._image = traced.shared(LabelledImage)

    @property
    def outcomes(self) -> list[tuple[tuple[str, ...], AlignmentOutcome]]:
        """Pairs of the labels' paths in the item and the outcome for those labels."""
        traced = self._image.traced
        outcomes: list[tuple[tuple[str, ...], AlignmentOutcome]] = []
        for path, outcome in self._mask_outcomes.items():
            outcomes.append(((path,), outcome))
        outcomes.append((traced.first_label(Role.BOXES), self._box_outcome))
        outcomes.append((traced.first_label(Role.KEYPOINTS), self._keypoint_outcome))
        return outcomes

    def has_followed(self, label: Output) -> bool:
        """Return whether one of the image's outputs could be followed to its place."""
        if label.role is Role.BOXES:
            return self._box_outcome.is_followed
        if label.role is Role.KEYPOINTS:
            return self._keypoint_outcome.is_followed
        return self._mask_outcomes.get(label.path, UNKNOWN).is_followed

    def is_of_another_view(self, mask: MaskHistory) -> bool:
        """Return whether a label mask lies right on another image of the same picture."""
        return mask.path in self._masks_of_other_views

    @cached_property
    def _masks_of_other_views(self) -> set[str]:
        paths = set()
        for mask in self._image.masks:
            if any(check_mask(view, mask) == IN_PLACE for view in self._image.unlabelled_views):
                paths.add(mask.path)
        return paths

    @cached_property
    def _mask_outcomes(self) -> dict[str, AlignmentOutcome]:
        outcomes = {}
        for mask in self._image.masks:
            outcome = check_mask(self._image, mask)
            if outcome != IN_PLACE and self.is_of_another_view(mask):
                outcome = IN_PLACE
            outcomes[mask.path] = outcome
        return outcomes

    @cached_property
    def _box_outcome(self) -> AlignmentOutcome:
        final = self._image.final
        if final is None or final.boxes is None:
            return IN_PLACE
        if not self._image.placement.routes:
            return UNKNOWN
        return self._excuse_for_other_view(check_boxes(self._image, final))

    @cached_property
    def _keypoint_outcome(self) -> AlignmentOutcome:
        final = self._image.final
        if final is None or final.points is None or self._box_outcome.misalignment:
            return IN_PLACE  # one finding says it all for boxes and their keypoints
        if not self._image.placement.routes:
            return UNKNOWN
        return self._excuse_for_other_view(self._image.traced.shared(MovedKeypoints).outcome)

    def _excuse_for_other_view(self, outcome: AlignmentOutcome) -> AlignmentOutcome:
        """Return `UNKNOWN` for coordinates that may belong to another view of the picture.

        They may if that view has the same size, and did not go through the step that they missed.
        """
        run = outcome.misalignment.run if outcome.misalignment else None
        if run is None or self._image.result is None:
            return outcome
        for view in self._image.unlabelled_views:
            has_same_size = view.result is not None and view.result.size == self._image.result.size
            if has_same_size and all(move.run.name != run.name for move in view.placement.moves):
                return UNKNOWN
        return outcome
