import numpy as np
import pytest
import torch
from hypothesis import given
from torchvision import tv_tensors

from tests.helpers import assert_same, dtypes, noise, picture, pixels, sizes
from vistx import VistxError
from vistx.transforms import Invert


@given(sizes, dtypes)
def test_inverts_within_the_range_of_the_dtype(size, dtype):
    image, mask = tv_tensors.Image(noise(3, *size, dtype=dtype)), tv_tensors.Mask(noise(*size))
    output, output_mask = Invert()(image, mask)
    white = 1 if dtype.is_floating_point else torch.iinfo(dtype).max
    assert isinstance(output, tv_tensors.Image)
    np.testing.assert_array_equal(pixels(output), white - pixels(image), strict=True)
    assert_same(output_mask, mask)


def test_pil_images_keep_their_alpha():
    image = picture(4, 5)
    np.testing.assert_array_equal(Invert()(image), 255 - np.asarray(image))
    image.putalpha(70)
    assert Invert()(image).getpixel((0, 0)) == (*(255 - v for v in image.getpixel((0, 0))[:3]), 70)


def test_a_palette_image_is_refused():
    with pytest.raises(VistxError, match=r"Invert.*'P'"):
        Invert()(picture(4, 5).convert("P"))
