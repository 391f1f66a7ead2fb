import math

import pytest
import torch
from torch import nn
from torchvision import models

from tests.helpers import noise
from tests.ragged.oracle import Calls
from vistx import FCN, VistxError, find_leaks, output_shapes, pad_collate
from vistx.data.sample import interpret
from vistx.models.comparison import PaddingComparison
from vistx.models.runner import Runner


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
        Runner(model), list(map(interpret, images_of((15, 15), (30, 40)))), multiple=8, device="cpu"
    )
    torch.testing.assert_close(comparison.exact_outputs[0], comparison.leak(0).alone)
    assert comparison.leak(1).layer[1] == "deconv"
    assert comparison.gradient_errors["exact"] < 1e-5 < 1e-2 < comparison.gradient_errors["padded"]
    assert list(comparison.seconds) == ["alone", "padded", "exact"]
    assert not model.conv1.weight.requires_grad


def test_a_batch_that_would_not_fit_is_refused_from_its_shapes():
    strips = [torch.zeros(3, 11, 100_000), torch.zeros(3, 100_000, 11)]
    with pytest.raises(VistxError, match="over the limit"):
        PaddingComparison(Runner(FCN()), list(map(interpret, strips)), multiple=1, device="cpu")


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
        Runner(model), list(map(interpret, images_of((8, 20), (8, 30)))), multiple=1, device="cpu"
    )
    assert comparison.exact_outputs[0].shape == output_shapes(model, [(8, 20)])[0] == (18, 1, 5)
    assert max(comparison.gradient_errors.values()) < 1e-5
