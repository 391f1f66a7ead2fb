"""A loss inside the model: the mean of the items against the plain loss of the stacked scores."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import vistx
from tests.ragged.oracle import SIZES, gradients, images_of

WEIGHT = torch.tensor([1.0, 9, 2, 1]).double()
FOUR_SIZES = [*SIZES, (7, 11)]


class Scored(nn.Module):
    def __init__(self, loss, is_pooled=True):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3, padding=1).double()
        self.loss = loss
        self.is_pooled = is_pooled

    def scores(self, x):
        maps = self.convolution(x)
        return maps.mean((2, 3)) if self.is_pooled else maps

    def forward(self, x, y):
        return self.loss(self.scores(x), y)


def assert_mean_is(items, expected, model):
    mean = torch.stack(items).mean()
    torch.testing.assert_close(mean, expected)
    parameters = list(model.parameters())
    torch.testing.assert_close(gradients([mean], parameters), gradients([expected], parameters))


def plain_loss(model, images, labels):
    return model.loss(torch.cat([model.scores(image[None]) for image in images]), labels)


def in_a_loop(z, y):
    losses = [F.cross_entropy(z[i : i + 1], y[i : i + 1].abs(), WEIGHT) for i in range(len(z))]
    return torch.stack(losses).mean()


LOSSES = {
    "plain": F.cross_entropy,
    "weighted": lambda z, y: F.cross_entropy(z, y, WEIGHT),
    "smoothed": nn.CrossEntropyLoss(WEIGHT, label_smoothing=0.1),
    "nll": lambda z, y: F.nll_loss(z.log_softmax(1), y, WEIGHT),
    "two terms": lambda z, y: F.cross_entropy(z, y, WEIGHT) + 0.4 * F.cross_entropy(-z, y),
    "tokens": lambda z, y: F.cross_entropy(
        torch.stack([z, -z], 1).view(-1, 4), torch.stack([y, y.clamp(min=0)], 1).view(-1)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_class_weights_and_ignored_labels_give_the_batchs_loss(name):
    model = Scored(LOSSES[name])
    wrapper = vistx.exact(model, strict=True)
    images = images_of(SIZES)
    for labels in torch.tensor([[0, 0, 0], [0, 1, 2], [1, -100, 3]]):
        assert_mean_is(wrapper(images, labels), plain_loss(model, images, labels), model)


def test_a_loss_that_the_model_takes_of_each_image_is_left_as_it_is():
    model, images, labels = Scored(in_a_loop), images_of(SIZES), torch.arange(3)
    assert_mean_is(vistx.exact(model)(images, labels), plain_loss(model, images, labels), model)


@pytest.mark.parametrize("options", [{"alone": True}, {}])
def test_alone_and_in_eval_mode_an_image_has_its_own_loss(options):
    model = Scored(LOSSES["weighted"]).train(bool(options))
    images, labels = images_of(SIZES), torch.arange(3)
    expected = [model(x[None], y[None]) for x, y in zip(images, labels, strict=True)]
    torch.testing.assert_close(vistx.exact(model, **options)(images, labels), expected)


def masks_with_ignored_pixels():
    masks = [torch.randint(4, size) for size in SIZES]
    masks[0][:4] = -100
    masks[2][:] = -100
    return masks


def test_label_masks_count_equally_unless_they_are_all_ignored():
    model, images = Scored(F.cross_entropy, is_pooled=False), images_of(SIZES)
    masks = masks_with_ignored_pixels()
    expected = (model(images[0][None], masks[0][None]) + model(images[1][None], masks[1][None])) / 2
    assert_mean_is(vistx.exact(model, strict=True)(images, masks), expected, model)


def test_label_masks_with_class_weights_give_the_loss_of_all_their_pixels():
    model, images = Scored(LOSSES["weighted"], is_pooled=False), images_of(SIZES)
    masks = masks_with_ignored_pixels()
    pixels = torch.cat([model.scores(image).flatten(1).T for image in images])
    expected = model.loss(pixels, torch.cat([mask.flatten() for mask in masks]))
    assert_mean_is(vistx.exact(model, strict=True)(images, masks), expected, model)


def test_a_model_that_runs_image_by_image_is_refused_once_its_labels_weigh_differently():
    model = Scored(lambda z, y: F.cross_entropy(z + 0 * z.detach().numpy().size, y))
    wrapper, images, labels = vistx.exact(model), images_of(SIZES), torch.arange(3)
    assert_mean_is(wrapper(images, labels), plain_loss(model, images, labels), model)
    with pytest.raises(vistx.VistxError, match=r"weights.*cross_entropy"):
        wrapper(images, torch.tensor([0, -100, 1]))


def distances(z):
    return (z[:, None] - z).square().sum(-1)


def triplets(z, y):
    is_same = y[:, None] == y
    return (distances(z) * is_same).sum(1) * (distances(z) * ~is_same).sum(1)


def weighted_by_hand(z, y):
    return (F.cross_entropy(z, y, reduction="none") * WEIGHT[y]).sum() / WEIGHT[y].sum()


NO_MEANS = {
    "positive pairs": (lambda z, y: (distances(z) * (y[:, None] == y)).sum(1), [0, 1, 1, 2]),
    "no pair yet": (lambda z, y: (distances(z) * (y[:, None] == y)).sum(1), [0, 1, 2, 3]),
    "triplets": (triplets, [0, 1, 1, 2]),
    "one class is centred": (lambda z, y: z - z.mean(0) * (y == 1)[:, None], [0, 1, 1, 2]),
    "weighted by hand": (weighted_by_hand, [0, 1, 1, 2]),
    "root": (lambda z, y: (z - 20 * y[:, None]).square().mean().sqrt(), [1, 1, 1, 1]),
    "logarithm": (lambda z, y: (z - 20 * y[:, None]).abs().mean().log(), [1, 1, 1, 1]),
}


@pytest.mark.parametrize("name", NO_MEANS)
def test_a_join_that_these_labels_hide_is_refused(name):
    loss, labels = NO_MEANS[name]
    with pytest.raises(vistx.VistxError, match=r"(joins|not the mean).*outside"):
        vistx.exact(Scored(loss), split=["y"])(images_of(FOUR_SIZES), torch.tensor(labels))


def test_labels_of_one_class_do_not_settle_a_later_call():
    model, images = Scored(weighted_by_hand), images_of(SIZES)
    wrapper, labels = vistx.exact(model), torch.tensor([1, 1, 1])
    assert_mean_is(wrapper(images, labels), plain_loss(model, images, labels), model)
    with pytest.raises(vistx.VistxError, match="not the mean"):
        wrapper(images, torch.arange(3))


def test_a_mean_over_a_selection_is_refused_once_an_image_has_none():
    model = Scored(lambda z, y: z[y >= 0].square().mean())
    wrapper, images, labels = vistx.exact(model), images_of(SIZES), torch.arange(3)
    assert_mean_is(wrapper(images, labels), plain_loss(model, images, labels), model)
    with pytest.raises(vistx.VistxError, match=r"selection.*NaN"):
        wrapper(images, torch.tensor([0, -1, 1]))
