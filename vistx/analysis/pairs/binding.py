"""Tell an input and its target image from views that are free to differ.

Both kinds are two pictures that went through some steps. What sets a pair apart is its keys, its
files, what it shows, and that the one image is not simply a second draw of the other's steps.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from vistx.analysis.pairs.scenes import Origin, Scene
from vistx.records.item import Certainty, ItemRecord, Output, Pairing, Role
from vistx.records.layout import shape_of
from vistx.records.stage import Ancestry, Stage, every_stage
from vistx.steps.effects import ColorEffect, PolicyEffect

# "source", "target", "A" and "B" are not among these: unpaired translation uses them too.
_PAIRED_KEYS = re.compile(
    r"(?<![a-z])([lh][rq]|gt|ground_?truth|inp(ut)?|clean|noisy|sharp|blur(ry|red)?|degraded"
    r"|hazy|clear|rainy?|label|(low|high)_?res)(?![a-z])",
    re.IGNORECASE,
)
_FREE_KEYS = re.compile(
    "view|aug|patch|crop|local|global|context|template|search|query|anchor|ref|style", re.IGNORECASE
)
_ENCODER_KEYS = re.compile("clip|siglip|dino|vit|encoder|teacher|student", re.IGNORECASE)
# Unlike a heat map, these cannot be drawn from labels.
_MEASURED_KEYS = re.compile("depth|disp|flow|normal", re.IGNORECASE)
_RECOLORING_NAMES = re.compile("jitter|colou?rdist|huesat", re.IGNORECASE)

# Correlations of edges. Unrelated photos stay under the first, and like objects under the second.
_RELATED = 0.15
_ALMOST_THE_SAME = 0.5
_MAX_RESOLUTIONS = 3  # small, enlarged again and large; more are a pyramid for testing
_SAME_AREA = 0.02


def bond_of(record: ItemRecord, scene: Scene, image: Output, other: Output) -> Certainty | None:
    """Return how it is known that two images must show the same places, or else None."""
    if Pairing.TARGET in (image.pairing, other.pairing):
        return Certainty.DECLARED
    if scene.origin is Origin.HALVES:
        return Certainty.SURE
    if image.holds_measurements or other.holds_measurements:
        is_bound = _is_measured_in(scene, other if other.holds_measurements else image)
        return Certainty.SURE if is_bound else None
    if _are_for_two_encoders(scene, image, other):
        return None

    if image.path == other.path:
        is_bound = _are_stacked_frames(scene, image)
    elif _are_named_as_a_pair(image, other):
        is_related = scene.origin is not Origin.NOTHING or scene.edge_agreement >= _RELATED
        return Certainty.SURE if is_related else None
    else:
        is_bound = _look_like_a_pair(record, scene) or _are_measured_together(record, scene)
    return Certainty.GUESSED if is_bound else None


def _is_measured_in(scene: Scene, measurements: Output) -> bool:
    """Return False for a map that the item draws itself, perhaps from labels that have moved."""
    read = measurements.stages[0].sample
    assert read
    if read.files or scene.origin is Origin.ONE_PICTURE:
        return True
    sizes = {stage.sample.size for stage in (scene.first[0], scene.second[0]) if stage.sample}
    if len(sizes) == 1 and _MEASURED_KEYS.search(measurements.path):
        return True
    return scene.edge_agreement >= _RELATED


def _are_for_two_encoders(scene: Scene, image: Output, other: Output) -> bool:
    """Return whether one picture is prepared for two networks, each in its own way."""
    if scene.origin is not Origin.ONE_PICTURE:
        return False
    if _ENCODER_KEYS.search(image.path) or _ENCODER_KEYS.search(other.path):
        return True
    first = image.stages[-1].normalizations
    second = other.stages[-1].normalizations
    return bool(first and second) and first[0] != second[0]


def _are_named_as_a_pair(image: Output, other: Output) -> bool:
    """Return True for "lq" and "gt", and False for "input1" and "input2", or "input" and "aug"."""
    words = set()
    for path in (image.path, other.path):
        found = _PAIRED_KEYS.search(path)
        if found is None and _FREE_KEYS.search(path):
            return False
        words.add(found[0].lower() if found else "")
    return len(words) > 1


def _are_stacked_frames(scene: Scene, stack: Output) -> bool:
    """Channels are convolved pixel by pixel, but a further axis may also hold free views."""
    if scene.origin is Origin.ONE_PICTURE:
        return False
    if len(shape_of(stack.value)) == 3:
        return scene.edge_agreement >= _RELATED
    return _are_almost_the_same(scene)


def _look_like_a_pair(record: ItemRecord, scene: Scene) -> bool:
    if scene.origin is Origin.NOTHING:
        return _are_almost_the_same(scene)
    is_plain = _holds_only_a_pair(record) or _is_a_smaller_copy(record, scene)
    if is_plain and not _has_a_view(scene) and not _are_two_draws(scene):
        return True
    return scene.origin is Origin.NAMESAKES and scene.edge_agreement >= _RELATED


def _are_measured_together(record: ItemRecord, scene: Scene) -> bool:
    """Return whether they are the two frames of a flow, or the two eyes of a disparity."""
    images = record.with_role(Role.IMAGE)
    maps = [each for each in images if each.holds_measurements]
    results = [stage.sample for each in maps for stage in each.stages[-1:]]
    has_flow = any(result and result.channels == 2 for result in results)
    is_stereo = bool(maps) and scene.origin is Origin.NAMESAKES
    return (has_flow or is_stereo) and len(images) - len(maps) == 2


def _are_almost_the_same(scene: Scene) -> bool:
    return not _has_a_view(scene) and scene.edge_agreement >= _ALMOST_THE_SAME


def _has_a_view(scene: Scene) -> bool:
    return _is_augmented_as_a_view(scene.first) or _is_augmented_as_a_view(scene.second)


def _holds_only_a_pair(record: ItemRecord) -> bool:
    """A label, or numbers such as an angle or a homography, would be the target instead."""
    images = record.with_role(Role.IMAGE)
    if len(images) != 2 or any(_FREE_KEYS.search(each.path) for each in images):
        return False
    others = [each for each in record.outputs.values() if each not in images]
    return all(each.role is Role.OTHER and not getattr(each.value, "ndim", 0) for each in others)


def _is_a_smaller_copy(record: ItemRecord, scene: Scene) -> bool:
    """Return whether the one is the other shrunk by a whole number, as for super-resolution."""
    images = record.with_role(Role.IMAGE)
    if len(images) > _MAX_RESOLUTIONS or any(_FREE_KEYS.search(each.path) for each in images):
        return False
    if scene.courses is None:
        return False
    layers = [course.whole() for course in scene.courses]
    small, large = sorted(layers, key=lambda layer: layer.size)
    scale = round(large.size[0] / small.size[0])
    if scale < 2 or large.size != (scale * small.size[0], scale * small.size[1]):
        return False
    shown = [np.prod(layer.size) / abs(np.linalg.det(layer.axes)) for layer in layers]
    return math.isclose(*shown, rel_tol=_SAME_AREA)


def _is_augmented_as_a_view(stages: Ancestry) -> bool:
    """Return whether an image draws both its place and its colours, which a target never does."""
    later = list(every_stage(stages[1:]))
    if any(isinstance(stage.effect, PolicyEffect) for stage in later):
        return True
    return any(map(_recolors_at_random, later)) and any(x.is_random for x in _moves(later))


def _recolors_at_random(stage: Stage) -> bool:
    if isinstance(stage.effect, ColorEffect) and stage.effect.may_draw:
        return True
    return bool(_RECOLORING_NAMES.search(stage.name))


def _are_two_draws(scene: Scene) -> bool:
    """Return whether the same random code has moved both images."""
    first, second = scene.first[1:], scene.second[1:]
    lines = {stage.where for stage in _moves(first)} & {stage.where for stage in _moves(second)}
    names = [[stage.name for stage in stages] for stages in (first, second)]
    is_drawn = any(stage.is_random for stage in (*first, *second))
    return is_drawn and (names[0] == names[1] or bool(lines - {""}))


def _moves(stages: Sequence[Stage]) -> list[Stage]:
    return [stage for stage in stages if stage.source_map and not stage.source_map.is_identity]
