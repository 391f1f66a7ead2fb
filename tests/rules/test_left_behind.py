"""A fix that moves the image is refused if something spatial beside it would stay where it was."""

import re

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.helpers import picture
from tests.rules.test_fixes import OBJECTS
from vistx import diagnose

SQUASH = [v2.Resize((32, 32)), v2.ToImage()]
RAMP = np.arange(32 * 32).reshape(32, 32)
SPATIAL = {
    "boxes": {"boxes": torch.tensor([[4.0, 5, 20, 22]]), "labels": torch.tensor([1])},
    "a point": torch.tensor([0.2, 0.3]),
    "a box in a list": [4, 5, 20, 22],
    "landmarks in a row": np.linspace(0.1, 0.9, 10),
    "a table of points": np.array([[3.5, 4], [20, 9], [11, 25]]),
    "a YOLO row": torch.tensor([3, 0.5, 0.4, 0.2, 0.2]),
    "records": [{"bbox": [4, 5, 10, 12], "category_id": 1}],
    "VOC's text": {"annotation": {"object": [{"bndbox": {"xmin": "4", "ymin": "5"}}]}},
    "a mask": torch.from_numpy(RAMP // 512),
    "small heatmaps": torch.linspace(0, 1, 3 * 8 * 8).reshape(3, 8, 8),
    "a second image": picture(64, 64),
}
NOT_SPATIAL = {
    "a class": 3,
    "a number": torch.tensor([0.37]),
    "flags": torch.tensor([0.0, 1, 1, 0]),
    "categories": torch.tensor([2, 7]),
    "a soft label": torch.tensor([0.1, 0.7, 0.1, 0.1]),
    "named attributes": {"attributes": torch.tensor([0.2, 0.9]), "image_id": 17},
    "three measures": torch.tensor([0.3, 25.0, 1.0]),
    "an embedding": torch.linspace(0, 1, 512),
    "tokens": torch.tensor([101, 2023, 2003, 102]),
    "the size of the file": (40, 72),
    "a caption": "a cat",
}


class Beside(torch.utils.data.Dataset):
    def __init__(self, *targets, steps=SQUASH):
        self.transform = v2.Compose(steps)
        self.targets = targets

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.transform(picture(40, 72)), *self.targets


class Together(Beside):
    def __getitem__(self, index):
        # The first point is at the centre, where Letterbox and Resize both put it.
        points = tv_tensors.KeyPoints([[36.0, 20 - 9 * index]], canvas_size=(40, 72))
        return self.transform(picture(40, 72), {"points": points, "labels": torch.tensor([12, 30])})


def found(code, dataset):
    return next(each for each in diagnose(None, dataset) if each.code == code)


@pytest.mark.parametrize("targets", [*([x] for x in SPATIAL.values()), [0.2, 0.3]])
def test_a_spatial_target_that_would_stay_behind_blocks_the_fix(targets):
    squashed = found("aspect-distorted", Beside(*targets))
    assert squashed.fixed is None
    assert re.search("move.*“.+”", squashed.why_not_fixed)  # it names the target


@pytest.mark.parametrize("name", NOT_SPATIAL)
def test_other_targets_do_not_block_it(name):
    assert found("aspect-distorted", Beside(NOT_SPATIAL[name])).fixed


def test_targets_that_move_with_the_image_do_not_block_it():
    assert found("aspect-distorted", Together()).fixed


def test_a_step_that_is_no_affine_map_does_not_hide_the_move():
    steps = [v2.RandomPerspective(0.3, p=1), *SQUASH]
    squashed = found("aspect-distorted", Beside(SPATIAL["a point"], steps=steps))
    assert re.search("move.*“.+”", squashed.why_not_fixed)  # it names the target


class OnWhite(Beside):
    def __getitem__(self, index):
        return self.transform(OBJECTS[0]), *self.targets


@pytest.mark.parametrize(
    ("code", "step"), [("fill-seam", v2.Pad(8)), ("silent-pad", v2.CenterCrop(71))]
)
def test_a_fix_that_moves_no_pixel_is_offered(code, step):
    assert found(code, OnWhite(SPATIAL["a point"], steps=[step])).fixed
