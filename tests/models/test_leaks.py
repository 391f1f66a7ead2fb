import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import models

from tests.helpers import devices, noise
from tests.ragged.oracle import Calls
from vistx import FCN, VistxError, find_leaks, output_shapes, pad_collate
from vistx.data.outputs.sample import sample_from_item
from vistx.limits import LOCAL
from vistx.models.comparison import PaddingComparison
from vistx.models.runner import ModelRunner
from vistx.ragged.probing import rounding
from vistx.views.outputs import draw_change


def images_of(*sizes):
    return [noise(3, *size, dtype=torch.float32, seed=i) for i, size in enumerate(sizes)]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_fcn_leaks_into_its_last_three_rows_and_columns():
    model, images = FCN(), images_of((120, 120), (130, 140))
    report = find_leaks(model, images)
    cropped = model(pad_collate(images).data)[0, :, :113, :113]
    expected = (cropped - model(images[0])).abs()[0]
    torch.testing.assert_close(report.differences[0], expected)
    assert report.errors == pytest.approx([expected.max().item(), 0], abs=1e-5)
    assert report.first_layer == "deconv"
    assert report.differences[0][:110, :110].max() < 1e-5
    assert (report.differences[0] > 1e-6).sum() == 669


def test_a_classifier_changes_class_and_is_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    model[3].load_state_dict(
        {"weight": torch.eye(2, 3) * torch.tensor([1, 0, 0]), "bias": torch.tensor([0, 0.5])}
    )
    model[3].eval()
    report = find_leaks(model, [torch.ones(3, 20, 20), torch.ones(3, 5, 5)])
    assert (report.changed_classes, report.first_layer) == ({1: (0, 1)}, "1")
    assert [layer.training for layer in model] == [True, True, True, False]
    assert not model[0].num_batches_tracked
    assert not any(layer._forward_hooks for layer in model.modules())


def test_a_padded_batch_brings_its_own_fill():
    model, images = models.resnet18(), images_of((32, 32), (64, 64))
    assert find_leaks(model, images).first_layer == "layer1.0.conv1"
    assert find_leaks(model, pad_collate(images, fill=1)).first_layer == "conv1"


def test_what_does_not_leak_is_not_accused():
    valid = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    for model, sizes in [(valid, [(9, 30), (20, 11)]), (FCN(), [(20, 20)] * 2)]:
        report = find_leaks(model, images_of(*sizes))
        assert report.first_layer is None
        assert max(report.errors) < 1e-5


def test_bad_input_is_named():
    with pytest.raises(VistxError, match="got none"):
        find_leaks(FCN(), [])
    with pytest.raises(VistxError, match="image 1"):
        find_leaks(FCN(), images_of((20, 20), (5, 5)))


def test_a_trial_tells_the_three_ways_apart():
    model = FCN().requires_grad_(False)
    comparison = PaddingComparison(
        ModelRunner(model),
        list(map(sample_from_item, images_of((15, 15), (30, 40)))),
        multiple=8,
        device="cpu",
    )
    torch.testing.assert_close(comparison.exact_outputs[0], comparison.leak(0).alone)
    assert comparison.leak(1).layer.name == "deconv"
    assert comparison.gradient_errors["exact"] < 1e-5 < 1e-2 < comparison.gradient_errors["padded"]
    assert list(comparison.seconds) == ["alone", "padded", "exact"]
    assert not model.conv1.weight.requires_grad


def test_a_batch_that_would_not_fit_is_refused_from_its_shapes():
    strips = [torch.zeros(3, 11, 100_000), torch.zeros(3, 100_000, 11)]
    with pytest.raises(VistxError, match=rf"FCN .*limit.* {LOCAL.model_bytes / 1e9:g} GB"):
        PaddingComparison(
            ModelRunner(FCN()), list(map(sample_from_item, strips)), multiple=1, device="cpu"
        )


@pytest.mark.parametrize(
    "function",
    [lambda x: x + x.min().log() * 0, lambda x: x if x.shape[-1] < 15 else x[..., :2, :2]],
    ids=["NaN", "smaller"],
)
def test_an_output_that_padding_ruins_has_an_infinite_error(function):
    report = find_leaks(Calls(function), images_of((10, 10), (20, 20)))
    assert (report.errors, report.first_layer) == ([math.inf, 0], "Calls")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_model_that_leaks_is_named_as_a_whole():
    report = find_leaks(torch.jit.script(FCN()), images_of((20, 20), (30, 30)))
    assert report.first_layer == "RecursiveScriptModule"


