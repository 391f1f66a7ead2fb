"""Follow each output of a watched item back to its files."""

from collections.abc import Sequence
from dataclasses import replace

from vistx.analysis.dataset.failures import decoding_failure
from vistx.analysis.dataset.labels import MaskHistories, with_labels
from vistx.analysis.dataset.stages import StageBuilder
from vistx.analysis.outputs import picture_sample, with_unknown_padding
from vistx.analysis.roles import Roles, outputs_of, targets_of, with_roles
from vistx.capture.dataset.history import ImageSnapshot
from vistx.capture.dataset.run import Recording
from vistx.data.outputs.sample import pictures_in
from vistx.limits import Limits
from vistx.records.item import Output, Role
from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.records.stage import Ancestry

_SPATIAL_ROLES = (Role.LABEL_MASK, Role.BOXES, Role.KEYPOINTS)


class GraphBuilder:
    """Finds the stages of each output of the item that one run has returned."""

    def __init__(self, run: Recording, stages: StageBuilder, limits: Limits) -> None:
        self._run = run
        self._stages = stages
        self._limits = limits

    def outputs(self, item: object, roles: Roles) -> dict[str, Output]:
        outputs = outputs_of(item, roles, self._as_read)
        placed = [each for each in outputs if each.role in (Role.IMAGE, *_SPATIAL_ROLES)]
        if self._run.full_trace:
            has_several = len(placed) > 1 or any(map(self._is_joined, placed))
            self._stages.needs_maps = self._run.needs_maps or has_several
        found = {}
        for output in outputs:
            stages: Ancestry = ()
            if output.role is Role.IMAGE:
                stages = self._image_stages(output, outputs)
            elif output.role is Role.LABEL_MASK and self._run.full_trace:
                stages = self._stages.label_stages(self._snapshot(output))
            found[output.path] = replace(output, stages=stages) if stages else output
        return found

    def _is_joined(self, output: Output) -> bool:
        genealogy = self._stages.genealogy
        _, *later = genealogy.ancestry(self._snapshot(output))
        return any(genealogy.parents(each).others for each in later)

    def _snapshot(self, output: Output) -> ImageSnapshot:
        # Of SlowFast's two pathways, the fast one has all the frames.
        pictures = pictures_in(output.value) or [output.value]
        return self._run.current(pictures[-1])

    def _as_read(self, picture: Image) -> Sample | None:
        root = self._stages.genealogy.root(self._run.current(picture))
        if decoding_failure(root, self._limits):
            return None
        return picture_sample(root.image, (root.file,) if root.file else ())

    def _image_stages(self, image: Output, outputs: Sequence[Output]) -> Ancestry:
        snapshot = self._snapshot(image)
        undecodable = decoding_failure(self._stages.genealogy.root(snapshot), self._limits)
        if undecodable:
            return (undecodable,)
        steps = self._stages.steps_to(snapshot)
        targets = targets_of(outputs, image.path)
        schema = with_roles(self._stages.schema, outputs, image.path)
        labels = [x for x in outputs if x.image_path == image.path and x.role in _SPATIAL_ROLES]

        if self._run.full_trace and (labels or image is outputs[0]):
            stages = with_labels(steps, targets, self._mask_histories(labels, snapshot), schema)
        else:
            stages = [step.stage for step in steps]
            result = stages[-1].sample
            assert result
            stages[-1] = replace(stages[-1], sample=replace(result, targets=targets, schema=schema))
        return with_unknown_padding(tuple(stages))

    def _mask_histories(self, labels: Sequence[Output], image: ImageSnapshot) -> MaskHistories:
        """Return the snapshots of each label mask, but for those that it shares with the image."""
        genealogy = self._stages.genealogy
        shared = set(genealogy.ancestry(image))
        names = [label.name for label in labels]
        histories = {}
        for label in labels:
            # The masks in a list have one name, and are only seen together in the item.
            if label.role is Role.LABEL_MASK and names.count(label.name) == 1:
                ancestry = genealogy.ancestry(self._snapshot(label))
                histories[label.name] = [each for each in ancestry if each not in shared]
        return histories
