import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration

import vistx
from tests.trainers import job


def train(name, loader, *, load=None, skip=0, first_epoch=0, is_registered=False, **options):
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(**options))
    if is_registered:
        accelerator.register_for_checkpointing(loader.batch_sampler)
    model = job.Classifier(name)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if load:
        accelerator.load_state(load)
    if first_epoch and not is_registered:
        loader.set_epoch(first_epoch)
    for epoch in range(first_epoch, job.EPOCHS):
        is_resumed = skip and epoch == first_epoch
        batches = accelerator.skip_first_batches(loader, skip) if is_resumed else loader
        for step, batch in enumerate(batches, 1):
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            if is_registered and not load and (epoch, step) == (1, 2):
                accelerator.save_state("1.2")
            if is_registered and not load and (epoch, step) == (1, len(loader)):
                accelerator.save_state("1.last")
        if is_registered and not load and epoch == 1:
            accelerator.save_state("1.end")
    accelerator.wait_for_everyone()


train("count: made before the group", job.loader())
train("count: persistent workers", job.loader(num_workers=1, persistent_workers=True))
set_once = job.loader()
set_once.batch_sampler.set_epoch(0)
if job.RANKS == 1:  # on several, accelerate never reaches set_epoch, and the user's call stands
    train("count: set once", set_once)
train("count: stateful", job.loader(), use_stateful_dataloader=True)
train("count: skipping, from 0.2", job.loader(), skip=2)
train("count: skipping, from 1.2", job.loader(), skip=2, first_epoch=1)
for workers in 0, 1:
    title, saved = f"count: registered, {workers} workers", {"is_registered": True}
    train(title, job.loader(num_workers=workers), **saved)
    train(f"{title}, from 1.2", job.loader(), load="1.2", first_epoch=1, **saved)
    train(f"{title}, from 1.end", job.loader(), load="1.end", first_epoch=2, **saved)
train(f"{title}, last step, from 1.end", job.loader(), load="1.last", first_epoch=1, **saved)
train(f"{title}, skipping, from 1.2", job.loader(), load="1.2", first_epoch=1, skip=2, **saved)

stateful = {"use_stateful_dataloader": True, **saved}
train("count: stateful, registered", job.loader(), **stateful)
train("count: stateful, from 1.2", job.loader(), load="1.2", first_epoch=1, **stateful)

if job.RANKS > 1:
    accelerator = Accelerator(
        dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True)
    )
    stopped, resumed = accelerator.prepare(job.loader(), job.loader())
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    with pytest.raises(vistx.VistxError, match="register_for_checkpointing"):
        list(resumed)
    too_many = vistx.BucketBatchSampler(job.SIZES, 4, num_replicas=3, rank=0)
    with pytest.raises(vistx.VistxError, match=r"accelerate.*num_replicas"):
        len(Accelerator().prepare(torch.utils.data.DataLoader(job.DATASET, batch_sampler=too_many)))
    dispatching = Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=True))
    with pytest.raises(vistx.VistxError, match="dispatch_batches=False"):
        next(iter(dispatching.prepare(job.loader())))
job.finish()
