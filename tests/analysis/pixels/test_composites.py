"""Results that are put together from several images. The oracle does the same to pixel numbers."""

import numpy as np
import PIL.Image
import pytest

from vistx.analysis.pixels.composites import match_composite
from vistx.records.sample import Sample


def photo(seed, height=60, width=80):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return np.array(PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.BICUBIC))


def explained(images, result):
    inputs = [Sample(image, "HWC").all_real() for image in images]
    return match_composite(inputs, Sample(result, "HWC"))


def cutmix(a, b, *_):
    result = a.copy()
    result[10:40, 20:70] = b[10:40, 20:70]
    return result


def paste(a, *_):
    canvas = np.full((90, 90, 3), 114, a.dtype)
    canvas[50:, :30] = a[:40, -30:]
    return canvas


def mosaic(a, b, c, d):
    canvas = np.full((110, 150, 3), 114, a.dtype)
    canvas[:40, :50] = a[-40:, -50:]
    canvas[:40, 50:130] = b[-40:]
    canvas[40:100, :50] = c[:, -50:]
    canvas[40:100, 50:130] = d
    return canvas


@pytest.mark.parametrize(
    "make",
    [
        cutmix,
        paste,
        mosaic,
        lambda a, b, *_: np.hstack([b, a, b]),
        lambda a, b, c, d: np.vstack([np.hstack([a, b]), np.hstack([c, d])]),
    ],
)
def test_each_pixel_is_traced_to_its_place_in_its_input(make):
    images = [photo(seed) for seed in range(4)]
    numbers = 1000 + np.arange(4 * 60 * 80).reshape(4, 60, 80)
    expected = make(*np.stack([numbers] * 3, -1))[..., 0]
    sample, source_map, _ = explained(images, make(*images))
    pulled = [layer.pull(numbers[layer.source], 114) for layer in source_map.layers]
    np.testing.assert_array_equal(np.max(pulled, 0), expected)
    np.testing.assert_array_equal(sample.padding_mask, expected != 114)


def test_a_blank_canvas_is_padding():
    tile = photo(0)
    sample, source_map, _ = explained([np.full((90, 90, 3), 114, np.uint8), tile], paste(tile))
    assert [layer.source for layer in source_map.layers] == [1]
    assert sample.padding_mask.sum() == 40 * 30


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_blend_has_two_sources_for_each_pixel(dtype):
    images = [photo(0), photo(1)]
    sample, source_map, _ = explained(images, (0.3 * images[0] + 0.7 * images[1]).astype(dtype))
    assert [layer.is_identity for layer in source_map.layers] == [True, True]
    assert [layer.weight for layer in source_map.layers] == pytest.approx([0.3, 0.7], abs=0.01)
    assert sample.padding_mask.all()


def test_a_result_with_pixels_from_elsewhere_is_unknown():
    assert explained([photo(0), photo(1)], np.hstack([photo(0), photo(2)])) is None
