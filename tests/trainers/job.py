"""What every trainer is given, and the record of what it then saw.

Each `with_*.py` is one rank of a real run, to be started as a module in an empty folder.
"""

import json
import os
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import vistx
from tests.helpers import varied_sizes

EPOCHS = 3
SIZES = [(height // 8 + 4, width // 8 + 4) for height, width in varied_sizes(35)]
# 35 images make nine batches of four, so two ranks have to split one. Under this budget, the
# number of batches differs from epoch to epoch.
OPTIONS = {"count": {"batch_size": 4}, "budget": {"max_pixels": 1500, "strategy": "random"}}
RANK = int(os.environ.get("RANK", 0))
RANKS = int(os.environ.get("WORLD_SIZE", 1))

_pixels = torch.Generator().manual_seed(0)
DATASET = [
    {"pixel_values": torch.rand(3, *size, generator=_pixels), "labels": index}
    for index, size in enumerate(SIZES)
]
RUNS = {}


def sampler(options="count"):
    return vistx.BucketBatchSampler(SIZES, seed=9, **OPTIONS[options])


def loader(options="count", kind=DataLoader, **more):
    return kind(DATASET, batch_sampler=sampler(options), collate_fn=vistx.pad_collate, **more)


class Classifier(nn.Module):
    """It notes each batch that it trains on, under its name in RUNS."""

    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.network = vistx.exact(nn.Sequential(*layers, nn.Linear(4, len(SIZES))), strict=True)
        self.seen = RUNS[name] = []

    def forward(self, pixel_values, labels):
        if self.training:
            self.seen.append(labels.tolist())
        scores = torch.stack(self.network(pixel_values))
        return {"loss": nn.functional.cross_entropy(scores, labels)}


def finish():
    Path(f"{RANK}.json").write_text(json.dumps(RUNS))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os._exit(0)  # gloo's threads can abort the interpreter as it shuts down
