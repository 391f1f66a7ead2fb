import pytest
from transformers import Trainer, TrainingArguments

from tests.trainers import job
from vistx import VistxError


class BucketTrainer(Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(self.train_dataset)

    def get_eval_dataloader(self, eval_dataset=None):
        return self.accelerator.prepare(job.loader())


def train(name, loader, step=None):
    options = {"save_steps": 1} if step is None else {"save_strategy": "no"}
    arguments = TrainingArguments(
        "out", num_train_epochs=job.EPOCHS, use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    trainer = BucketTrainer(job.Classifier(name), arguments, train_dataset=loader)
    trainer.train(resume_from_checkpoint=step and f"out/checkpoint-{step}")
    if job.RANKS > 1:
        with pytest.raises(VistxError, match=r"data_collator=vistx\.pad_collate"):
            trainer.evaluate(job.DATASET)
    trainer.accelerator.wait_for_everyone()
    return trainer.state.max_steps // job.EPOCHS


for options in job.OPTIONS:
    steps = train(options, job.loader(options))
    train(f"{options}: from 0.2", job.loader(options), 2)
    train(f"{options}: from 1.2", job.loader(options, num_workers=1), steps + 2)
    train(f"{options}: from 1.end", job.loader(options), 2 * steps)
job.finish()