def test_a_trial_of_a_model_whose_output_starts_with_time():
    model = Calls(lambda x, layer: layer(x).mean(2).permute(2, 0, 1), nn.Conv2d(3, 5, 3))
    comparison = PaddingComparison(
        ModelRunner(model),
        list(map(sample_from_item, images_of((8, 20), (8, 30)))),
        multiple=1,
        device="cpu",
    )
    assert comparison.exact_outputs[0].shape == output_shapes(model, [(8, 20)])[0] == (18, 1, 5)
    assert max(comparison.gradient_errors.values()) < 1e-5


def as_tokens(maps):
    return maps.flatten(2).transpose(1, 2)


FLATTENED = {
    "tokens": as_tokens,
    "channels first": lambda maps: maps.flatten(2),
    "a class token": lambda maps: F.pad(as_tokens(maps), (0, 0, 1, 0)),
    "heads": lambda maps: as_tokens(maps).unflatten(2, (2, 4)).transpose(1, 2),
    "pairs": lambda maps: as_tokens(maps) @ maps.flatten(2),
    "all": lambda maps: maps.flatten(1),
    "anchors": lambda maps: maps.permute(0, 2, 3, 1).reshape(len(maps), -1, 4),
    "pooled by a function": lambda maps: as_tokens(F.max_pool2d(maps, 2)),
}


@pytest.mark.parametrize("flatten", FLATTENED.values(), ids=FLATTENED)
def test_patches_that_are_flattened_do_not_leak(flatten):
    model = nn.Sequential(nn.Conv2d(3, 8, 7, 7), Calls(flatten), nn.Identity())
    images = images_of((28, 28), (56, 56), (56, 14), (14, 42))
    report = find_leaks(model, images)
    assert report.first_layer is None
    assert max(report.errors) < 1e-5
    comparison = PaddingComparison(
        ModelRunner(model), list(map(sample_from_item, images)), 1, "cpu"
    )
    assert comparison.gradient_errors["padded"] < 1e-5


def test_attention_is_named_as_the_leak_among_tokens():
    attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.Sequential(nn.Conv2d(3, 8, 14, 14), Calls(as_tokens), nn.LayerNorm(8), attention)
    report = find_leaks(model, images_of((28, 28), (56, 56)))
    assert report.first_layer == "3.self_attn"
    assert report.errors[0] > 1e-2 > 1e-5 > report.errors[1]


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="torch is older than 2.9")
@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_tf32_is_told_from_the_newer_settings(precision):
    conv, rnn = torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    before = conv.fp32_precision, rnn.fp32_precision
    try:
        conv.fp32_precision, rnn.fp32_precision = precision, "ieee"
        assert rounding._may_use_tf32(torch.float32) == (precision == "tf32")
        assert not rounding._may_use_tf32(torch.float64)
    finally:
        conv.fp32_precision, rnn.fp32_precision = before


@pytest.mark.parametrize("device", devices)
def test_rounding_is_that_of_the_device_that_ran(device):
    samples = list(map(sample_from_item, images_of((64, 70), (90, 40))))
    comparison = PaddingComparison(ModelRunner(models.resnet18()), samples, 1, device)
    for index, output in enumerate(comparison.exact_outputs):
        leak = comparison.leak(index)
        assert not draw_change(leak, output).wrong
        assert draw_change(leak, leak.padded).wrong
        assert not draw_change(leak._replace(rounding=1e3), leak.padded).wrong


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: random.random(),
        lambda x: np.random.rand(),
        lambda x: RNG.random(),
        lambda x: torch.from_numpy(RNG.random(x.shape)),
    ],
    ids=["random", "NumPy", "own generator", "for each pixel"],
)
def test_a_draw_outside_torch_is_no_leak_and_hides_none(draw):
    images, state = images_of((9, 9), (12, 14)), RNG.bit_generator.state
    report = find_leaks(Calls(lambda x: x + draw(x)), images)
    assert (report.errors, report.first_layer) == ([0, 0], None)
    report = find_leaks(Calls(lambda x: x.mean() + x + draw(x)), images)
    assert report.errors[0] == pytest.approx(images[0].mean().item() * (1 - 81 / 168), abs=1e-5)
    assert RNG.bit_generator.state == state


def test_what_forward_changes_is_put_back_and_is_no_leak():
    def forward(x):
        model.calls += 1
        return x * model.steps.add_(1) * model.calls + torch.rand((), generator=model.generator)

    model = Calls(forward)
    model.register_buffer("steps", torch.zeros(()))
    model.calls = 0
    model.generator = torch.Generator()
    state = model.generator.get_state()
    assert find_leaks(model, images_of((9, 9), (12, 14))).first_layer is None
    assert (model.steps, model.calls) == (0, 0)
    assert torch.equal(model.generator.get_state(), state)
