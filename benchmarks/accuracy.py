"""What each way of batching does to test accuracy: python -m benchmarks.accuracy FOLDER

FOLDER has one subfolder for each class. Every recipe trains the same small BatchNorm network, and
is tested in batches of its own kind.
"""

import argparse
import time
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms.v2 import functional as F

import vistx


class Recipe(NamedTuple):
    buckets: bool = False
    exact: bool = False
    resized: bool = False


RECIPES = {
    "shuffle, exact": Recipe(exact=True),
    "shuffle, plain padding": Recipe(),
    "tight buckets, exact": Recipe(buckets=True, exact=True),
    "tight buckets, plain padding": Recipe(buckets=True),
    "shuffle, resized": Recipe(resized=True),
}


def read(folder, count):
    """A seeded choice of grey images, standardised, so that padding is their mean."""
    dataset = ImageFolder(folder, loader=vistx.read_image)
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
    items = [dataset[index] for index in order[:count]]
    images = [F.pil_to_tensor(image.convert("L")).float() for image, _ in items]
    std, mean = torch.std_mean(torch.cat([image.flatten() for image in images]))
    labels = [label for _, label in items]
    return [((x - mean) / std, y) for x, y in zip(images, labels, strict=True)], dataset.classes


def network(classes):
    layers = []
    for inputs, outputs in pairwise((1, 16, 32, 64, 128)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))


def batches(items, recipe, batch_size, seed):
    if not recipe.buckets:
        return DataLoader(items, batch_size, shuffle=True, collate_fn=vistx.pad_collate)
    sampler = vistx.BucketBatchSampler([x.shape[1:] for x, _ in items], batch_size, seed=seed)
    return DataLoader(items, batch_sampler=sampler, collate_fn=vistx.pad_collate)


def train_and_test(recipe, items, classes, seed, options):
    """The accuracy on the last fifth of the items, and the seconds that training took."""
    torch.manual_seed(seed)
    if recipe.resized:
        items = [(F.resize(image, [options.side] * 2), label) for image, label in items]
    cut = len(items) * 4 // 5
    training, test = (
        batches(part, recipe, options.batch_size, seed) for part in (items[:cut], items[cut:])
    )
    model = network(classes).to(options.device)
    wrapper = vistx.exact(model)

    def scores(batch):
        return torch.stack(wrapper(batch)) if recipe.exact else model(batch.to(options.device).data)

    optimizer = torch.optim.Adam(model.parameters())
    steps = options.epochs * len(training)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    start = time.perf_counter()
    for epoch in range(options.epochs):
        if recipe.buckets:
            training.batch_sampler.set_epoch(epoch)
        for batch, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores(batch), labels.to(options.device)).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    model.eval()
    with torch.inference_mode():
        right = sum((scores(batch).argmax(1).cpu() == labels).sum() for batch, labels in test)
    return int(right) / (len(items) - cut), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--images", type=int, default=12_500, help="a fifth is for the test")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--side", type=int, default=64, help="of the resized images")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    options = parser.parse_args()

    items, classes = read(options.folder, options.images)
    print("| Recipe | Accuracy by seed | Mean | Training time |\n|---|---|---|---|")
    for name in options.only:
        runs = [
            train_and_test(RECIPES[name], items, len(classes), seed, options)
            for seed in range(options.seeds)
        ]
        mean, seconds = torch.tensor(runs).mean(0)
        each = ", ".join(f"{accuracy:.3f}" for accuracy, _ in runs)
        print(f"| {name} | {each} | {mean:.3f} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
