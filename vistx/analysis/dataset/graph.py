"""Follow each output of a watched item back to its files, and give the output its stages."""

from collections.abc import Sequence
from dataclasses import replace

from vistx.analysis.dataset.failures import find_decoding_failure
from vistx.analysis.dataset.labels import MaskHistories, with_labels
from vistx.analysis.dataset.stages import StageBuilder, files_of
from vistx.analysis.outputs import with_unknown_padding
from vistx.analysis.roles import Roles, outputs_of, targets_of, with_roles
from vistx.analysis.roles.item_picture import picture_sample
from vistx.capture.dataset.history import ImageSnapshot
from vistx.capture.dataset.recording import Recording
from vistx.data.outputs.sample import pictures_in
from vistx.data.outputs.targets import SPATIAL_ROLES
from vistx.limits import Limits
from vistx.records.item import Output, Role
from vistx.records.layout import Image
from vistx.records.sample import Sample
from vistx.records.stage import Ancestry


class GraphBuilder:
    """This finds the stages of each output of one recorded item."""

    def __init__(self, recording: Recording, stage_builder: StageBuilder, limits: Limits) -> None:
        self._recording = recording
        self._stage_builder = stage_builder
        self._genealogy = stage_builder.genealogy
        self._limits = limits

    def build_outputs(self, item: object, roles: Roles) -> dict[str, Output]:
        """Take an item apart, and return its outputs by path, with the main image first.

        Each image gets its stages. In a full trace, each label mask does too.
        """
        outputs = outputs_of(item, roles, self._sample_as_read)
        full_trace = self._recording.full_trace
        if full_trace:
            has_alignment = self._has_something_to_align(outputs)
            self._stage_builder.needs_maps = self._recording.needs_maps or has_alignment

        outputs_by_path = {}
        for output in outputs:
            stages: Ancestry = ()
            if output.role is Role.IMAGE:
                stages = self._image_stages(output, outputs)
            elif output.role is Role.LABEL_MASK and full_trace:
                stages = self._stage_builder.label_stages(self._snapshot_of(output))
            outputs_by_path[output.path] = replace(output, stages=stages) if stages else output
        return outputs_by_path

    def _has_something_to_align(self, outputs: Sequence[Output]) -> bool:
        """Return whether the item has spatial labels or several images, which take source maps."""
        spatial_roles = (Role.IMAGE, *SPATIAL_ROLES)
        spatial = [output for output in outputs if output.role in spatial_roles]
        return len(spatial) > 1 or any(map(self._is_made_from_several, spatial))

    def _is_made_from_several(self, output: Output) -> bool:
        """Return whether another image has joined an output on its way, as in a mosaic."""
        ancestry = self._genealogy.ancestry(self._snapshot_of(output))
        return any(self._genealogy.parents(snapshot).others for snapshot in ancestry[1:])

    def _snapshot_of(self, output: Output) -> ImageSnapshot:
        pictures = pictures_in(output.value) or [output.value]
        # The last of SlowFast's two pathways is the fast one, which has all the frames.
        return self._recording.current(pictures[-1])

    def _sample_as_read(self, picture: Image) -> Sample | None:
        """Return an image as it was first read, which helps to tell its role."""
        root = self._genealogy.root(self._recording.current(picture))
        if find_decoding_failure(root, self._limits):
            return None
        return picture_sample(root.image, files_of(root))

    def _image_stages(self, image: Output, outputs: Sequence[Output]) -> Ancestry:
        """Return the stages of one of the item's images, with its labels."""
        snapshot = self._snapshot_of(image)
        undecodable = find_decoding_failure(self._genealogy.root(snapshot), self._limits)
        if undecodable:
            return (undecodable,)

        steps = self._stage_builder.steps_to(snapshot)
        targets = targets_of(outputs, image.path)
        schema = with_roles(self._stage_builder.schema, outputs, image.path)
        labels = []
        for output in outputs:
            if output.image_path == image.path and output.role in SPATIAL_ROLES:
                labels.append(output)

        is_main_image = image is outputs[0]
        if self._recording.full_trace and (labels or is_main_image):
            stages = with_labels(steps, targets, self._mask_histories(labels, snapshot), schema)
        else:
            # Only the last stage gets labels: the ones that the item holds.
            stages = [step.stage for step in steps]
            result = stages[-1].sample
            assert result
            result = replace(result, targets=targets, schema=schema)
            stages[-1] = replace(stages[-1], sample=result)
        return with_unknown_padding(tuple(stages))

    def _mask_histories(self, labels: Sequence[Output], image: ImageSnapshot) -> MaskHistories:
        """Return the ancestry of each label mask, without the part that is also the image's."""
        image_ancestry = set(self._genealogy.ancestry(image))
        names = [label.name for label in labels]
        histories = {}
        for label in labels:
            if label.role is not Role.LABEL_MASK:
                continue
            # The masks in a list share a name, and are only seen together in the finished item.
            if names.count(label.name) > 1:
                continue
            ancestry = self._genealogy.ancestry(self._snapshot_of(label))
            histories[label.name] = [
                snapshot for snapshot in ancestry if snapshot not in image_ancestry
            ]
        return histories
