"""Training a model that joins the rows of its batch, against the plain model on a stack."""

import copy
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import vistx
from tests.ragged.oracle import SIZES, Calls, gradients, images_of

WIDTH = 4  # of the features. Batches of 3, 4 and 5 are as long as an argument by chance.


def minibatch_deviation(z, given):
    groups = z.view(min(len(z), 8), -1, WIDTH)
    return z + (groups.var(0, unbiased=False) + 1e-8).sqrt().mean()


def look_up_by_position(z, given):
    return torch.stack([row * given["steps"][i] for i, row in enumerate(z)])


def write_by_position(z, given):
    result = torch.empty_like(z)
    for i in range(len(z)):
        result[i] = z[i].sin()
    return result


APART = {
    "steps": lambda z, given: z + given["steps"][:, None],
    "gains": lambda z, given: z * given["gains"],
    "prototypes": lambda z, given: z * (z @ given["prototypes"].T).logsumexp(1, keepdim=True),
    "table": lambda z, given: z * given["gains"][given["labels"]][:, None],
    "own class": lambda z, given: z - z[torch.arange(len(z)), given["labels"]][:, None] / 2,
    "two views": lambda z, given: torch.mul(*torch.cat([z, z.cos()]).tanh().chunk(2)),
    "heads": lambda z, given: z.reshape(len(z) * 2, -1).softmax(1).view(len(z), -1),
    "batch second": lambda z, given: z.T.cumsum(0).T,
    "look up by position": look_up_by_position,
    "write by position": write_by_position,
}
JOINS = {
    "centre": lambda z, given: z - z.mean(0),
    "largest": lambda z, given: z / z.abs().max(),
    "detached mean": lambda z, given: z - z.detach().mean(),
    "softmax": lambda z, given: z.softmax(0),
    "running sum": lambda z, given: z.cumsum(0),
    "flip": lambda z, given: z + z.flip(0),
    "roll": lambda z, given: z * z.roll(1, 0),
    "first row": lambda z, given: z - z[:1] / 2,
    "cat": lambda z, given: torch.cat([z[1:], z[:1]]),
    "length": lambda z, given: z / len(z),
    "position": lambda z, given: z + torch.arange(len(z))[:, None],
    "attention": lambda z, given: (z @ z.T).softmax(1) @ z,
    "eye": lambda z, given: (torch.eye(len(z), dtype=z.dtype) + 1) @ z,
    "cdist": lambda z, given: z + torch.cdist(z, z + 1).mean(1, keepdim=True),
    "mean step": lambda z, given: z * given["steps"].mean() + given["steps"][:, None],
    "minibatch deviation": minibatch_deviation,
}
MEANS = {
    "none": lambda z, given: z,
    "cross entropy": lambda z, given: F.cross_entropy(z, given["labels"]),
    "sum over length": lambda z, given: z.square().sum() / len(z),
}
OTHER_LOSSES = {
    "sum": lambda z, given: F.cross_entropy(z, given["labels"], reduction="sum"),
    "contrastive": lambda z, given: F.cross_entropy(z @ z.cos().T, torch.arange(len(z))),
    "pairs": lambda z, given: torch.pdist(z).sum(),
    "spread": lambda z, given: z.mean() + z[:, 0].var(unbiased=False),
    "guarded spread": lambda z, given: z.mean() + (z.var(0).mean() if len(z) > 1 else 0),
}
STEPS = APART | JOINS
ENDS = MEANS | OTHER_LOSSES


class Generated(nn.Module):
    def __init__(self, steps, end, norm=nn.Identity):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, WIDTH, 3), norm(WIDTH), nn.Tanh())
        self.steps = steps
        self.end = end
        self.double()

    def forward(self, x, mean, **given):
        z = self.maps(x - mean.view(1, -1, 1, 1)).mean((2, 3))
        for step in self.steps:
            z = STEPS[step](z, given)
        return z, ENDS[self.end](z, given)


def arguments_for(count):
    """Return those that have an entry for each image, and those that all share."""
    own = {"steps": torch.rand(count).double(), "labels": torch.arange(1, count + 1) % WIDTH}
    shapes = {"mean": (3,), "gains": (WIDTH,), "prototypes": (5, WIDTH)}
    return own, {name: torch.rand(shape).double() for name, shape in shapes.items()}


