"""One seed fixes every generator that the user's code draws from, and each is put back."""

import pickle
import random
import warnings

import albumentations as A
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import vistx
from tests.helpers import picture

NUMPY = np.random.default_rng(1)
LEGACY = np.random.RandomState(2)
PYTHON = random.Random(3)
TORCH = torch.Generator().manual_seed(4)
SHUFFLING = torch.Generator().manual_seed(5)
uniform = PYTHON.uniform


def draw():
    from_torch = torch.rand(1, generator=TORCH).item()
    return sum(NUMPY.random() for _ in range(2)) + LEGACY.rand() + uniform(0, 1) + from_torch


def crop(image):
    return image.crop((0, 0, 10 + int(4 * draw()), 20))


class Drawing(Dataset):
    shared = np.random.default_rng(5)

    def __init__(self):
        self.own = np.random.default_rng(6)
        self.nested = {"sources": [random.Random(7)]}
        self.augment = A.Compose([A.RandomScale(p=1)], seed=8)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.own.random(), self.shared.random(), self.nested["sources"][0].random()
        image = self.augment(image=np.array(crop(picture(40, 40))))["image"]
        return v2.functional.to_image(image), draw()


class Streaming(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return (self.dataset[index] for index in range(3))


def collate(items):
    draw()
    return vistx.pad_collate(items)


def load(path):
    random.random(), torch.rand(1)
    return crop(vistx.read_image(path))


def states(dataset):
    own = [dataset.own, dataset.shared, dataset.nested, dataset.augment.random_generator]
    of_torch = [each.get_state().numpy() for each in (TORCH, SHUFFLING, torch.default_generator)]
    global_ones = [random.getstate(), np.random.get_state()]
    return [pickle.dumps(each) for each in [NUMPY, LEGACY, PYTHON, *own, *of_torch, *global_ones]]


CALLS = {
    "image_sizes": lambda data: vistx.image_sizes(data),
    "describe": lambda data: vistx.describe(data).sizes,
    "diagnose": lambda data: list(map(str, vistx.diagnose(None, data))),
    "watch": lambda data: tuple(vistx.watch(data, 1).output.shape),
    "show": lambda data: vistx.show(data)._repr_html_(),
}
SOURCES = {
    "dataset": lambda dataset, _: dataset,
    "loader": lambda dataset, _: DataLoader(
        Subset(dataset, [2, 0]), 2, True, collate_fn=collate, generator=SHUFFLING
    ),
    "stream": lambda dataset, _: Streaming(dataset),
    "step": lambda _, root: ImageFolder(root, v2.Compose([crop, v2.ToImage()])),
    "reader": lambda _, root: ImageFolder(root, v2.ToImage(), loader=load),
}


@pytest.mark.parametrize(
    ("call", "source"),
    [(x, y) for x in CALLS for y in SOURCES if (x, y) != ("image_sizes", "stream")],
)
def test_generators_are_seeded_and_put_back(call, source, photos):
    dataset = Drawing()
    data = SOURCES[source](dataset, photos / "photos")
    results = []
    for _ in range(2):
        draw()
        before = states(dataset)
        with warnings.catch_warnings(action="ignore"):
            results.append(CALLS[call](data))
        assert states(dataset) == before
    assert results[0] == results[1]


def test_each_item_and_each_seed_gets_its_own_draw(photos):
    for data in Drawing(), ImageFolder(photos / "photos", crop):
        with pytest.warns(UserWarning, match="random"):
            first, second = (vistx.image_sizes(data, seed=seed) for seed in (0, 1))
        assert len(set(first)) > 1
        assert first != second
    assert len({vistx.watch(Drawing(), 0, seed).item[1] for seed in range(3)}) == 3


def test_two_steps_that_share_a_generator_draw_apart():
    drawn = []

    def step(image):
        drawn.append(NUMPY.random())
        return image

    before = pickle.dumps(NUMPY)
    vistx.trace(v2.Compose([step, step]), picture(9, 9))
    assert len(set(drawn)) == 2
    assert pickle.dumps(NUMPY) == before


def test_generators_that_are_in_step_stay_in_step():
    class Twins(Drawing):
        def __getitem__(self, index):
            return torch.ones(3, self.own.integers(9, 999), self.twin.integers(9, 999))

    dataset = Twins()
    dataset.twin = np.random.default_rng(6)
    with pytest.warns(UserWarning, match="random"):
        assert all(height == width for height, width in vistx.image_sizes(dataset))
