"""Whatever a model does, its outputs are those of each image alone."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import vistx
from tests.ragged.oracle import SIZES, Calls, assert_near, check_exact, images_of
from vistx.ragged.grouping import GroupLimits
from vistx.ragged.rules import RULES

# Older torch refuses a per-image number among its arguments, and the whole model falls back.
FOLLOWS_ALL = torch.__version__ >= "2.14"


def write_to_corner(x):
    x[..., -2:, -2:] = 0
    return x


def accumulate(x):
    total = torch.zeros(x.shape[0], 4, dtype=x.dtype)
    total += x.mean((2, 3))
    return total


ONE_OPERATION = {
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "spectrum": lambda x: torch.fft.rfft2(x).abs(),
    "median of rows": lambda x: x.median(3).values,
    "a selection": lambda x: x[x > 0].mean(),
    "patches": lambda x: F.unfold(x, 2),
    "a window that varies": lambda x: F.avg_pool2d(x, (x.shape[2] // 2, 2)),
    "a scalar of another dtype": lambda x: x.float() * x.mean(),
    "activation in place on a fallback's view": lambda x: F.relu(x.unfold(2, 2, 2), inplace=True),
    "shape as a torch.Size": lambda x: x.new(x.shape).zero_() + x.flip(2) / x.shape[2:].numel(),
    "write to a corner": write_to_corner,
    "two ellipses": lambda x: x[..., 0, ...],
}


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Doubling(Reversal):
    @staticmethod
    def forward(ctx, x):
        return x * 2


def write_through_view(x):
    x.view(1, -1).mul_(2)
    return x


def write_to_copy(x):
    x.permute(0, 2, 3, 1).contiguous().mul_(2)
    return x


def write_to_shared(x):
    total = torch.zeros(1, 4, dtype=x.dtype)
    total += x.mean((2, 3))
    return total


def paste_on_canvas(x):
    canvas = torch.zeros(1, 4, 16, 16, dtype=x.dtype)
    canvas[..., : x.shape[2], : x.shape[3]].copy_(x)
    return canvas


def write_to_other_format(x):
    x.to(memory_format=torch.channels_last).mul_(2)
    return x


def checkpointed_coordinates(x):
    return checkpoint(lambda y: y * torch.ones(y.shape, dtype=y.dtype), x, use_reentrant=False)


def catch_everything(x):
    try:
        return x * int(x.shape[-1])
    except Exception:
        return x


def catch_even_more(x):
    try:
        return x * int(x.shape[-1])
    except:  # noqa: E722
        return x


def pool_if_large_enough(x):
    try:
        return F.max_pool2d(x, 9)
    except RuntimeError:
        return x


def write_to_crop(x):
    x[..., 1:, :].mul_(2)
    return x


def hook_gradient(x):
    if x.requires_grad:
        x.register_hook(lambda grad: grad * 2)
    return x


WHOLE_MODEL = {
    "branch on size": lambda x: x * 2 if x.shape[-1] > 9 else x,
    "branch on value": lambda x: x * 2 if x.numel() * x.abs().mean().sign() > 450 else x,
    "loop over rows": lambda x: sum(x[:, :, row] for row in range(x.shape[2])),
    "unbind rows": lambda x: sum(x.unbind(2)),
    "NumPy": lambda x: x * x.detach().numpy().max(),
    "strides": lambda x: x.as_strided((1, 2), (1, 1)),
    "Function that passes on": Reversal.apply,
    "Function that computes": Doubling.apply,
    "write through a view": write_through_view,
    "write to a copy": write_to_copy,
    "write to a shared tensor": write_to_shared,
    "paste on a canvas": paste_on_canvas,
    "write to another memory format": write_to_other_format,
    "new tensor in a checkpoint": checkpointed_coordinates,
    "catch everything": catch_everything,
    "a bare except": catch_even_more,
    "an error that only some images meet": pool_if_large_enough,
    "write to a crop": write_to_crop,
    "hook on a gradient": hook_gradient,
}


def after_convolution(function):
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), Calls(function)).eval()


@pytest.mark.parametrize("name", ONE_OPERATION)
def test_an_operation_without_a_rule_runs_image_by_image(name):
    fallbacks = check_exact(after_convolution(ONE_OPERATION[name]), images_of(SIZES))
    assert fallbacks
    if FOLLOWS_ALL:
        assert all(fallback.operation and fallback.layer == "1" for fallback in fallbacks)


@pytest.mark.parametrize("function", [*ONE_OPERATION.values(), *WHOLE_MODEL.values()])
def test_groups_of_one(function, monkeypatch):
    monkeypatch.setattr(GroupLimits, "for_model", lambda *_: GroupLimits(group_pixels=1))
    check_exact(after_convolution(function), images_of(SIZES))


@pytest.mark.parametrize("name", WHOLE_MODEL)
def test_a_model_that_cannot_be_followed_runs_whole(name):
    [fallback] = check_exact(after_convolution(WHOLE_MODEL[name]), images_of(SIZES))
    assert (fallback.layer, fallback.operation) == ("", None)
    assert "whole model" in str(fallback)
    assert str(fallback).endswith(fallback.reason)
    assert fallback.reason


@pytest.mark.parametrize(
    "function",
    [
        accumulate,
        lambda x: x * torch.linspace(-1, 1, x.shape[-1], dtype=x.dtype),
        lambda x: x * 2 if x.shape[-1] > 1 and isinstance(x.shape[-1], int) else x,
        lambda x: checkpoint(lambda y: F.max_pool2d(y.exp(), 3, 2, 1), x, use_reentrant=False),
    ],
)
def test_what_all_images_do_alike_is_followed(function):
    fallbacks = check_exact(after_convolution(function), images_of(SIZES))
    assert not (fallbacks and FOLLOWS_ALL)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_traced_model():
    model = nn.Sequential(nn.Conv2d(3, 2, 3, padding=1), nn.Conv2d(2, 2, 3, padding=1))
    images = images_of(SIZES)
    assert check_exact(torch.jit.trace(model.double().eval(), images[0][None]), images)


def test_a_model_that_caches_by_size_is_left_usable():
    class Cached(nn.Module):
        grid = None

        def forward(self, x):
            if self.grid is None or self.grid.shape != x.shape:
                self.grid = torch.ones_like(x)
            return x + self.grid

    model = Cached().eval()
    [fallback] = check_exact(model, images_of(SIZES))
    assert "attribute" in fallback.reason
    assert type(copy.deepcopy(model).grid) is torch.Tensor


def test_outputs_keep_their_form():
    @dataclass(slots=True, frozen=True)
    class Result:
        maps: dict
        note: str

    images = images_of(SIZES)
    model = Calls(lambda x: Result({"a": (x + 1, None)}, "done")).eval()
    for result, image in zip(vistx.exact(model)(images), images, strict=True):
        assert_near(result.maps["a"][0], image + 1, 0)
        assert (result.maps["a"][1], result.note) == (None, "done")


def test_a_pass_that_is_given_up_leaves_nothing_in_the_model():
    class Collector(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.features = nn.LazyConv2d(2, 1), []

        def forward(self, x):
            self.features.append(self.convolution(x).mean((2, 3)) * int(self.features == []))
            self.features.append(self.features[0] * int(x.shape[2]))
            joined = torch.cat(self.features, 1)
            self.features.clear()
            return joined

    model = Collector().eval()
    assert check_exact(model, images_of(SIZES))
    assert model.convolution.in_channels == 3


def test_a_tensor_that_a_hook_has_kept_says_what_to_do():
    model, kept = nn.Conv2d(3, 2, 1).double(), []
    model.register_forward_hook(lambda layer, inputs, output: kept.append(output))
    vistx.exact(model)(images_of(SIZES))
    with pytest.raises(vistx.VistxError, match=r"hook.*forward"):
        kept[0].mean()


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_in_eval_mode_a_hook_sees_each_image_in_turn(register):
    model, kept, images = nn.Identity().eval(), [], images_of([(9, 9), (2, 3), (400, 300), (4, 4)])
    getattr(model, register)(lambda layer, inputs, *output: kept.append(inputs[0]))
    wrapper = vistx.exact(model)
    wrapper(images)
    assert all(torch.equal(seen[0], image) for seen, image in zip(kept, images, strict=True))
    assert "hook" in wrapper.fallbacks[0].reason


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_hook_of_torchs_own_is_followed():
    assert check_exact(nn.utils.weight_norm(nn.Conv2d(3, 2, 3)).eval(), images_of(SIZES)) == []


@pytest.mark.parametrize("kind", [TypeError, IndexError])
def test_a_fault_in_a_rule_is_reported(kind, monkeypatch):
    def broken(*args, **kwargs):
        raise kind("a slip")

    monkeypatch.setitem(RULES, F.conv2d, RULES[F.conv2d]._replace(function=broken))
    model = nn.Conv2d(3, 2, 3).eval()
    with pytest.warns(UserWarning, match=f"alone.*{kind.__name__}: a slip"):
        assert check_exact(model, images_of(SIZES))
    with pytest.raises(vistx.VistxError, match="a slip"):
        vistx.exact(model, strict=True)(images_of(SIZES))


@pytest.mark.parametrize("function", [*ONE_OPERATION.values(), *WHOLE_MODEL.values()])
def test_strict_raises_at_the_first_fallback_and_leaves_the_model_as_it_was(function):
    reached = []
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), Calls(function))
    model.append(Calls(lambda x: reached.append(None) or x))
    with pytest.raises(vistx.VistxError, match=r"\bstrict\b"):
        vistx.exact(model.double(), strict=True)(images_of(SIZES))
    assert not model[1].num_batches_tracked
    assert not reached or function not in ONE_OPERATION.values()


def test_strict_passes_a_model_that_is_followed():
    model, images = after_convolution(accumulate).double(), images_of(SIZES)
    wrapper = vistx.exact(vistx.exact(model), strict=True)
    assert_near(wrapper(images)[1], model(images[1][None])[0], 1e-9)
