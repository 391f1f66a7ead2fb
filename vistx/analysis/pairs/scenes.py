"""Find the stage at which two images of an item last showed the same scene, if they ever did."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import PIL.Image
import torch
from torch.nn import functional as F

from vistx._compat import cached_property
from vistx.analysis.pairs.gaps import Trajectory
from vistx.analysis.pixels.likeness import shrunk_grey
from vistx.records.sample import Sample
from vistx.records.source_map import Layer
from vistx.records.stage import Ancestry, Stage

# Sizes may be off by this many pixels: the sides of a smaller copy are rounded, and those of its
# original are often cut to a multiple of the scale.
_ROUNDING = 1.5
# A smaller copy often has its scale in its name, as in 0001x4.png.
_SCALE_SUFFIX = re.compile(r"x\d$", re.IGNORECASE)
# Edges are compared at this size, at which a blur or a parallax hardly shows.
_EDGE_SIDE = 64
# A gradient that is as strong all over a square of this side is texture, and not an edge.
_EDGE_WINDOW = 9
# A scale that is this near to 1 is no resize.
_SCALE_TOLERANCE = 1e-3


class CommonOrigin(Enum):
    """A common origin is what two images share before they are transformed."""

    ONE_PICTURE = auto()
    HALVES = auto()  # of one picture, as pix2pix stores its pairs
    SIMILAR_NAMES = auto()  # two files that are named alike, or two arrays of one file
    NOTHING = auto()


@dataclass(frozen=True, eq=False)
class Scene:
    """A scene holds two images, each from the stage at which both may show the same view in full.

    Attributes:
        origin: What the two images have in common.
        first: The stages of the first image, from that stage on.
        second: The stages of the second image, from that stage on.
    """

    origin: CommonOrigin
    first: Ancestry
    second: Ancestry

    @cached_property
    def trajectories(self) -> tuple[Trajectory, Trajectory] | None:
        """The trajectories of the two images, or None if a step's source map is unknown."""
        first = Trajectory.of(self.first)
        second = Trajectory.of(self.second)
        if first is None or second is None:
            return None
        return first, second

    @cached_property
    def edge_agreement(self) -> float:
        """The correlation of the images' edges at the start. It is about 0 for unrelated images."""
        first = _sample_of(self.first[0])
        second = _sample_of(self.second[0])
        side = min(_EDGE_SIDE, *first.size, *second.size)
        if side < _EDGE_WINDOW:
            return 0.0
        first_edges = _edge_strengths(first, side)
        second_edges = _edge_strengths(second, side)
        return float(F.cosine_similarity(first_edges, second_edges, dim=0))


def find_scene(first: Ancestry, second: Ancestry) -> Scene | None:
    """Return the scene of two images, or None if their aspect ratios rule out a common one."""
    shared = _count_shared_stages(first, second)
    if shared or _are_read_alike(first[0], second[0]):
        start = max(0, shared - 1)
        whole = Scene(CommonOrigin.ONE_PICTURE, first[start:], second[start:])
        return _scene_of_halves(whole) or whole

    one = _sample_of(first[0])
    other = _sample_of(second[0])
    if not _have_same_aspect(one, other):
        return None
    if one.files and other.files and _have_similar_names(one.files[0], other.files[0]):
        return Scene(CommonOrigin.SIMILAR_NAMES, first, second)
    return Scene(CommonOrigin.NOTHING, first, second)


def _sample_of(stage: Stage) -> Sample:
    assert stage.sample
    return stage.sample


def _count_shared_stages(first: Ancestry, second: Ancestry) -> int:
    """Return how many stages at the start the two histories have in common."""
    count = 0
    for one, other in zip(first, second, strict=False):
        if one.output is not other.output:
            break
        count += 1
    return count


def _are_read_alike(first: Stage, second: Stage) -> bool:
    """Return whether the two stages are the same picture, read twice."""
    one = _sample_of(first)
    other = _sample_of(second)
    if one.files != other.files or one.size != other.size:
        return False
    if one.files and one.channels != other.channels:  # in colour, and in grey
        return one.files[0].lower().endswith(tuple(PIL.Image.registered_extensions()))
    return np.array_equal(one.values(), other.values())


def _scene_of_halves(whole: Scene) -> Scene | None:
    """Return the scene after the crops, if each image begins as a different, equal part."""
    first = _from_first_move(whole.first)
    second = _from_first_move(whole.second)
    first_part = _part_number(first)
    second_part = _part_number(second)
    if first_part is None or second_part is None or first_part == second_part:
        return None
    if _sample_of(first[0]).size != _sample_of(second[0]).size:
        return None
    return Scene(CommonOrigin.HALVES, first, second)


def _from_first_move(stages: Ancestry) -> Ancestry:
    """Return the stages from the first step on that may have moved the pixels."""
    for index, stage in enumerate(stages[1:], 1):
        if stage.source_map is None or not stage.source_map.is_identity:
            return stages[index:]
    return ()


def _part_number(stages: Ancestry) -> int | None:
    """Return which of a row or a column of equal parts the first stage has cropped, or None."""
    if not stages or stages[0].source_map is None:
        return None
    layer = stages[0].source_map.only_layer
    if layer is None or not _only_crops(layer):
        return None
    left, top = -layer.matrix[:2, 2]
    height, width = layer.size
    if height == layer.input_size[0]:
        offset = left
        length = width
    elif width == layer.input_size[1]:
        offset = top
        length = height
    else:
        return None
    number = round(offset / length)
    if abs(offset - number * length) <= _ROUNDING:
        return number
    return None


def _only_crops(layer: Layer) -> bool:
    return layer.is_affine and np.allclose(layer.axes, np.eye(2), atol=_SCALE_TOLERANCE)


def _have_same_aspect(one: Sample, other: Sample) -> bool:
    small, large = sorted([one.size, other.size])
    # Both sides of the smaller one may be rounded, so the longer one gives the scale.
    scale = max(small) / max(large)
    return bool(np.abs(np.multiply(large, scale) - small).max() <= _ROUNDING)


def _have_similar_names(file: str, other_file: str) -> bool:
    """Return True for a/1.png and b/1.png, 1_A.png and 1_B.png, or 7.png and 7_hazy_2.png."""
    short, long = sorted([_stem(file), _stem(other_file)], key=len)
    suffix = long[len(short) :]
    if long.startswith(short) and not suffix[:1].isalnum():
        return True
    numbers = re.findall(r"\d+", short)
    return bool(numbers) and numbers == re.findall(r"\d+", long)


def _stem(file: str) -> str:
    stem = os.path.splitext(os.path.basename(file))[0]
    return _SCALE_SUFFIX.sub("", stem)


def _edge_strengths(sample: Sample, side: int) -> torch.Tensor:
    """Return how far each pixel's gradient exceeds its neighbours', in a flat side×side copy."""
    grey = shrunk_grey(sample, min(1, 2 * side / min(sample.size)))
    plane = F.adaptive_avg_pool2d(torch.tensor(grey)[None], side)
    # The root keeps a few strong edges, as at a frame or a hole in a depth map, from deciding all.
    strength = torch.hypot(*torch.gradient(plane, dim=(1, 2))).sqrt()
    around = F.avg_pool2d(strength, _EDGE_WINDOW, 1, _EDGE_WINDOW // 2, count_include_pad=False)
    return (strength - around).flatten()
