"""What `exact` asks of an accelerator. On the meta device, reading a value back would fail."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import resnet18

import vistx
from tests.ragged.launches import Launches


def launches(model, count, seed=0):
    sizes = np.random.default_rng(seed).lognormal(4, 0.5, (count, 2)).astype(int).clip(20, 300)
    batch = vistx.pad_collate([torch.zeros(3, *size) for size in sizes.tolist()]).to("meta")
    wrapper = vistx.exact(model.to("meta"), strict=True)
    with Launches() as seen:
        wrapper(batch)
    return seen


@pytest.mark.parametrize("is_training", [False, True])
def test_launches_do_not_grow_with_the_batch(is_training):
    for count in 32, 256:
        seen = launches(resnet18().train(is_training), count)
        assert len(seen.kernels) < 180
        assert seen.copies < 19


def test_convolutions_meet_few_sizes():
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.AdaptiveAvgPool2d(1))
    shapes = {shape for seed in range(100) for shape in launches(model, 32, seed).convolved}
    assert 0 < len(shapes) < 25
