import random

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from tests.analysis.steps import side, spatial_steps
from tests.helpers import assert_same, noise, picture, pixels
from vistx import trace
from vistx import transforms as T
from vistx.pipelines.presets import PRESETS

KINDS = {"pil": F.to_pil_image, "uint8": lambda x: x, "float": lambda x: x.float()}


def plain(value, size, kind):
    return KINDS[kind](torch.full((3, *size), value, dtype=torch.uint8))


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60)
@given(data=st.data(), size=st.tuples(side, side), seed=st.integers(0, 999))
def test_real_pixels_are_those_that_the_image_reaches(api, kind, data, size, seed):
    """On a black image, where no look at the values could tell; the oracle is a white one."""
    steps = data.draw(st.lists(spatial_steps(api), max_size=3))
    steps.append(data.draw(spatial_steps(api, smooth=True)))
    result = trace(api.Compose(steps), plain(0, size, kind), seed)
    assume(result.output is not None)
    torch.manual_seed(seed)
    white = plain(255, size, kind)
    for step, stage in zip(steps, result.steps, strict=True):
        white = step(white)
        np.testing.assert_array_equal(stage.mask, pixels(white)[0] > 0.5, strict=True)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@pytest.mark.parametrize("image", [picture(6, 7), noise(3, 6, 7)])
def test_padding_made_of_real_pixels_is_padding(mode, image):
    expected = np.pad(np.ones((6, 7), bool), 2)
    for step in (
        v2.Pad(2, padding_mode=mode),
        v1.RandomCrop((10, 11), padding=2, padding_mode=mode),
        T.PadToSize((10, 11), padding_mode=mode),
    ):
        np.testing.assert_array_equal(trace(step, image).mask, expected)


@pytest.mark.parametrize("fill", [255, (9, 200, 0), "border"])
def test_the_fill_and_later_colour_steps_do_not_matter(fill):
    def mask(fill, *more):
        steps = [T.RandomRotation(40, fill=fill), T.PadToSize(40, fill=fill), v2.Pad(3, fill=77)]
        return trace(v2.Compose([*steps, *more]), picture(20, 30)).mask

    colours = [v2.ColorJitter(0.5), T.Invert(), v2.Grayscale(), v2.ToImage()]
    assert torch.equal(mask(fill, *colours), mask(0))


def test_padded_frames_are_followed_into_both_pathways():
    result = trace(PRESETS["SlowFast clip"].build(), noise(10, 32, 64, 3))
    expected = np.zeros((16, 64, 64), bool)
    expected[3:13, 16:48] = True
    assert [stage.axes for stage in result.stages] == ["THWC"] + ["TCHW"] * 4 + ["CTHW"] * 3
    np.testing.assert_array_equal(result.mask[1], expected)
    np.testing.assert_array_equal(result.mask[0], expected[[0, 5, 10, 15]])


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "make",
    [
        lambda api: api.RandomPerspective(0.6, p=0.7),
        lambda api: api.ElasticTransform(90.0, 3.0),
        lambda api: api.RandomApply([api.Pad(3), api.RandomRotation(40)]),
        lambda api: api.RandomChoice(
            [api.Pad(2), api.Compose([api.CenterCrop(50), api.Resize(9)])]
        ),
        lambda api: api.RandomOrder([api.Pad((1, 5)), api.RandomRotation(40), api.Resize(20)]),
        lambda api: v2.RandomZoomOut(side_range=(1, 2)),
        lambda api: v2.ScaleJitter((30, 30), (0.5, 2)),
        lambda api: v2.RandomShortestSize([20, 50]),
        lambda api: v2.RandomResize(20, 50),
    ],
)
def test_warps_and_containers(api, kind, make):
    transform = api.Compose([api.Pad((2, 0, 0, 3)), make(api)])
    for seed in range(6):
        torch.manual_seed(seed)
        random.seed(seed)
        expected = pixels(transform(plain(255, (30, 40), kind)))[0] > 0.5
        mask = trace(transform, plain(0, (30, 40), kind), seed).mask
        np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("kind", ["pil", "uint8"])
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_policies(api, kind, name):
    """The oracle changes the fill: what changes with it is padding, or follows its histogram."""
    image, padded = KINDS[kind](noise(3, 30, 40)), 0
    for seed in range(40):
        black, white = (trace(getattr(api, name)(fill=fill), image, seed) for fill in (0, 100))
        names = [operation for operation, _ in black.steps[0].draws["operations"]]
        assert torch.equal(black.mask, white.mask)
        if set(names) <= {"ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Invert"}:
            expected = (pixels(black.output) == pixels(white.output)).all(0)
            np.testing.assert_array_equal(black.mask, expected)
        padded += not black.mask.all()
    assert padded


@pytest.mark.parametrize("api", [v1, v2])
@pytest.mark.parametrize("inplace", [False, True])
def test_an_erased_box_is_not_real(api, inplace):
    for seed in range(8):
        result = trace(api.RandomErasing(inplace=inplace), noise(3, 20, 30), seed)
        assert torch.equal(result.mask, result.output[0] > 0)


@pytest.mark.parametrize("api", [v1, v2])
def test_each_of_five_crops_has_a_mask(api):
    result = trace(api.Compose([api.Pad(2), api.FiveCrop(8)]), picture(10, 12))
    for crop, mask in zip(result.output, result.mask, strict=True):
        np.testing.assert_array_equal(mask, pixels(crop)[0] > 0)


@pytest.mark.parametrize("api", [v1, v2])
def test_draws_say_what_happened(api):
    image = picture(20, 30)
    steps = [api.RandomRotation(40), api.RandomCrop(9), api.RandomHorizontalFlip()]
    for seed in range(4):
        turn, crop, flip = trace(api.Compose(steps), image, seed).steps
        redone = F.rotate(image, turn.draws["angle"])
        redone = F.crop(redone, crop.draws["top"], crop.draws["left"], 9, 9)
        assert_same(flip.output, F.horizontal_flip(redone) if flip.draws["applied"] else redone)


def test_the_mask_is_unknown_from_a_step_that_is_not_understood_on():
    result = trace(v2.Compose([v2.Pad(1), lambda x: x.sort().values, v2.Pad(1)]), noise(3, 9, 9))
    assert [stage.mask is None for stage in result.steps] == [False, True, True]


def test_the_mask_is_unknown_when_the_wrong_axes_are_resized():
    assert trace(v2.Compose([v2.Pad(1), T.ConvertHWCtoCHW()]), noise(5, 5, 3)).steps[0].mask is None


def test_frames_added_to_a_channels_first_clip_are_padding():
    mask = trace(T.PadDimensions((None, 8, None, None)), noise(3, 5, 6, 7)).mask
    assert mask.shape == (8, 6, 7)
    assert mask.all(dim=(1, 2)).tolist() == [False] + [True] * 5 + [False] * 2
