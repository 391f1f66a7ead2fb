"""Tell an input and its target image from two views that are free to differ.

Either way, the item has two pictures that went through some steps. A pair is recognised by its
keys, such as "lq" and "gt", by its files, by what it shows, and by the fact that one image is not
simply a second random draw of the other's steps.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from vistx.analysis.pairs.scenes import CommonOrigin, Scene
from vistx.records.item import Certainty, ItemRecord, Output, Pairing, Role
from vistx.records.layout import shape_of
from vistx.records.stage import Ancestry, Stage, every_stage
from vistx.steps.effects import ColorEffect, PolicyEffect

# These keys name an input or its target. "source", "target", "A" and "B" are left out, since
# unpaired translation uses them too.
_PAIRED_KEYS = re.compile(
    r"(?<![a-z])([lh][rq]|gt|ground_?truth|inp(ut)?|clean|noisy|sharp|blur(ry|red)?|degraded"
    r"|hazy|clear|rainy?|label|(low|high)_?res)(?![a-z])",
    re.IGNORECASE,
)
# These keys name images that are free to differ.
_VIEW_KEYS = re.compile(
    "view|aug|patch|crop|local|global|context|template|search|query|anchor|ref|style", re.IGNORECASE
)
_ENCODER_KEYS = re.compile("clip|siglip|dino|vit|encoder|teacher|student", re.IGNORECASE)
# Unlike a heat map, these measurements cannot be drawn from labels.
_MEASURED_KEYS = re.compile("depth|disp|flow|normal", re.IGNORECASE)
_RECOLORING_NAMES = re.compile("jitter|colou?rdist|huesat", re.IGNORECASE)

# The edges of unrelated photos correlate less than the first value, and those of different photos
# of similar objects less than the second.
_RELATED_EDGES = 0.15
_SAME_EDGES = 0.5
# Super-resolution has up to three images: small, enlarged again and large. More are a test pyramid.
_MAX_RESOLUTIONS = 3
# Two images show the same area of the scene if the areas differ by at most this share.
_AREA_TOLERANCE = 0.02


def pairing_certainty(
    record: ItemRecord, scene: Scene, image: Output, other: Output
) -> Certainty | None:
    """Return how surely two images must show the same places, or None if they need not.

    Args:
        record: The item that holds both images.
        scene: What the two images have in common.
        image: The input.
        other: The image that may be its target. In a stack, both have the same path.
    """
    if Pairing.TARGET in (image.pairing, other.pairing):
        return Certainty.DECLARED
    if scene.origin is CommonOrigin.HALVES:
        return Certainty.SURE
    if image.holds_measurements or other.holds_measurements:
        measurements = other if other.holds_measurements else image
        if _measures_the_scene(scene, measurements):
            return Certainty.SURE
        return None
    if _are_for_two_encoders(scene, image, other):
        return None

    if image.path == other.path:
        is_pair = _are_stacked_frames(scene, image)
    elif _are_named_as_a_pair(image, other):
        if scene.origin is not CommonOrigin.NOTHING or scene.edge_agreement >= _RELATED_EDGES:
            return Certainty.SURE
        return None
    else:
        is_pair = _look_like_a_pair(record, scene) or _are_measured_together(record, scene)
    return Certainty.GUESSED if is_pair else None


def _measures_the_scene(scene: Scene, measurements: Output) -> bool:
    """Return whether a map of measurements belongs to the image as both were at the start.

    A map that the dataset draws itself does not, since it may be drawn from labels that have moved.
    """
    read = measurements.stages[0].sample
    assert read
    if read.files or scene.origin is CommonOrigin.ONE_PICTURE:
        return True
    sizes = {stage.sample.size for stage in (scene.first[0], scene.second[0]) if stage.sample}
    if len(sizes) == 1 and _MEASURED_KEYS.search(measurements.path):
        return True
    return scene.edge_agreement >= _RELATED_EDGES


def _are_for_two_encoders(scene: Scene, image: Output, other: Output) -> bool:
    """Return whether one picture is prepared for two networks, each in its own way."""
    if scene.origin is not CommonOrigin.ONE_PICTURE:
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
        if found is None and _VIEW_KEYS.search(path):
            return False
        words.add(found[0].lower() if found else "")
    return len(words) > 1


def _are_stacked_frames(scene: Scene, stack: Output) -> bool:
    """Return whether two images of a stack must align.

    Channels are convolved pixel by pixel, so related images must. A further axis may also hold
    independent views, so there the images must be almost the same.
    """
    if scene.origin is CommonOrigin.ONE_PICTURE:
        return False
    if len(shape_of(stack.value)) == 3:
        return scene.edge_agreement >= _RELATED_EDGES
    return _are_almost_the_same(scene)


def _look_like_a_pair(record: ItemRecord, scene: Scene) -> bool:
    """Return whether two images without telling keys are a pair, by their origin and steps."""
    if scene.origin is CommonOrigin.NOTHING:
        return _are_almost_the_same(scene)
    is_plain = _holds_only_a_pair(record) or _is_a_smaller_copy(record, scene)
    if is_plain and not _has_a_view(scene) and not _are_two_draws(scene):
        return True
    return scene.origin is CommonOrigin.SIMILAR_NAMES and scene.edge_agreement >= _RELATED_EDGES


def _are_measured_together(record: ItemRecord, scene: Scene) -> bool:
    """Return whether the images are the two frames of a flow, or the two eyes of a disparity."""
    images = record.with_role(Role.IMAGE)
    maps = [output for output in images if output.holds_measurements]
    results = [output.stages[-1].sample for output in maps if output.stages]
    has_flow = any(result and result.channels == 2 for result in results)
    is_stereo = bool(maps) and scene.origin is CommonOrigin.SIMILAR_NAMES
    return (has_flow or is_stereo) and len(images) - len(maps) == 2


def _are_almost_the_same(scene: Scene) -> bool:
    return not _has_a_view(scene) and scene.edge_agreement >= _SAME_EDGES


def _has_a_view(scene: Scene) -> bool:
    """Return whether either image is augmented as a contrastive view is."""
    return _is_augmented_as_a_view(scene.first) or _is_augmented_as_a_view(scene.second)


def _holds_only_a_pair(record: ItemRecord) -> bool:
    """Return whether the item has two images and nothing else that could be the target.

    A label, or numbers such as an angle or a homography, would be the target instead.
    """
    images = record.with_role(Role.IMAGE)
    if len(images) != 2 or any(_VIEW_KEYS.search(output.path) for output in images):
        return False
    for output in record.outputs.values():
        if output in images:
            continue
        if output.role is not Role.OTHER:
            return False
        ndim = getattr(output.value, "ndim", 0)
        if ndim:
            return False
    return True


def _is_a_smaller_copy(record: ItemRecord, scene: Scene) -> bool:
    """Return whether one image is the other shrunk by a whole factor, as in super-resolution."""
    images = record.with_role(Role.IMAGE)
    if len(images) > _MAX_RESOLUTIONS or any(_VIEW_KEYS.search(output.path) for output in images):
        return False
    if scene.trajectories is None:
        return False
    layers = [trajectory.composed() for trajectory in scene.trajectories]
    small, large = sorted(layers, key=lambda layer: layer.size)
    scale = round(large.size[0] / small.size[0])
    if scale < 2 or large.size != (scale * small.size[0], scale * small.size[1]):
        return False
    areas = [np.prod(layer.size) / abs(np.linalg.det(layer.axes)) for layer in layers]
    return math.isclose(*areas, rel_tol=_AREA_TOLERANCE)


def _is_augmented_as_a_view(stages: Ancestry) -> bool:
    """Return whether both an image's geometry and its colours are random, unlike a target's."""
    later = list(every_stage(stages[1:]))
    if any(isinstance(stage.effect, PolicyEffect) for stage in later):
        return True
    if not any(map(_recolors_at_random, later)):
        return False
    return any(stage.is_random for stage in _moving_stages(later))


def _recolors_at_random(stage: Stage) -> bool:
    if isinstance(stage.effect, ColorEffect) and stage.effect.may_be_random:
        return True
    return bool(_RECOLORING_NAMES.search(stage.name))


def _are_two_draws(scene: Scene) -> bool:
    """Return whether the same random code has moved both images, each with draws of its own."""
    first = scene.first[1:]
    second = scene.second[1:]
    if not any(stage.is_random for stage in (*first, *second)):
        return False
    if [stage.name for stage in first] == [stage.name for stage in second]:
        return True
    first_lines = {stage.where for stage in _moving_stages(first) if stage.where}
    return any(stage.where in first_lines for stage in _moving_stages(second))


def _moving_stages(stages: Sequence[Stage]) -> list[Stage]:
    return [stage for stage in stages if stage.source_map and not stage.source_map.is_identity]
