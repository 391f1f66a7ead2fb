"""Hold each kind of label of one image against where that image has gone."""

from vistx._compat import cached_property
from vistx.records.item import Output, Role
from vistx.rules.labels.alignment.boxes import check_boxes
from vistx.rules.labels.alignment.keypoints import MovedKeypoints
from vistx.rules.labels.alignment.masks import check_mask
from vistx.rules.labels.alignment.verdict import IN_PLACE, UNKNOWN, Verdict
from vistx.rules.labels.labelled import LabelledImage
from vistx.rules.labels.masks.history import MaskHistory
from vistx.rules.traced import TracedImage


class Alignment:
    """The verdicts on a fully traced image's labels. Get it as `image.shared(Alignment)`."""

    def __init__(self, traced: TracedImage) -> None:
        self._image = traced.shared(LabelledImage)

    @property
    def verdicts(self) -> list[tuple[tuple[str, ...], Verdict]]:
        """Each verdict, after the paths of the labels that it is on."""
        traced = self._image.traced
        verdicts = [((path,), verdict) for path, verdict in self._of_masks.items()]
        return [
            *verdicts,
            (traced.first_label(Role.BOXES), self._of_boxes),
            (traced.first_label(Role.KEYPOINTS), self._of_keypoints),
        ]

    def has_followed(self, label: Output) -> bool:
        """Return whether one of the image's outputs could be followed to its place."""
        if label.role is Role.BOXES:
            return self._of_boxes.is_followed
        if label.role is Role.KEYPOINTS:
            return self._of_keypoints.is_followed
        return self._of_masks.get(label.path, UNKNOWN).is_followed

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
    def _of_masks(self) -> dict[str, Verdict]:
        verdicts = {}
        for mask in self._image.masks:
            verdict = check_mask(self._image, mask)
            if verdict != IN_PLACE and self.is_of_another_view(mask):
                verdict = IN_PLACE
            verdicts[mask.path] = verdict
        return verdicts

    @cached_property
    def _of_boxes(self) -> Verdict:
        final = self._image.final
        if final is None or final.boxes is None:
            return IN_PLACE
        if not self._image.placement.routes:
            return UNKNOWN
        return self._unless_of_another_view(check_boxes(self._image, final))

    @cached_property
    def _of_keypoints(self) -> Verdict:
        final = self._image.final
        if final is None or final.points is None or self._of_boxes.misalignment:
            return IN_PLACE  # one finding says it all for boxes and their keypoints
        if not self._image.placement.routes:
            return UNKNOWN
        return self._unless_of_another_view(self._image.traced.shared(MovedKeypoints).verdict)

    def _unless_of_another_view(self, verdict: Verdict) -> Verdict:
        """Claim nothing of coordinates that miss a step which another view leaves out too."""
        run = verdict.misalignment.run if verdict.misalignment else None
        if run is None or self._image.result is None:
            return verdict
        for view in self._image.unlabelled_views:
            has_same_size = view.result is not None and view.result.size == self._image.result.size
            if has_same_size and all(x.run.name != run.name for x in view.placement.moves):
                return UNKNOWN
        return verdict
