from copy import deepcopy

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.trainers import job


def train(name, loader, first_epoch=0):
    """The state after each step, and after each epoch."""
    model, states = job.Classifier(name), {}
    model = DistributedDataParallel(model) if job.RANKS > 1 else model
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    keeper = loader if isinstance(loader, StatefulDataLoader) else loader.batch_sampler
    for epoch in range(first_epoch, job.EPOCHS):
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()
            states[epoch, step] = deepcopy(keeper.state_dict())
        states[epoch, "end"] = deepcopy(keeper.state_dict())
    return states


early = job.loader()
if job.RANKS > 1:
    torch.distributed.init_process_group("gloo")
if job.RANK == 0:
    next(iter(early))
train("count: made before the group, and peeked at by one rank", early)

for kind, workers in (
    (DataLoader, 0),
    (DataLoader, 1),
    (StatefulDataLoader, 0),
    (StatefulDataLoader, 1),
):
    title = f"count: {kind.__name__}, {workers} workers"
    states = train(title, job.loader(kind=kind, num_workers=workers))
    for step, epoch in (2, 1), ("end", 2):
        resumed = job.loader(kind=kind, num_workers=workers)
        (resumed.batch_sampler if kind is DataLoader else resumed).load_state_dict(states[1, step])
        train(f"{title}, from 1.{step}", resumed, epoch)
job.finish()
