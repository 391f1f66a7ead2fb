"""Other libraries' transforms, with the real packages."""

import random

import numpy as np
import PIL.ImageFile
import pytest
import torch
from torchvision.transforms import v2

from tests.helpers import assert_same, picture, pixels, write_images
from vistx import image_sizes, trace


def test_albumentations_runs_step_by_step_under_the_seed():
    A = pytest.importorskip("albumentations")
    pad = A.PadIfNeeded(40, 50, position="random", border_mode=0)
    transform = A.Compose([pad, A.Compose([A.RandomCrop(36, 44)])])
    results = [trace(transform, picture(20, 30), seed) for seed in (1, 1, 2)]
    assert [step.name for step in results[0].steps] == ["PadIfNeeded", "RandomCrop"]
    assert np.array_equal(results[0].output, results[1].output)
    assert not np.array_equal(results[0].output, results[2].output)
    np.testing.assert_array_equal(results[0].mask, results[0].output[..., 0] > 0)
    assert image_sizes([picture(20, 30)], transform) == [(36, 44)]


@pytest.mark.parametrize("is_training", [False, True])
def test_timm_gives_its_own_output_and_the_padding_follows(is_training):
    data = pytest.importorskip("timm.data")
    made = data.create_transform(32, is_training, mean=(0, 0, 0), std=(1, 1, 1), color_jitter=None)
    transform = v2.Compose([v2.Pad((25, 0)), made])
    for seed in range(6):
        result = trace(transform, picture(40, 20), seed)
        torch.manual_seed(seed)
        random.seed(seed)
        assert_same(result.output, transform(picture(40, 20)))
        assert all(stage.effect for stage in result.steps)
        assert result.steps[1].is_random == is_training
        assert (result.mask.numpy() != pixels(result.output).any(0)).mean() < 0.07  # ringing


def test_timms_sizes_come_from_the_headers(tmp_path, monkeypatch):
    data = pytest.importorskip("timm.data")
    write_images(tmp_path, {"a.png": (40, 60)})
    monkeypatch.delattr(PIL.ImageFile.ImageFile, "load_prepare")
    assert image_sizes(tmp_path, data.create_transform((3, 24, 32), True)) == [(24, 32)]
