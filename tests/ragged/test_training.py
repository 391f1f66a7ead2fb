import copy
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torchvision import models
from torchvision.ops import StochasticDepth

import vistx
from tests.helpers import run_ranks
from tests.ragged.oracle import SIZES, Calls, assert_near, check_exact, gradients, images_of

sizes = st.lists(st.tuples(st.integers(3, 9), st.integers(3, 9)), min_size=2, max_size=4)


def assert_same_training(ours, our_outputs, theirs, their_outputs):
    pairs = [
        (our_outputs, their_outputs),
        (ours.buffers(), theirs.buffers()),
        (
            gradients(our_outputs, [*ours.parameters()]),
            gradients(their_outputs, [*theirs.parameters()]),
        ),
    ]
    for actual, expected in (pair for group in pairs for pair in zip(*group, strict=True)):
        torch.testing.assert_close(actual, expected)


@settings(max_examples=20)
@given(sizes, st.sampled_from([0.1, None]), st.booleans())
def test_batch_norm_takes_the_real_pixels_of_the_whole_batch(sizes, momentum, tracks):
    norm = nn.BatchNorm2d(4, momentum=momentum, track_running_stats=tracks)
    ours = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), norm, nn.ReLU(True), nn.Conv2d(4, 2, 3, 1, 1)
    )
    theirs, images = copy.deepcopy(ours.double()), images_of(sizes)

    maps = [theirs[0](image) for image in images]
    pixels = theirs[1](torch.cat([each.flatten(1) for each in maps], dim=1)[None, :, None])
    parts = pixels[0, :, 0].split([height * width for height, width in sizes], dim=1)
    expected = [
        theirs[3](part.view_as(each).relu()) for part, each in zip(parts, maps, strict=True)
    ]
    assert_same_training(ours, vistx.exact(ours)(images), theirs, expected)


def test_images_of_one_size_train_as_a_stack():
    ours = models.resnet18(num_classes=3).double()
    theirs, images = copy.deepcopy(ours), images_of([(33, 40)] * 3)
    outputs = vistx.exact(ours, strict=True)(images)
    assert_same_training(ours, outputs, theirs, list(theirs(torch.stack(images))))


def test_batch_norm_after_pooling_and_on_tokens_sees_the_whole_batch():
    images = images_of(SIZES)
    pooled = Calls(lambda x, norm: norm(x.mean((2, 3))), nn.BatchNorm1d(3).double())
    expected = nn.BatchNorm1d(3).double()(torch.stack([image.mean((1, 2)) for image in images]))
    assert_near(torch.stack(vistx.exact(pooled)(images)), expected, 1e-9)

    tokens = Calls(lambda x, norm: norm(x.flatten(2)), nn.BatchNorm1d(3).double())
    expected = nn.BatchNorm1d(3).double()(torch.cat([each.flatten(1) for each in images], 1)[None])
    assert_near(torch.cat(vistx.exact(tokens)(images), 1), expected[0], 1e-9)


def test_the_mode_is_each_layers_own():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4, track_running_stats=False).eval())
    assert check_exact(model, images_of([(5, 5), (5, 5), (6, 7)])) == []


def test_instance_norm_tracks_the_mean_of_the_images_statistics():
    norm, images = nn.InstanceNorm2d(3, momentum=1, track_running_stats=True), images_of(SIZES)
    vistx.exact(norm.double())(images)
    assert_near(norm.running_mean, sum(image.mean((1, 2)) for image in images) / 3, 1e-9)
    assert_near(norm.running_var, sum(image.var((1, 2)) for image in images) / 3, 1e-9)


@pytest.mark.parametrize(
    "layer",
    [
        StochasticDepth(0.5, "row"),
        nn.Dropout2d(),
        Calls(lambda x: x * torch.rand(len(x), 1, 1, 1).round() * 2),
        Calls(lambda x: x * torch.rand(len(x)).round().view(-1, 1, 1, 1) * 2),
        Calls(lambda x: x * torch.randint(2, (len(x),))[:, None, None, None] * 2),
        Calls(lambda x: x * torch.bernoulli(torch.full((len(x),), 0.5)) * 2),
        Calls(lambda x: x * F.dropout(torch.ones(1, 1, 1, 1))),
    ],
)
def test_each_image_has_its_own_random_draw(layer):
    wrapper = vistx.exact(layer)
    outputs = wrapper([torch.ones(1, 2, 2 + index) for index in range(32)])
    assert {output.mean().item() for output in outputs} == {0, 2}
    assert wrapper.fallbacks == []


def branch(x):
    return x if x.shape[-1] > 9 else -x


