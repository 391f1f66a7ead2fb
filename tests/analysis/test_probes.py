"""Masks of steps that vistx does not know. The oracle is the same step, known."""

import random

import numpy as np
import PIL.Image
import PIL.ImageFilter
import PIL.ImageOps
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
from vistx.records.failure import FailureKind

KINDS = {"pil": F.to_pil_image, "uint8": lambda x: x, "float": lambda x: x / 255}


def hidden(step):
    return lambda image: step(image)


def blob(height=60, width=80, background=0):
    image = torch.full((3, height, width), background, dtype=torch.uint8)
    image[:, 10:30, 45:70] = noise(3, 20, 25)
    return image


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=80)
@given(spatial_steps(v2, smooth=True), st.tuples(side, side), st.integers(0, 99))
def test_a_probed_mask_is_right_or_unknown(kind, step, size, seed):
    image = KINDS[kind](noise(3, *size))
    expected = trace(step, image, seed)
    assume(expected.output is not None)
    result = trace(hidden(step), image, seed)
    assert_same(result.output, expected.output)
    if result.mask is not None:
        assert (result.mask != expected.mask).float().mean() < 0.02


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("image", [blob(), blob(background=255), noise(3, 60, 80)])
@pytest.mark.parametrize(
    "step",
    [
        v2.Pad((1, 2, 30, 4), fill=1),
        v2.Pad(1, padding_mode="edge"),
        v2.Pad((9, 20), padding_mode="reflect"),
        v2.Pad(7, padding_mode="symmetric"),
        v2.CenterCrop((90, 30)),
        v2.RandomCrop(60, padding=8),
        v2.RandomRotation(45, expand=True),
        v2.RandomAffine(20, (0.2, 0.2)),
        v2.RandomResizedCrop(32),
        v2.RandomHorizontalFlip(1),
        T.Letterbox(50),
        T.Letterbox(120, fill="border"),
        T.PadToSquare(padding_mode="edge"),
    ],
    ids=repr,
)
def test_common_geometry_is_found(kind, image, step):
    image = KINDS[kind](image)
    for earlier in (v2.Identity(), v2.Pad((3, 0))):
        mask = trace(v2.Compose([earlier, hidden(step)]), image, 3).mask
        assert mask is not None
        np.testing.assert_array_equal(mask, trace(v2.Compose([earlier, step]), image, 3).mask)


@pytest.mark.parametrize("image", [blob(), noise(3, 60, 80), torch.zeros(3, 60, 80).byte()])
@pytest.mark.parametrize(
    "step",
    [
        PIL.ImageOps.solarize,
        PIL.ImageOps.equalize,
        PIL.ImageOps.autocontrast,
        lambda image: F.adjust_brightness(image, 50),
        lambda image: image.convert("L").point(lambda value: 255 * (value > 99)),
        lambda image: image.filter(PIL.ImageFilter.GaussianBlur(random.uniform(0.5, 2))),
        np.array,
        lambda image: (F.pil_to_tensor(image) + 90 * torch.randn(3, 68, 88)).clamp(0, 255).byte(),
        lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1,
        lambda image: (x := F.to_tensor(image)) + 0.1 * torch.randn_like(x),
    ],
)
@pytest.mark.filterwarnings("ignore:The function `to_tensor")
def test_colour_steps_keep_the_mask(image, step):
    result = trace(v2.Compose([v2.Pad(4), step]), F.to_pil_image(image))
    np.testing.assert_array_equal(result.mask, np.pad(np.ones((60, 80), bool), 4))


def trim_and_centre(image):
    rows, columns = (image != image[:, :1, :1]).any(0).nonzero().T
    content = image[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return T.PadToSize(image.shape[1:], fill=int(image[0, 0, 0]))(content)


@pytest.mark.parametrize("image", [blob(), blob(background=255), blob(background=255) // 16 + 200])
@pytest.mark.parametrize("step", [trim_and_centre, lambda image: image.roll(20, -1)])
def test_what_cannot_be_verified_is_unknown(image, step):
    assert trace(step, image).mask is None


@pytest.mark.parametrize("size", [(64, 64), (300, 200)])
@pytest.mark.parametrize("adjust", [F.adjust_brightness, F.adjust_gamma, F.adjust_contrast])
@pytest.mark.parametrize("factor", [0.9, 1.02, 1.05, 1.12, 1.3])
def test_bent_colours_are_not_taken_for_edge_padding(size, adjust, factor):
    image = picture(8, 9).resize((200, 150), 2).point(lambda value: 50 + value // 2)
    mask = trace(lambda image: adjust(image.resize(size), factor), image).mask
    assert mask is None or mask.all()


@pytest.mark.parametrize(
    "steps",
    [
        [T.Letterbox(104), v2.ColorJitter(contrast=(0.8, 0.8))],
        [v2.Pad(6, padding_mode="edge"), v2.ColorJitter(contrast=(0.9, 0.9))],
        [v2.CenterCrop((50, 70)), v2.Pad(3, padding_mode="edge")],
    ],
)
def test_padding_that_follows_the_image_is_not_taken_for_it(steps):
    image, transform = picture(8, 9).resize((80, 60), 2), v2.Compose(steps)
    mask = trace(hidden(transform), image).mask
    assert mask is None or torch.equal(mask, trace(transform, image).mask)


def test_cutout_is_not_real():
    def cutout(image):
        top, left = np.random.randint(0, 20, 2)
        image[:, top : top + 9, left : left + 9] = 0
        return image

    expected = trace(cutout, noise(3, 40, 40)).output[0] > 0
    assert torch.equal(trace(cutout, torch.zeros(3, 40, 40)).mask, expected)


def test_probing_leaves_a_step_as_one_call_would():
    class Counting:
        calls = 0

        def __call__(self, image):
            self.calls += 1
            return F.pad(image, [self.calls])

    step = Counting()
    result = trace(step, picture(8, 8))
    assert step.calls == 1
    np.testing.assert_array_equal(result.mask, pixels(result.output)[0] > 0)


def test_a_normalisation_is_known_by_its_values():
    result = trace(v1.Compose([v1.ToTensor(), lambda x: (x - 0.4) / 0.2]), picture(20, 20))
    np.testing.assert_allclose(result.steps[-1].normalizations, [[[0.4] * 3, [0.2] * 3]], atol=1e-4)


def test_a_step_that_returns_nothing_ends_the_trace():
    [step] = trace(lambda image: None, picture(4, 4)).steps
    assert step.failure.kind is FailureKind.RETURNED_NONE
    assert "None" in step.error


def test_a_step_with_a_generator_of_its_own_is_probed_under_the_same_draws():
    A = pytest.importorskip("albumentations")
    flip = A.Compose([A.HorizontalFlip()], seed=1)
    transform = v2.Compose([v2.Pad([20, 0, 0, 0]), lambda x: flip(image=np.array(x))["image"]])
    for seed in range(40):
        result = trace(transform, picture(30, 30), seed)
        np.testing.assert_array_equal(result.mask, result.output.any(2))


@pytest.mark.parametrize("zoom", [2, 3, 4, 7])
def test_a_nearest_neighbour_resize_has_no_rim(zoom):
    assert trace(lambda x: x.resize((61 * zoom, 44 * zoom), 0), picture(44, 61)).mask.all()
