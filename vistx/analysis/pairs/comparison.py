"""Compare each further image of an item with the image whose target it may be."""

from dataclasses import dataclass
from enum import Enum, auto

from vistx.analysis.pairs import gaps
from vistx.analysis.pairs.binding import pairing_certainty
from vistx.analysis.pairs.gaps import MAX_GAP, Culprit
from vistx.analysis.pairs.scenes import CommonOrigin, Scene, find_scene
from vistx.analysis.stacks import stacked_images
from vistx.records.item import Certainty, ItemRecord, Output, Pairing, Role, source_files
from vistx.records.source_map import Layer

# FlowNet and RAFT-Stereo shift the second image a little, and correct the flow to match. A gap
# below this share of the image may be such a shift.
_MAX_JITTER = 0.15


class PairStatus(Enum):
    """A status says how two images relate. Where several apply, the earliest member counts."""

    ALIGNED = auto()  # they are a pair, and show the same places
    NOT_FOLLOWED = auto()  # they are a pair, but it is not known where a step put the pixels
    APART = auto()  # they are a pair, but show different places
    ALIKE = auto()  # nothing says that they are a pair, but they show the same places
    FREE = auto()  # they are not a pair


class Excuse(Enum):
    """An excuse is a reason why a pair may be apart on purpose."""

    BORDER = auto()  # the target is the input's middle
    PADDING = auto()  # each is whole, and is padded to a size of its own
    JITTER = auto()  # the item's flow or disparity may make up for it


@dataclass(frozen=True)
class PairComparison:
    """A comparison says whether two images are a pair, and whether they align.

    Attributes:
        image: The image that `target` is compared with.
        target: The image that may be its target.
        certainty: How surely it is known whether the two are a pair.
        status: The outcome. The remaining fields are only set if it is `APART`.
        share: How far apart the images are, as a share of what they show.
        culprit: The step at which they move apart, if one was found.
        excuse: Why the gap may be intended, or None.
    """

    image: Output
    target: Output
    certainty: Certainty
    status: PairStatus
    share: float = 0.0
    culprit: Culprit | None = None
    excuse: Excuse | None = None

    @property
    def is_within_a_stack(self) -> bool:
        """Whether both images are parts of one stacked output."""
        return self.image.path == self.target.path


def compare_images(record: ItemRecord) -> list[PairComparison]:
    """Compare each further image with the main one, and each image of a stack with the first.

    The record must come from a full trace.
    """
    images = []
    for output in record.with_role(Role.IMAGE):
        if output.stages and output.stages[-1].sample:
            images.append(output)

    comparisons = []
    for target in images[1:]:
        candidates = images[:1]
        if target.holds_measurements:  # each of two views may have its own depth
            candidates += [image for image in images[1:] if not image.holds_measurements]
        results = [_compare(record, image, target) for image in candidates]
        comparisons.append(min(results, key=lambda result: result.status.value))
    for image in images:
        stack = stacked_images(image)
        for target in stack[1:]:
            comparisons.append(_compare(record, stack[0], target))
    return comparisons


def _compare(record: ItemRecord, image: Output, target: Output) -> PairComparison:
    """Decide whether two images are a pair, and if so measure how far apart they are."""
    pairings = (image.pairing, target.pairing)
    if Pairing.VIEW in pairings:
        return PairComparison(image, target, Certainty.DECLARED, PairStatus.FREE)
    scene = find_scene(image.stages, target.stages)
    if scene is None:
        is_read_map = target.holds_measurements and bool(source_files(target.stages))
        if Pairing.TARGET in pairings or is_read_map:
            return PairComparison(image, target, Certainty.SURE, PairStatus.NOT_FOLLOWED)
        return PairComparison(image, target, Certainty.GUESSED, PairStatus.FREE)
    certainty = pairing_certainty(record, scene, image, target)
    if certainty is None:
        status = PairStatus.ALIKE if _are_alike(scene) else PairStatus.FREE
        return PairComparison(image, target, Certainty.GUESSED, status)

    if scene.trajectories is None:
        return PairComparison(image, target, certainty, PairStatus.NOT_FOLLOWED)
    image_layer, target_layer = (trajectory.composed() for trajectory in scene.trajectories)
    gap = gaps.gap_between(image_layer, target_layer)
    if gap.pixels <= MAX_GAP:
        return PairComparison(image, target, certainty, PairStatus.ALIGNED)
    excuse = _find_excuse(image_layer, target_layer)
    if excuse is None and gap.share < _MAX_JITTER and _may_jitter(record, image, target):
        excuse = Excuse.JITTER
    culprit = gaps.find_culprit(*scene.trajectories)
    return PairComparison(image, target, certainty, PairStatus.APART, gap.share, culprit, excuse)


def _are_alike(scene: Scene) -> bool:
    """Return whether both images come from one picture, and still show the same places."""
    if scene.origin is not CommonOrigin.ONE_PICTURE or scene.trajectories is None:
        return False
    first, second = scene.trajectories
    return gaps.gap_between(first.composed(), second.composed()).pixels <= MAX_GAP


def _find_excuse(image: Layer, target: Layer) -> Excuse | None:
    if gaps.is_middle_of(target, image):
        return Excuse.BORDER
    if image.size != target.size and gaps.are_only_padded([image, target]):
        return Excuse.PADDING
    return None


def _may_jitter(record: ItemRecord, image: Output, target: Output) -> bool:
    """Return whether the item has a flow or a disparity that could make up for a small gap."""
    if image.holds_measurements or target.holds_measurements:
        return False
    return any(output.holds_measurements for output in record.outputs.values())