def assert_same(ours, our_model, theirs, their_model):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        gradients([part for output in ours for part in output], list(our_model.parameters())),
        gradients([part for output in theirs for part in output], list(their_model.parameters())),
    )
    torch.testing.assert_close(list(our_model.buffers()), list(their_model.buffers()))


def steps_among(table):
    return st.lists(st.sampled_from(sorted(table)), max_size=3)


@settings(max_examples=40)
@given(steps_among(STEPS), st.sampled_from(sorted(ENDS)), st.integers(2, 5), st.booleans())
def test_images_of_one_size_give_the_plain_models_outputs_and_gradients(steps, end, count, strict):
    ours = Generated(steps, end, nn.BatchNorm2d)
    theirs = copy.deepcopy(ours)
    images = images_of([(6, 5)] * count)
    own, shared = arguments_for(count)

    outputs = vistx.exact(ours, strict=strict)(images, **own, **shared)

    features, result = theirs(torch.stack(images), **own, **shared)
    results = result if result.ndim else [result] * count
    assert_same(outputs, ours, list(zip(features, results, strict=True)), theirs)


@settings(max_examples=30)
@given(steps_among(APART), st.sampled_from(sorted(MEANS)), st.integers(2, 5), st.booleans())
def test_rows_that_stay_apart_give_each_image_its_own(steps, end, count, is_training):
    model = Generated(steps, end).train(is_training)
    images = images_of([(5 + i, 7 - i % 2) for i in range(count)])
    own, shared = arguments_for(count)

    outputs = vistx.exact(model)(images, **own, **shared)

    expected = []
    for i, image in enumerate(images):
        entries = {name: value[i : i + 1] for name, value in own.items()}
        expected.append([part.squeeze(0) for part in model(image[None], **entries, **shared)])
    assert_same(outputs, model, expected, model)


@pytest.mark.parametrize("name", [*JOINS, *OTHER_LOSSES])
def test_a_join_is_refused_where_the_sizes_differ(name):
    steps, end = ([name], "none") if name in JOINS else ([], name)
    model = Generated(steps, end, nn.BatchNorm2d)
    own, shared = arguments_for(3)
    wrapper = vistx.exact(model, shared=shared)
    for _ in range(2):
        with pytest.raises(vistx.VistxError, match=r"(joins|not the mean).*outside"):
            wrapper(images_of(SIZES), **own, **shared)
    assert not model.maps[1].num_batches_tracked


def pooled(x):
    return x.mean((2, 3))


def test_the_error_names_the_operation_its_layer_and_its_line():
    model = nn.Sequential(nn.Dropout(), Calls(lambda x: x - x.mean((0, 2, 3), keepdim=True)))
    with pytest.raises(vistx.VistxError, match=r"by mean in 1 \(test_joins.py:\d+\)"):
        vistx.exact(model)(images_of(SIZES))


class Queue(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(3).double())

    def forward(self, x):
        self.centre.lerp_(pooled(x).mean(0), 0.1)
        return x


def behind_a_closed_gate():
    model = Calls(lambda x, gate: x + gate * x.mean(0), (1,))
    nn.init.zeros_(model.parts[0])
    return model


