"""Checks of a user's model: those that are hard to copy, that draw, and that detect."""

import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.transforms import v2

import vistx
from tests.helpers import numbers_in
from vistx.data.outputs.sample import sample_from_item
from vistx.data.randomness.global_state import RandomState
from vistx.models.comparison import PaddingComparison
from vistx.models.runner import ModelRunner
from vistx.models.unet import UNet

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SIZES = [(16, 16), (24, 32), (32, 24)]


def images_of(sizes, channels=3):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(channels, *size, generator=generator) for size in sizes]


def findings(items, model):
    return {each.code: each for each in vistx.diagnose(v2.Identity(), items, model=model)}


def network(first):
    return nn.Sequential(first, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def holding(**attributes):
    layer = nn.Conv2d(3, 2, 3)
    vars(layer).update(attributes)
    return network(layer)


def lazy():
    return nn.Sequential(network(nn.LazyConv2d(2, 3)), nn.LazyBatchNorm1d(), nn.LazyLinear(2))


HARD_TO_COPY = {
    "weight norm": lambda: network(nn.utils.weight_norm(nn.Conv2d(3, 2, 3))),
    "pruned": lambda: network(prune.l1_unstructured(nn.Conv2d(3, 2, 3), "weight", 0.5)),
    "kept results": lambda: holding(kept={"last": [torch.ones(1, requires_grad=True) * 2]}),
    "a lock": lambda: holding(lock=threading.Lock(), steps=(n for n in range(3))),
    "lazy": lazy,
}


@pytest.mark.parametrize("name", HARD_TO_COPY)
def test_a_model_that_deepcopy_refuses_is_checked_and_left_as_it_was(name):
    model = HARD_TO_COPY[name]()
    before = repr(model)
    images = images_of(SIZES)
    assert findings(images, model).keys() == {"sizes-differ", "padding-leak"}
    assert vistx.output_shapes(model, SIZES) == [(2,)] * 3
    assert vistx.find_leaks(model, images).first_layer
    comparison = PaddingComparison(
        ModelRunner(model), list(map(sample_from_item, images)), 1, "cpu"
    )
    torch.testing.assert_close(comparison.exact_outputs[0], comparison.leak(0).alone)
    assert comparison.gradient_errors["exact"] < 1e-4
    assert repr(model) == before


def test_a_lazy_model_takes_the_channels_and_the_size_that_it_is_given():
    model = nn.Sequential(nn.LazyConv2d(2, 3), nn.Flatten(), nn.LazyLinear(2))
    assert findings(images_of([(20, 30)] * 2, channels=1), model) == {}


class Noisy(nn.Module):
    def forward(self, x):
        noise = torch.rand(1, device="cpu").item() + random.random() + np.random.rand()
        return nn.functional.dropout(x + torch.randn_like(x), training=True) + 0 * noise


@pytest.mark.parametrize(
    "work",
    [
        findings,
        lambda images, model: vistx.find_leaks(model, images),
        lambda images, model: vistx.output_shapes(model, SIZES),
        lambda images, model: [
            ModelRunner(model).run(sample_from_item(image), "cpu") for image in images
        ],
    ],
)
def test_a_model_that_draws_in_eval_mode_leaves_the_random_state(work):
    before = RandomState.capture()
    work(images_of(SIZES), Noisy())
    assert RandomState.capture().is_at(before)


def test_what_a_model_draws_is_no_leak():
    assert "padding-leak" not in findings(images_of(SIZES), Noisy())


def test_a_leak_is_not_put_on_an_image_that_the_model_cannot_run():
    found = findings(images_of([(16, 16), (17, 21), (32, 32)]), UNet())
    [odd] = found["size-multiple"].images
    assert len(found["padding-leak"].images) == 1
    assert odd not in found["padding-leak"].images


def with_box(class_id):
    boxes = tv_tensors.BoundingBoxes([[2, 2, 20, 20]], format="XYXY", canvas_size=(64, 64))
    return images_of([(64, 64)])[0], {"boxes": boxes, "labels": torch.tensor([class_id])}


def yolos():
    from transformers import YolosConfig, YolosForObjectDetection

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = YolosConfig(**sizes, num_hidden_layers=1, image_size=[64, 64], num_labels=3)
    model = YolosForObjectDetection(config)
    # With one size to take, finding the sizes that it takes is quick.
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].view(len(inputs[0]), 3, 64, 64))
    return model


def ssdlite():
    return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)


def retinanet():
    backbone = nn.Conv2d(3, 4, 16, 16)
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator()
    return detection.RetinaNet(backbone, 3, 64, 64, anchor_generator=anchors)


@pytest.mark.parametrize("make", [yolos, ssdlite, retinanet])
def test_ids_beyond_a_detectors_classes(make):
    found = findings([with_box(2), with_box(3)], make())
    assert len(found["class-range"].images) == 1
    assert numbers_in(found["class-range"].message.partition("classes")[2])[:3] == [0, 2, 3]
    assert "not-checked" not in found


def test_a_detector_whose_classes_are_unknown_is_not_passed_in_silence():
    model = nn.Sequential(nn.Conv2d(3, 7, 8, 8), nn.Flatten(2))
    assert 90 in numbers_in(findings([with_box(90)], model)["not-checked"].message)