def test_falling_back_warns_and_counts_each_image_once():
    ours = nn.Sequential(nn.BatchNorm2d(3), Calls(branch)).double()
    theirs, images = copy.deepcopy(ours), images_of(SIZES)
    with pytest.warns(UserWarning, match="^BatchNorm .*branches"):
        outputs = vistx.exact(ours)(images)
    assert_same_training(ours, outputs, theirs, [theirs(image[None])[0] for image in images])


def test_a_batch_norm_of_the_users_own_warns_too():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("running_mean", torch.zeros(3))
            self.register_buffer("running_var", torch.ones(3))

        def forward(self, x):
            return F.batch_norm(branch(x), self.running_mean, self.running_var, training=True)

    with pytest.warns(UserWarning, match="^BatchNorm .*statistics"):
        vistx.exact(Own().double())(images_of(SIZES))


@pytest.mark.parametrize("width", [3, 8])
def test_images_of_one_size_keep_their_own_outputs_when_time_comes_first(width):
    model = Calls(lambda x: x.mean(2).permute(2, 0, 1))
    check_exact(model, images_of([(8, width)] * 3))


@pytest.mark.parametrize("sizes", [SIZES, [(4, 5)] * 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max(),
        lambda x: x - x.mean((0, 2, 3), keepdim=True),
        lambda x: F.batch_norm(x.reshape(1, len(x) * 3, *x.shape[2:]), None, None, training=True),
    ],
)
def test_when_alone_nothing_but_batch_norm_joins_the_images(function, sizes):
    assert check_exact(Calls(function).train(), images_of(sizes), alone=True) == []


def test_batch_norm_as_a_function_sees_the_whole_batch():
    model = Calls(lambda x: F.batch_norm(x, None, None, training=True))
    images = images_of(SIZES)
    expected = vistx.exact(nn.BatchNorm2d(3).double())(images)
    torch.testing.assert_close(vistx.exact(model)(images), expected)


@pytest.mark.parametrize("sizes", [SIZES, [(5, 5)] * 2])
def test_an_output_can_be_changed_in_place(sizes):
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1)).double()
    outputs = vistx.exact(model)(images_of(sizes))
    outputs[0].mul_(3).sum().backward()
    assert model[0].bias.grad.tolist() == pytest.approx([3, 3])


def test_batch_norm_that_cannot_be_batched_warns():
    model = Calls(
        lambda x, norm: F.batch_norm(x, None, None, x.mean((0, 2, 3)), training=True),
        nn.BatchNorm1d(3),
    ).double()
    with pytest.warns(UserWarning, match="^BatchNorm .*batch_norm"):
        vistx.exact(model, alone=True)(images_of(SIZES))


def test_a_model_that_cannot_train_image_by_image_says_so_and_is_unchanged():
    model = nn.Sequential(
        nn.BatchNorm2d(3), Calls(branch), nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3)
    ).double()
    with pytest.raises(vistx.VistxError, match=r"^Sequential .*BatchNorm.*branches"):
        vistx.exact(model)(images_of(SIZES))
    assert not model[0].num_batches_tracked
    assert not model[0].running_mean.any()


def test_distributed_data_parallel_averages_the_exact_gradients(tmp_path):
    script = Path(__file__).with_name("step_distributed.py")
    assert run_ranks(2, script) == [0, 0]


@pytest.mark.parametrize("library", ["torch", "timm"])
def test_averaged_weights_follow_the_model_and_can_be_saved(library, tmp_path):
    from timm.utils import ModelEmaV3

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).double()
    wrapper, images = vistx.exact(model, strict=True), images_of(SIZES)
    if library == "torch":
        options = {"multi_avg_fn": get_ema_multi_avg_fn(0.5), "use_buffers": True}
        ours, theirs = (AveragedModel(each, **options) for each in (wrapper, model))
    else:
        ours, theirs = (ModelEmaV3(each, 0.5) for each in (wrapper, model))
    optimizer = torch.optim.SGD(wrapper.parameters(), 0.1)
    for _ in range(3):
        sum(output.sin().mean() for output in wrapper(images)).backward()
        optimizer.step()
        for average, source in (ours, wrapper), (theirs, model):
            (average.update_parameters if library == "torch" else average.update)(source)
    torch.save(ours.module, tmp_path / "average.pt")
    loaded = torch.load(tmp_path / "average.pt", weights_only=False).eval()
    torch.testing.assert_close(loaded.state_dict(), theirs.module.state_dict())
    torch.testing.assert_close(loaded(images)[0], theirs.eval()(images[0][None])[0])
    assert not torch.equal(theirs.module[0].weight, model[0].weight)
