import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from tests.helpers import assert_same, noise, picture, sizes
from vistx import transforms as T

each_warp = pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomAffine", {"degrees": 40, "translate": (0.1, 0.2), "scale": (0.7, 1), "shear": 9}),
        ("RandomRotation", {"degrees": (20, 70), "expand": True}),
        ("RandomRotation", {"degrees": 60, "interpolation": v2.InterpolationMode.BILINEAR}),
    ],
)


def run(transform, sample, seed=0):
    torch.manual_seed(seed)
    return transform(sample)


def framed(size, color):
    image = torch.tensor(color, dtype=torch.uint8)[:, None, None].repeat(1, *size)
    image[:, 1:-1, 1:-1] = noise(3, *size)[:, 1:-1, 1:-1]
    return image


@each_warp
@given(size=sizes, seed=st.integers(0, 99), fill=st.sampled_from([0, None, 200, (1, 2, 3)]))
def test_is_torchvisions_with_a_constant_fill(name, options, size, seed, fill):
    ours, theirs = (getattr(module, name)(**options, fill=fill) for module in (T, v2))
    boxes = tv_tensors.BoundingBoxes([[0.0, 0, 1, 1]], format="XYXY", canvas_size=size)
    for image in (picture(*size), noise(2, 3, *size)):
        pairs = zip(run(ours, [image, boxes], seed), run(theirs, [image, boxes], seed), strict=True)
        for actual, expected in pairs:
            assert_same(actual, expected)


@each_warp
@given(size=sizes)
def test_border_fill_is_each_images_own_colour(name, options, size):
    colors = [(200, 190, 180), (5, 60, 7)]
    batch = tv_tensors.Video(torch.stack([framed(size, color) for color in colors]))
    ours = pickle.loads(pickle.dumps(getattr(T, name)(**options, fill="border")))
    outputs = run(ours, batch)
    assert isinstance(outputs, tv_tensors.Video)
    for image, output, color in zip(batch, outputs, colors, strict=True):
        theirs = getattr(v2, name)(**options, fill=color)
        seam = 0.25 * max(color) + 1 if "interpolation" in options else 0  # torchvision's
        torch.testing.assert_close(output.float(), run(theirs, image).float(), atol=seam, rtol=0)
        assert_same(run(ours, F.to_pil_image(image)), run(theirs, F.to_pil_image(image)))


@pytest.mark.parametrize(
    ("fill", "label"), [("border", 0), ({tv_tensors.Mask: 255, "others": "border"}, 255)]
)
def test_label_masks_take_their_own_fill(fill, label):
    sample = picture(20, 20), tv_tensors.Mask(torch.full((20, 20), 7, dtype=torch.uint8))
    _, mask = T.RandomRotation((45, 45), fill=fill)(sample)
    assert set(mask.unique().tolist()) == {7, label}


def test_border_fill_passes_gradients_and_shows_in_the_repr():
    image = noise(9, 9, dtype=torch.float32).requires_grad_()
    transform = T.RandomAffine((30, 30), fill="border")
    transform(image).sum().backward()
    assert image.grad[4, 4] == 1
    assert "fill=border" in repr(transform)


@pytest.mark.parametrize("kind", [T.RandomAffine, T.RandomRotation])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32])
def test_a_border_fill_leaves_no_seam_on_a_plain_ground(kind, dtype):
    background = torch.full((3, 40, 60), 200).to(dtype)
    transform = kind((5, 5), interpolation=v2.InterpolationMode.BILINEAR, fill="border")
    assert_same(transform(background), background)


@pytest.mark.parametrize("fill", [0, (0.2, 0.4, 0.6), "border"])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_gradients_pass_with_any_fill(fill, interpolation):
    transform = T.RandomRotation((20, 20), v2.InterpolationMode(interpolation), fill=fill)
    image = torch.rand(3, 6, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = transform(image)
    torch.testing.assert_close(transform(image.requires_grad_()), expected)
    assert torch.autograd.gradcheck(transform, image)
