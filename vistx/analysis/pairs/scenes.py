"""Find where two images of an item last lay on one another, if they ever did."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import PIL.Image
import torch
from torch.nn import functional as F

from vistx._compat import cached_property
from vistx.analysis.pairs.gaps import Course
from vistx.analysis.pixels.likeness import shrunk_grey
from vistx.records.sample import Sample
from vistx.records.source_map import Layer
from vistx.records.stage import Ancestry, Stage

# The sides of a smaller copy are rounded, and its original's are often cut to a multiple.
_ROUNDING = 1.5
_SCALE_SUFFIX = re.compile(r"x\d$", re.IGNORECASE)  # as in 0001x4.png
_EDGE_SIDE = 64  # edges are compared at this size, at which a blur or a parallax hardly shows
_EDGE_WINDOW = 9  # what is as strong over so wide a square is texture, and no edge


class Origin(Enum):
    """What two images have in common before they are transformed."""

    ONE_PICTURE = auto()
    HALVES = auto()  # of one picture, as pix2pix stores its pairs
    NAMESAKES = auto()  # two files that are named alike, or two arrays of one file
    NOTHING = auto()


@dataclass(frozen=True, eq=False)
class Scene:
    """Two images, each from the stage at which both may show the same scene from edge to edge.

    Attributes:
        origin: What they have in common.
        first: The stages of the one image from there on.
        second: Those of the other.
    """

    origin: Origin
    first: Ancestry
    second: Ancestry

    @cached_property
    def courses(self) -> tuple[Course, Course] | None:
        """The moves of the two images, or None if a step's is not known."""
        first = Course.of(self.first)
        second = Course.of(self.second)
        return (first, second) if first and second else None

    @cached_property
    def edge_agreement(self) -> float:
        """The correlation of their edges at the start, which is about 0 if they are unrelated."""
        samples = [_sample_of(self.first[0]), _sample_of(self.second[0])]
        side = min(_EDGE_SIDE, *samples[0].size, *samples[1].size)
        if side < _EDGE_WINDOW:
            return 0.0
        one, other = (_edges(sample, side) for sample in samples)
        return float(F.cosine_similarity(one, other, dim=0))


def scene_of(first: Ancestry, second: Ancestry) -> Scene | None:
    """Return None if the two were read in shapes that cannot cover one another."""
    shared = _shared_count(first, second)
    if shared or _are_read_alike(first[0], second[0]):
        start = max(0, shared - 1)
        whole = Scene(Origin.ONE_PICTURE, first[start:], second[start:])
        return _halves(whole) or whole

    one, other = _sample_of(first[0]), _sample_of(second[0])
    if not _have_same_aspect(one, other):
        return None
    if one.files and other.files and _are_namesakes(one.files[0], other.files[0]):
        return Scene(Origin.NAMESAKES, first, second)
    return Scene(Origin.NOTHING, first, second)


def _sample_of(stage: Stage) -> Sample:
    assert stage.sample
    return stage.sample


def _shared_count(first: Ancestry, second: Ancestry) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one.output is not other.output:
            break
        count += 1
    return count


def _are_read_alike(first: Stage, second: Stage) -> bool:
    """Return whether one picture was read twice."""
    one, other = _sample_of(first), _sample_of(second)
    if one.files != other.files or one.size != other.size:
        return False
    if one.files and one.channels != other.channels:  # in colour, and in grey
        return one.files[0].lower().endswith(tuple(PIL.Image.registered_extensions()))
    return np.array_equal(one.values(), other.values())


def _halves(whole: Scene) -> Scene | None:
    """Return the scene after the cuts, if the picture is first cut into parts of one size."""
    first, second = _from_first_move(whole.first), _from_first_move(whole.second)
    one, other = _part_number(first), _part_number(second)
    if one is None or other is None or one == other:
        return None
    if _sample_of(first[0]).size != _sample_of(second[0]).size:
        return None
    return Scene(Origin.HALVES, first, second)


def _from_first_move(stages: Ancestry) -> Ancestry:
    for place, stage in enumerate(stages[1:], 1):
        if stage.source_map is None or not stage.source_map.is_identity:
            return stages[place:]
    return ()


def _part_number(stages: Ancestry) -> int | None:
    """Return which part the first stage has cut out of a row or a column of like parts."""
    source_map = stages[0].source_map if stages else None
    layer = source_map.only_layer if source_map else None
    if layer is None or not _only_crops(layer):
        return None
    left, top = -layer.matrix[:2, 2]
    height, width = layer.size
    if height == layer.input_size[0]:
        offset, length = left, width
    elif width == layer.input_size[1]:
        offset, length = top, height
    else:
        return None
    number = round(offset / length)
    return number if abs(offset - number * length) <= _ROUNDING else None


def _only_crops(layer: Layer) -> bool:
    return layer.is_affine and np.allclose(layer.axes, np.eye(2), atol=1e-3)


def _have_same_aspect(one: Sample, other: Sample) -> bool:
    small, large = sorted([one.size, other.size])
    # Both sides of the smaller one may be rounded, so the longer one gives the scale.
    scale = max(small) / max(large)
    return bool(np.abs(np.multiply(large, scale) - small).max() <= _ROUNDING)


def _are_namesakes(file: str, other_file: str) -> bool:
    """Return True for a/1.png and b/1.png, 1_A.png and 1_B.png, or 7.png and 7_hazy_2.png."""
    short, long = sorted([_stem(file), _stem(other_file)], key=len)
    if long.startswith(short) and not long[len(short) :][:1].isalnum():
        return True
    numbers = re.findall(r"\d+", short)
    return bool(numbers) and numbers == re.findall(r"\d+", long)


def _stem(file: str) -> str:
    stem = os.path.splitext(os.path.basename(file))[0]
    return _SCALE_SUFFIX.sub("", stem)


def _edges(sample: Sample, side: int) -> torch.Tensor:
    grey = shrunk_grey(sample, min(1, 2 * side / min(sample.size)))
    plane = F.adaptive_avg_pool2d(torch.tensor(grey)[None], side)
    # The root keeps a few strong edges, as at a frame or a hole in a depth map, from deciding all.
    strength = torch.hypot(*torch.gradient(plane, dim=(1, 2))).sqrt()
    around = F.avg_pool2d(strength, _EDGE_WINDOW, 1, _EDGE_WINDOW // 2, count_include_pad=False)
    return (strength - around).flatten()
