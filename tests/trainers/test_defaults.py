"""What a trainer does with a plain DataLoader or its own collator, it does with vistx's."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import vistx
from tests.trainers import job

pytestmark = pytest.mark.trainers


@pytest.mark.parametrize("overfit_batches", [1, 2, 0.5])
@pytest.mark.parametrize("options", [{"batch_size": 4, "drop_last": True}, {"max_pixels": 1500}])
def test_lightning_overfits_the_same_batches_in_each_epoch(overfit_batches, options):
    import lightning

    seen = {}

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.setdefault((self.training, self.current_epoch), []).append(
                batch["labels"].tolist()
            )
            return self.weight.sum()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def loader():
        sampler = vistx.BucketBatchSampler(job.SIZES, **options)
        return DataLoader(job.DATASET, batch_sampler=sampler, collate_fn=vistx.pad_collate)

    lightning.Trainer(
        overfit_batches=overfit_batches,
        max_epochs=4,
        num_sanity_val_steps=0,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
    ).fit(Module(), loader(), loader())
    for is_training in True, False:
        assert [seen[is_training, epoch] for epoch in range(4)] == [seen[is_training, 0]] * 4


class TakesLabels(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.scores = nn.Linear(3, 3)

    def forward(self, pixel_values, labels):
        logits = self.scores(pixel_values.data.mean((2, 3)))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


class TakesLabel(TakesLabels):
    def forward(self, pixel_values, label):
        return super().forward(pixel_values, label)


def losses(model, dataset, collator, folder):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(folder, max_steps=2, use_cpu=True, report_to=[])
    trainer = Trainer(model, arguments, data_collator=collator, train_dataset=dataset)
    return trainer.train().training_loss, trainer.evaluate(dataset)["eval_loss"]


def samples(key, form):
    images = torch.rand(12, 3, 5, 6, generator=torch.Generator().manual_seed(0))
    return [{"pixel_values": image, key: form(n % 3)} for n, image in enumerate(images)]


def one_hot(label):
    return torch.eye(3)[label].tolist()


@pytest.mark.parametrize(
    ("key", "form"),
    [("label", int), ("label", one_hot), ("labels", one_hot), ("label_ids", one_hot)],
)
@pytest.mark.parametrize("is_arrow", [False, True])
def test_the_trainer_gets_the_labels_that_its_own_collator_gives(key, form, is_arrow, tmp_path):
    import datasets
    from transformers import default_data_collator

    dataset = samples(key, form)
    if is_arrow:
        dataset = datasets.Dataset.from_list(dataset).with_format(
            "torch", ["pixel_values"], output_all_columns=True
        )
    expected = losses(TakesLabels(), dataset, default_data_collator, tmp_path)
    assert losses(TakesLabels(), dataset, vistx.pad_collate, tmp_path) == pytest.approx(expected)


def test_a_model_that_takes_label_keeps_that_key(tmp_path):
    expected = losses(TakesLabels(), samples("labels", int), vistx.pad_collate, tmp_path)
    assert losses(TakesLabel(), samples("label", int), vistx.pad_collate, tmp_path) == expected


def test_a_spawned_worker_knows_the_trainer_by_its_collator():
    from transformers.trainer_utils import RemoveColumnsCollator

    for argument in "labels", "label":
        columns = ["pixel_values", argument, *{"label", "label_ids", argument}]
        batch = RemoveColumnsCollator(vistx.pad_collate, columns)(samples("label", int))
        assert list(batch) == ["pixel_values", argument]
