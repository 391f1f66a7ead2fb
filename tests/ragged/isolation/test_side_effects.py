"""Models with hooks and generators of their own, against the plain model."""

import random
from collections import Counter, deque

import numpy as np
import pytest
import torch
from torch import nn

import vistx
from tests.ragged.oracle import SIZES, Calls, images_of

ONE_SIZE = [(6, 5)] * 3
FEATURES = {}


class Tap(nn.Module):
    """A model that reads a layer's output from where its own hook has put it."""

    def __init__(self, way, end=lambda z: z):
        super().__init__()
        self.layer = nn.Conv2d(3, 4, 3).double()
        self.end = end
        kept = self.kept = {}
        names = {self.layer: "maps"}
        hook, self.read = {
            "self": (lambda m, i, o: self.kept.update(maps=o), lambda s: s.kept["maps"]),
            "dict": (lambda m, i, o: kept.update({names[m]: o}), lambda s: s.kept["maps"]),
            "method": (self.keep, lambda s: s.kept[s.layer]),
            "layer": (lambda m, i, o: setattr(m, "maps", o), lambda s: s.layer.maps),
            "global": (lambda m, i, o: FEATURES.update(maps=o), lambda s: FEATURES.pop("maps")),
        }[way]
        self.layer.register_forward_hook(hook)

    def keep(self, layer, inputs, output):
        self.kept[layer] = output

    def forward(self, x):
        self.layer(x)
        return self.end(self.read(self).mean((2, 3)))


@pytest.mark.parametrize("way", ["self", "dict", "method", "layer", "global"])
def test_a_model_that_reads_what_its_hook_has_kept(way):
    model = Tap(way)
    for sizes in ONE_SIZE, SIZES:
        images = images_of(sizes)
        outputs = vistx.exact(model)(images)
        torch.testing.assert_close(outputs, [model(image[None])[0] for image in images])
    with pytest.raises(vistx.VistxError, match=r"joins .* by mean\b"):
        vistx.exact(Tap(way, lambda z: z - z.mean(0)))(images_of(SIZES))


class Collector:
    def __init__(self):
        self.calls = 0
        self.recent = deque()
        self.total = torch.zeros(())

    def __call__(self, layer, inputs, output):
        self.calls += 1
        self.recent.append(1)
        self.total.add_(1)


@pytest.mark.parametrize("sizes", [ONE_SIZE, SIZES])
def test_hooks_keep_nothing_of_the_trials(sizes):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).double()
    parameters = list(model.parameters())
    values = [parameter.clone() for parameter in parameters]
    collector, seen, counts, array, calls = Collector(), [], Counter(), np.zeros(1), 0

    def count(layer, inputs):
        nonlocal calls
        calls += 1
        counts["calls"] += 1
        array[0] += 1
        seen.append(1)

    model[0].register_forward_hook(collector)
    model[1].register_forward_pre_hook(count)
    outputs = vistx.exact(model)(images_of(sizes))

    assert (calls, counts["calls"], array[0], len(seen)) == (1, 1, 1, 1)
    assert (collector.calls, len(collector.recent), collector.total) == (1, 1, 1)
    assert model[1].num_batches_tracked == 1
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    torch.testing.assert_close(parameters, values)
    outputs[0].sum().backward()
    assert model[0].weight.grad.any()


def test_a_hook_that_joins_is_refused():
    model = nn.Identity()
    model.register_forward_hook(lambda layer, inputs, output: output - output.mean(0))
    with pytest.raises(vistx.VistxError, match="by mean"):
        vistx.exact(model)(images_of(SIZES))


def test_a_hook_that_asks_for_a_gradient():
    model, images = nn.Conv2d(3, 2, 1).double(), images_of(ONE_SIZE)
    model.register_forward_hook(lambda layer, inputs, output: output.retain_grad())
    torch.testing.assert_close(torch.stack(vistx.exact(model)(images)), model(torch.stack(images)))


DRAWS = {
    "for each row": lambda z, rng: z * torch.tensor(np.random.rand(len(z), 1)),
    "a number": lambda z, rng: z * rng.random(),
    "a mask": lambda z, rng: z * torch.from_numpy(rng.random(tuple(z.shape)) < 0.7),
    "steps": lambda z, rng: z + z.new_tensor([random.randrange(9) for _ in range(len(z))])[:, None],
    "twice": lambda z, rng: (z + torch.tensor(rng.normal(size=(len(z), 1)))) * rng.random(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_outside_torch_are_no_join_and_go_as_far_as_in_the_plain_model(name):
    def run(call):
        random.seed(0)
        np.random.seed(0)
        rng = np.random.default_rng(0)
        output = call(Calls(lambda x: DRAWS[name](x.mean((2, 3)), rng)))
        return output, rng.random(), random.random(), np.random.rand()

    stack = images_of(ONE_SIZE)
    torch.testing.assert_close(
        run(lambda model: torch.stack(vistx.exact(model)(stack))),
        run(lambda model: model(torch.stack(stack))),
    )
    images = images_of(SIZES)
    torch.testing.assert_close(
        run(lambda model: vistx.exact(model)(images)[0])[0],
        run(lambda model: model(images[0][None])[0])[0],
    )


def test_mixup_by_numpy_is_a_join():
    def mixup(x):
        share = np.random.beta(2, 2)
        return share * x + (1 - share) * x[torch.from_numpy(np.random.permutation(len(x)))]

    np.random.seed(0)
    with pytest.raises(vistx.VistxError, match=r"model joins.*outside"):
        vistx.exact(Calls(mixup))(images_of(SIZES))
