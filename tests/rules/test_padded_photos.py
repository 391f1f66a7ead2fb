"""Padding and pasting, as detectors do them to ordinary photos."""

import random

import PIL.Image
import pytest
import torch
from torchvision.transforms import v2

from tests.datasets import Files
from tests.helpers import noise
from vistx import diagnose

PAD = v2.Pad(8, fill=128)


def dark(spread, seed=0):
    """Return an image whose values are spread evenly from 0 to `spread`."""
    values = noise(1, 48, 48, seed=seed).float() * spread / 255
    return values.to(torch.uint8).expand(3, -1, -1)


def codes(findings):
    return [each.code for each in findings]


def test_one_dark_photo_among_others_has_no_plain_background():
    photos = [noise(3, 48, 48, seed=seed) for seed in range(7)]
    assert "fill-seam" not in codes(diagnose(PAD, [dark(36), *photos]))
    assert "fill-seam" in codes(diagnose(PAD, [dark(8), *photos]))


def test_a_grainy_background_counts_if_the_set_has_it():
    assert "fill-seam" in codes(diagnose(PAD, [dark(36, seed) for seed in range(4)]))


@pytest.mark.parametrize("is_random", [False, True])
def test_a_paste_cuts_content_off_only_at_a_fixed_place(photos, is_random):
    def make(self, path):
        image = PIL.Image.open(path).convert("RGB")
        left = random.randint(-20, -1) if is_random else -10
        canvas = PIL.Image.new("RGB", (28, 28), "grey")
        canvas.paste(image, (left, -10))
        return canvas, 0

    assert ("content-cropped" in codes(diagnose(Files(photos, make)))) != is_random