HIDDEN = {
    "in a fallback": lambda: Calls(lambda x: x.flip(0) * int(x.shape[3])),
    "in a buffer": Queue,
    "behind a closed gate": behind_a_closed_gate,
    "by a random order": lambda: Calls(lambda x: x + x[torch.randperm(len(x))]),
    "by chance": lambda: Calls(lambda x: x.roll(1, 0) if torch.rand(()) < 0.8 else x),
    "by a wrong layout": lambda: Calls(
        lambda x, layer: layer(x.flatten(2).mT), nn.TransformerEncoderLayer(3, 1, 4)
    ),
    "by batch norm of one long row": lambda: Calls(
        lambda x: F.batch_norm(x.transpose(0, 1).reshape(1, 3, -1), None, None, training=True)
    ),
    "by sorting": lambda: Calls(lambda x: x.mean((1, 2, 3)).sort().values),
    "failing alone": lambda: Calls(lambda x: pooled(x).topk(2, dim=0).values),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_join_that_is_easy_to_miss(name):
    with pytest.raises(vistx.VistxError, match=r"model joins.*outside"):
        vistx.exact(HIDDEN[name]().double())(images_of(SIZES))


def test_a_branch_that_joins_is_refused_when_it_is_first_taken():
    wrapper = vistx.exact(Calls(lambda x: x - x.mean(0) if random.random() < 0.5 else x - 1))
    random.seed(0)  # 0.84, 0.76, 0.42
    wrapper(images_of(SIZES))
    wrapper(images_of(SIZES))
    with pytest.raises(vistx.VistxError, match="by mean"):
        wrapper(images_of(SIZES))


def test_a_join_whose_weight_starts_at_zero_is_refused_once_it_counts():
    model = Calls(lambda x: x + model.weight * x.flip(0))
    model.weight = 0
    vistx.exact(model)(images_of(SIZES))
    model.weight = 0.5
    with pytest.raises(vistx.VistxError, match="by flip"):
        vistx.exact(model)(images_of(SIZES))


def test_trials_run_once_and_leave_no_trace():
    calls = []
    ours = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), Calls(lambda x: calls.append(1) or x))
    theirs = copy.deepcopy(ours.double())
    results = []
    for model, alone in (ours, False), (theirs, True):
        torch.manual_seed(0)
        outputs = vistx.exact(model, alone=alone)(images_of(SIZES))
        results.append((outputs, model.state_dict(), torch.get_rng_state()))
    torch.testing.assert_close(*results)
    calls.clear()
    vistx.exact(ours)(images_of(SIZES))
    assert len(calls) == 1


def test_on_one_size_dropout_draws_as_in_the_plain_model():
    images = images_of([(4, 5)] * 3)
    outputs = vistx.exact(nn.Dropout())(images)
    torch.manual_seed(0)
    torch.testing.assert_close(torch.stack(outputs), F.dropout(torch.stack(images)))


def test_an_output_as_long_as_the_batch_by_chance_stays_whole():
    model = Calls(lambda x, scales: (pooled(x) @ pooled(x).T, scales * 2), (3,)).double()
    images = images_of([(4, 5)] * 3)
    similarities, scales = model(torch.stack(images))
    torch.testing.assert_close(vistx.exact(model)(images), [(row, scales) for row in similarities])


def test_what_is_no_tensor_is_in_every_output():
    outputs = vistx.exact(Calls(lambda x: (x.shape[2:], "done", None)))(images_of([(4, 5)] * 2))
    assert outputs == [((4, 5), "done", None)] * 2


def test_a_hugging_face_model_with_labels():
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3)
    ours = ResNetForImageClassification(config).double()
    theirs = copy.deepcopy(ours)
    wrapper = vistx.exact(ours, strict=True)
    labels = torch.tensor([2, -100, 1])
    images = images_of([(16, 20)] * 3)

    outputs = wrapper(pixel_values=images, labels=labels)

    expected = theirs(pixel_values=torch.stack(images), labels=labels)
    pairs = [(expected.loss, logits) for logits in expected.logits]
    assert_same([(each.loss, each.logits) for each in outputs], ours, pairs, theirs)

    labels = torch.tensor([2, 0, 1])
    outputs = wrapper(pixel_values=images_of(SIZES), labels=labels)
    logits = torch.stack([each.logits for each in outputs])
    losses = torch.stack([each.loss for each in outputs])
    torch.testing.assert_close(losses, F.cross_entropy(logits, labels, reduction="none"))


@pytest.mark.parametrize(
    "draw_one",
    [
        lambda x: torch.randint(1, 2, x.shape),
        lambda x: torch.randint_like(x, 1, 2, dtype=torch.long),
        lambda x: torch.empty_like(x, dtype=torch.long).random_(1, 2),
    ],
)
def test_a_random_integer_of_a_trial_is_within_its_bounds(draw_one):
    images = images_of(SIZES)
    outputs = vistx.exact(Calls(lambda x: x * (1 // draw_one(x))))(images)
    torch.testing.assert_close(outputs, images)


@pytest.mark.parametrize(
    "convert", [torch.clone, torch.Tensor.float, lambda x: x.to(torch.float32)]
)
def test_instance_norm_written_as_batch_norm_stays_apart_after_a_cast(convert):
    def normalise(x):
        folded = convert(x.view(1, -1, *x.shape[2:]))
        return F.batch_norm(folded, None, None, training=True).view(x.shape)

    images = images_of(SIZES)
    expected = [normalise(image[None])[0] for image in images]
    torch.testing.assert_close(vistx.exact(Calls(normalise))(images), expected)
