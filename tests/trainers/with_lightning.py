import warnings

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.trainers import job

warnings.filterwarnings("error", "Trying to infer the `batch_size`")


class Module(lightning.LightningModule):
    def __init__(self, name, is_scheduled=False):
        super().__init__()
        self.classifier, self.is_scheduled = job.Classifier(name), is_scheduled

    def training_step(self, batch):
        loss = self.classifier(**batch)["loss"]
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("images", float(len(batch["labels"])), reduce_fx="sum", sync_dist=True)

    def predict_step(self, batch):
        return batch["labels"].tolist()

    def configure_optimizers(self):
        assert not self.is_scheduled or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


class WithHook(Module):
    def train_dataloader(self):
        return job.loader()


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": job.EPOCHS, "enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(accelerator="cpu", devices=job.RANKS, **quiet, **options)


def train_and_resume(title, options="count", is_scheduled=False, **loading):
    def fit(name, *, saved=None, **more):
        run = trainer(**more)
        loaders = job.loader(options, **loading), job.loader(options)
        run.fit(Module(name, is_scheduled), *loaders, ckpt_path=saved and f"{title}/{saved}.ckpt")
        assert run.callback_metrics["images"] == len(job.SIZES)
        return run.num_training_batches

    keep = {"dirpath": title, "save_top_k": -1}
    each_step = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keep)
    steps = fit(
        f"{options}: {title}", callbacks=[each_step, ModelCheckpoint(filename="{epoch}", **keep)]
    )
    fit(f"{options}: {title}, from 1.2", saved=f"step={steps + 2}")
    fit(f"{options}: {title}, last step, from 1.end", saved=f"step={2 * steps}")
    fit(f"{options}: {title}, from 1.end", saved="epoch=1")


train_and_resume("defaults")
train_and_resume("budget", "budget")
train_and_resume("workers", num_workers=1, persistent_workers=True)
train_and_resume("scheduled", is_scheduled=True, num_workers=1)
train_and_resume("stateful", kind=StatefulDataLoader)
train_and_resume("stateful workers", kind=StatefulDataLoader, num_workers=1)
trainer().fit(WithHook("count: made in a hook"))
trainer(reload_dataloaders_every_n_epochs=1).fit(WithHook("count: made for each epoch"))
trainer(use_distributed_sampler=False).fit(Module("count: left alone"), job.loader())
trainer(precision="bf16-true").fit(Module("count: bf16-true"), job.loader())
trainer(precision="bf16-mixed").fit(Module("count: bf16-mixed"), job.loader())

stopped = trainer(max_steps=2)
stopped.fit(Module("unchecked: stopped"), job.loader())
stopped.save_checkpoint("stopped.ckpt")
trainer(max_steps=12).fit(Module("unchecked: rest"), job.loader(), ckpt_path="stopped.ckpt")
plan = job.sampler().plan.batches
assert (job.RUNS["unchecked: stopped"] + job.RUNS["unchecked: rest"])[: len(plan)] == plan

fabric, given = lightning.Fabric(accelerator="cpu", devices=job.RANKS), job.loader()
fabric.launch()
loader, job.RUNS["count: Fabric"] = fabric.setup_dataloaders(given), []
for _ in range(job.EPOCHS):
    job.RUNS["count: Fabric"] += [batch["labels"].tolist() for batch in loader]
assert given.batch_sampler.state_dict()["epoch"] == job.EPOCHS

predicted = job.loader()
outputs = trainer().predict(Module("unchecked: predicting"), predicted)
assert outputs == predicted.batch_sampler.plan.batches
job.finish()
