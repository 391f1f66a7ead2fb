"""Hold each further image of an item against the one that it may be the target of."""

from dataclasses import dataclass
from enum import Enum, auto

from vistx.analysis.pairs import gaps
from vistx.analysis.pairs.binding import bond_of
from vistx.analysis.pairs.gaps import MAX_GAP, Culprit
from vistx.analysis.pairs.scenes import Origin, Scene, scene_of
from vistx.analysis.pairs.stacks import stacked_images
from vistx.records.item import Certainty, ItemRecord, Output, Pairing, Role, source_files
from vistx.records.source_map import Layer

# FlowNet and RAFT-Stereo shift the second image by a little, and mend the flow to match.
_MAX_JITTER = 0.15


class Standing(Enum):
    """How two images of an item stand to each other. The first of these counts most."""

    ALIGNED = auto()
    NOT_FOLLOWED = auto()  # they are a pair, but it is not known where a step put the pixels
    APART = auto()
    ALIKE = auto()  # nothing says that they are a pair, but they show the same places
    FREE = auto()


class Excuse(Enum):
    """Why a pair may be apart on purpose."""

    RIM = auto()  # the target is the input's middle
    PADDING = auto()  # each is whole, and is padded to a size of its own
    JITTER = auto()  # the item's flow or disparity may make up for it


@dataclass(frozen=True)
class Comparison:
    """An image, held against another.

    Attributes:
        image: The one that it is held against.
        target: The image itself.
        certainty: How it is known whether they are a pair.
        standing: What came of that. The other fields are for a pair that is apart.
        share: How far apart they are, as a share of what they show.
        culprit: The step at which they part, if one is seen to.
        excuse: Why that may be meant, if it may.
    """

    image: Output
    target: Output
    certainty: Certainty
    standing: Standing
    share: float = 0.0
    culprit: Culprit | None = None
    excuse: Excuse | None = None

    @property
    def is_within_a_stack(self) -> bool:
        return self.image.path == self.target.path


def compare_images(record: ItemRecord) -> list[Comparison]:
    """Return a comparison for each image but the main one, and but the first in each stack.

    It takes a full trace.
    """
    images = [x for x in record.with_role(Role.IMAGE) if x.stages and x.stages[-1].sample]
    comparisons = []
    for target in images[1:]:
        candidates = images[:1]
        if target.holds_measurements:  # of two views, each may have its own depth
            candidates += [each for each in images[1:] if not each.holds_measurements]
        found = [_compare(record, each, target) for each in candidates]
        comparisons.append(min(found, key=lambda each: each.standing.value))
    for image in images:
        stack = stacked_images(image)
        comparisons += [_compare(record, stack[0], each) for each in stack[1:]]
    return comparisons


def _compare(record: ItemRecord, image: Output, target: Output) -> Comparison:
    pairings = (image.pairing, target.pairing)
    if Pairing.VIEW in pairings:
        return Comparison(image, target, Certainty.DECLARED, Standing.FREE)
    scene = scene_of(image.stages, target.stages)
    if scene is None:
        is_read_map = target.holds_measurements and bool(source_files(target.stages))
        if Pairing.TARGET in pairings or is_read_map:
            return Comparison(image, target, Certainty.SURE, Standing.NOT_FOLLOWED)
        return Comparison(image, target, Certainty.GUESSED, Standing.FREE)
    bond = bond_of(record, scene, image, target)
    if bond is None:
        standing = Standing.ALIKE if _are_alike(scene) else Standing.FREE
        return Comparison(image, target, Certainty.GUESSED, standing)

    if scene.courses is None:
        return Comparison(image, target, bond, Standing.NOT_FOLLOWED)
    moves = [course.whole() for course in scene.courses]
    gap = gaps.gap_between(*moves)
    if gap.pixels <= MAX_GAP:
        return Comparison(image, target, bond, Standing.ALIGNED)
    excuse = _excuse(*moves)
    if excuse is None and gap.share < _MAX_JITTER and _may_jitter(record, image, target):
        excuse = Excuse.JITTER
    culprit = gaps.culprit_of(*scene.courses)
    return Comparison(image, target, bond, Standing.APART, gap.share, culprit, excuse)


def _are_alike(scene: Scene) -> bool:
    if scene.origin is not Origin.ONE_PICTURE or scene.courses is None:
        return False
    first, second = scene.courses
    return gaps.gap_between(first.whole(), second.whole()).pixels <= MAX_GAP


def _excuse(image: Layer, target: Layer) -> Excuse | None:
    if gaps.is_middle_of(target, image):
        return Excuse.RIM
    if image.size != target.size and gaps.are_only_padded([image, target]):
        return Excuse.PADDING
    return None


def _may_jitter(record: ItemRecord, image: Output, target: Output) -> bool:
    if image.holds_measurements or target.holds_measurements:
        return False
    return any(each.holds_measurements for each in record.outputs.values())
