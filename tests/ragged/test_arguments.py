"""A model's further arguments, against the model given one image and its own part of them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import tv_tensors

import vistx
from tests.ragged.oracle import SIZES, assert_near, images_of


class Takes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, other, scale=1):
        return self.function(x, other) * scale


def assert_all_near(outputs, expected):
    for output, own in zip(outputs, expected, strict=True):
        assert_near(output, own, 1e-9)


def branching(function):
    return lambda x, other: function(x if x.shape[3] > 9 else x + 0, other)


@pytest.fixture(params=["together", "image by image"])
def wrap(request):
    if request.param == "together":
        return lambda function, **kw: vistx.exact(Takes(function), strict=True, **kw)
    return lambda function, **kw: vistx.exact(Takes(branching(function)), **kw)


def test_a_time_step_is_split_and_a_number_is_shared(wrap):
    table, images, steps = nn.Embedding(9, 3).double(), images_of(SIZES), torch.tensor([4, 0, 7])
    wrapper = wrap(lambda x, t: x + table(t)[:, :, None, None])
    expected = [2 * (x + table(t)[:, None, None]) for x, t in zip(images, steps, strict=True)]
    assert_all_near(wrapper(images, steps, 2), expected)
    assert_all_near(wrapper(images, other=steps, scale=2), expected)


def test_label_masks_that_were_padded_with_the_images_are_cropped_with_them(wrap):
    images = images_of(SIZES)
    masks = [tv_tensors.Mask(torch.randint(3, size)) for size in SIZES]
    batch, padded = vistx.pad_collate(list(zip(images, masks, strict=True)))
    wrapper = wrap(F.cross_entropy)
    expected = [F.cross_entropy(x[None], y[None]) for x, y in zip(images, masks, strict=True)]
    assert_all_near(wrapper(batch, padded), expected)
    assert_all_near(wrapper(images, masks), expected)


def test_second_images_may_be_a_padded_batch(wrap):
    images = images_of(SIZES)
    outputs = wrap(lambda x, pair: x + pair["right"])(images, {"right": vistx.pad_collate(images)})
    assert_all_near(outputs, [2 * image for image in images])
    with pytest.raises(vistx.VistxError, match=r"PaddedBatch\D*3\D*2$"):
        wrap(torch.add)(images, vistx.pad_collate(images[:2]))


def test_each_image_gets_a_list_of_its_own_target(wrap):
    images = images_of(SIZES)
    targets = [{"boxes": torch.rand(n, 4).double(), "weight": n} for n in (2, 1, 5)]
    wrapper = wrap(lambda x, own: x * own[0]["boxes"].sum() * own[0]["weight"] * len(own))
    expected = [x * t["boxes"].sum() * t["weight"] for x, t in zip(images, targets, strict=True)]
    assert_all_near(wrapper(images, targets), expected)


def test_an_argument_that_is_named_as_shared_is_never_split(wrap):
    images, gains = images_of(SIZES), torch.tensor([1.0, 2, 3]).view(3, 1, 1)
    wrapper = wrap(torch.mul, shared=["other"])
    assert_all_near(wrapper(images, gains), [image * gains for image in images])
    assert_all_near(wrapper(images, other=gains), [image * gains for image in images])


def test_a_shared_name_must_be_one_of_the_models():
    with pytest.raises(vistx.VistxError, match=r"^shared .*other, scale.*'gains'"):
        vistx.exact(Takes(torch.mul), shared=["gains"])


def test_names_that_differ_make_the_model_run_image_by_image():
    images, wrapper = images_of(SIZES), vistx.exact(Takes(lambda x, names: x * len(names[0])))
    outputs = wrapper(images, ["a", "bb", "ccc"])
    assert_all_near(outputs, [image * (n + 1) for n, image in enumerate(images)])
    assert "str" in wrapper.fallbacks[0].reason


def test_the_callers_arguments_are_not_written_to(wrap):
    steps = torch.ones(3, dtype=torch.float64)
    wrap(lambda x, t: x * t.mul_(2))(images_of(SIZES), steps)
    assert steps.tolist() == [1, 1, 1]


def pooled(x):
    return x.mean((2, 3))


def numbers(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1)).double()


SHARED = {
    "a mean": (lambda x, mean: x - mean[:, None, None], numbers(3)),
    "a mean as a list": (lambda x, mean: x - x.new_tensor(mean).view(-1, 1, 1), [0.4, 0.5, 0.6]),
    "a mean as a tuple": (lambda x, mean: x - x.new_tensor(mean).view(-1, 1, 1), (0.4, 0.5, 0.6)),
    "a mean in NumPy": (lambda x, mean: x - x.new_tensor(mean).view(-1, 1, 1), np.arange(3.0)),
    "prototypes": (lambda x, prototypes: pooled(x) @ prototypes.T, numbers(3, 3)),
    "the nearest prototype": (lambda x, p: torch.cdist(pooled(x), p).amin(1), numbers(3, 3)),
    "a kernel": (F.conv2d, numbers(3, 3, 2, 2)),
    "weights": (lambda x, weights: x * weights[0] + weights[1], [2.0, 3.0, 4.0]),
    "a list of tensors": (lambda x, rows: pooled(x) @ torch.stack(rows).T, list(numbers(3, 3))),
    "class names": (lambda x, names: pooled(x)[:, :1].repeat(1, len(names)), ["a", "b", "c"]),
    "a pair": (lambda x, pair: pooled(x) @ torch.mul(*pair).T, (numbers(3, 3), numbers(3, 3))),
    "inside a dict": (lambda x, stats: x / stats["std"].view(-1, 1, 1), {"std": numbers(3)}),
}


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", SHARED)
def test_an_argument_as_long_as_the_batch_by_chance_is_shared(name, is_training):
    function, argument = SHARED[name]
    wrapper = vistx.exact(Takes(function).train(is_training))
    for sizes in [*SIZES, (7, 7)], SIZES, [(6, 6)] * 3:
        images = images_of(sizes)
        expected = [function(image[None], argument)[0] for image in images]
        assert_all_near(wrapper(images, argument), expected)


def test_an_argument_that_is_indexed_by_position_is_split(wrap):
    images = images_of(SIZES)
    wrapper = wrap(lambda x, gains: x * gains[torch.arange(len(x))].view(-1, 1, 1, 1))
    expected = [image * gain for image, gain in zip(images, numbers(3), strict=True)]
    assert_all_near(wrapper(images, numbers(3)), expected)


def test_equal_entries_do_not_settle_a_later_call():
    wrapper = vistx.exact(Takes(lambda x, gains: x * gains.mean()).eval())
    images = images_of(SIZES)
    for gains in torch.ones(3).double(), numbers(3):
        assert_all_near(wrapper(images, gains), [image * gains.mean() for image in images])


def test_an_argument_with_an_output_of_its_own_is_split():
    class Towers(nn.Module):
        def forward(self, x, text):
            return pooled(x), text.tanh()

    outputs = vistx.exact(Towers())(images_of(SIZES), numbers(3, 5))
    assert_all_near([text for _, text in outputs], numbers(3, 5).tanh())


@pytest.mark.parametrize("sizes", [SIZES, [(6, 6)] * 3])
def test_numbers_of_which_only_the_first_is_read_must_be_named(sizes):
    model = Takes(lambda x, gains: x * gains[0])
    images = images_of(sizes)
    gains = numbers(3)
    with pytest.raises(vistx.VistxError, match=r"split=\['other'\] or shared=\['other'\]"):
        vistx.exact(model)(images, gains)
    own = [image * gain for image, gain in zip(images, gains, strict=True)]
    assert_all_near(vistx.exact(model, split=["other"])(images, gains), own)
    first = [image * gains[0] for image in images]
    assert_all_near(vistx.exact(model, shared=["other"])(images, gains), first)


def test_a_model_that_takes_only_a_batch_of_one():
    def run(function):
        model = Takes(lambda x, other: function(x.view(1, *x.shape[1:]), other))
        return vistx.exact(model.eval())(images, numbers(3))

    images = images_of(SIZES)
    own = [image * gain for image, gain in zip(images, numbers(3), strict=True)]
    assert_all_near(run(lambda x, gains: x * gains.view(-1, 1, 1, 1)), own)
    shared = [image - numbers(3, 1, 1) for image in images]
    assert_all_near(run(lambda x, mean: x - mean.view(3, 1, 1)), shared)
    with pytest.raises(vistx.VistxError, match=r"one image.*split=\['other'\]"):
        run(lambda x, mean: x - mean.view(-1, 1, 1))


def test_a_hook_sees_no_trial_of_the_arguments():
    model = Takes(lambda x, steps: x * steps.view(-1, 1, 1, 1)).eval()
    seen = []
    model.register_forward_hook(lambda layer, inputs, output: seen.append(output.shape[2:]))
    vistx.exact(model)(images_of(SIZES), numbers(3))
    assert seen == SIZES


def per_row(values):
    return torch.as_tensor(values, dtype=torch.float64).view(-1, 1, 1, 1)


OWN = {
    "strings": (lambda x, names: x * per_row([len(name) for name in names]), ("a", "bb", "ccc")),
    "numbers": (lambda x, gains: x * per_row(gains), (2.0, 3.0, 5.0)),
    "an array": (lambda x, gains: x * per_row(gains), np.array([2.0, 3.0, 5.0])),
    "tensors": (
        lambda x, ids: x * per_row([each.sum() for each in ids]),
        (numbers(2), numbers(3), numbers(4)),
    ),
    "targets": (
        lambda x, targets: x * per_row([each["boxes"].sum() for each in targets]),
        tuple({"boxes": numbers(count, 4)} for count in (3, 1, 3)),
    ),
}


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", OWN)
def test_tuples_and_numpy_arrays_are_split(name, is_training):
    function, argument = OWN[name]
    for sizes, split in (SIZES, []), ([(6, 6)] * 3, []), (SIZES, ["other"]):
        images = images_of(sizes)
        expected = [function(x[None], argument[i : i + 1])[0] for i, x in enumerate(images)]
        wrapper = vistx.exact(Takes(function).train(is_training), split=split)
        assert_all_near(wrapper(images, argument), expected)


def test_a_size_is_shared_by_two_images():
    images = images_of(SIZES[:2])
    for size in (5, 5), (4, 6):
        outputs = vistx.exact(Takes(F.interpolate), strict=True)(images, size)
        assert_all_near(outputs, [F.interpolate(image[None], size)[0] for image in images])


def test_on_one_size_the_model_writes_to_the_callers_argument():
    steps = torch.ones(3, dtype=torch.float64)
    vistx.exact(Takes(lambda x, t: x * per_row(t.mul_(2))))(images_of([(6, 6)] * 3), steps)
    assert steps.tolist() == [2, 2, 2]
