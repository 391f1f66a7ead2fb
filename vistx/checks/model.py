"""Checks that hold the results against a model's own word, and against a real run of it."""

import inspect
from contextlib import suppress

import numpy as np
import torch

from vistx.checks.collating import first_batch, images_of
from vistx.checks.finding import Mistake
from vistx.checks.sets import Found, Results
from vistx.data.sample import Sample
from vistx.errors import VistxError, brief, dims, is_out_of_memory
from vistx.models.runner import Runner
from vistx.tracing.relate import STILLS

_MOST_PIXELS = 4_000_000
"""Of the batch that is run. A larger one is cut down to its first images."""


def model_rejects(results: Results, runner: Runner) -> Found:
    if not (sample := results.sample(0)) or sample.axes not in STILLS or sample.several:
        return
    images = (
        images_of(first_batch(results.tracer)[1].batch)
        if results.tracer.items.loader is not None
        else None
    )
    images = sample.image if images is None else images
    if not isinstance(images, torch.Tensor | np.ndarray):
        return
    batch = torch.as_tensor(images.copy() if isinstance(images, np.ndarray) else images.clone())
    batch = batch.as_subclass(torch.Tensor)[None if batch.ndim == len(sample.shape) else ...]
    shape, name = dims(batch.shape), runner.probe.name
    batch = batch[: max(1, _MOST_PIXELS // (batch.shape[-2] * batch.shape[-1]))]
    if batch.dtype == torch.float32 and runner.probe.dtype.itemsize == 2:  # as under autocast
        batch = batch.to(runner.probe.dtype)
    mistake = None
    try:
        with runner.on("cpu") as model, torch.no_grad():
            with suppress(ValueError):  # TorchScript has no signature
                inspect.signature(model.forward).bind(batch)
            try:
                model(batch)
            except Exception as error:  # a model may raise anything
                if is_out_of_memory(error) or isinstance(error, TimeoutError):
                    raise
                dtype = str(batch.dtype).removeprefix("torch.")
                what = f"{name} fails on a {shape} batch of {dtype}: {brief(error).rstrip('.')}."
                mistake = Mistake("model-rejects", None, what, _remedy(sample, batch))
    except (TypeError, VistxError) as error:
        what = f"No batch was run through {name}: {error}."
        mistake = Mistake("not-checked", None, what, "Pass a module that takes the images alone.")
    if mistake:
        yield mistake, results.indices


def _remedy(sample: Sample, batch: torch.Tensor) -> str:
    if sample.axes != "CHW":
        return "Give each image as (C, H, W), as ToTensor and ToTensorV2 do."
    if not batch.is_floating_point():
        return "Convert to floats, as A.Normalize and ToDtype(torch.float32, scale=True) do."
    return "Convert to float32." if batch.dtype == torch.float64 else "Change the results' shape."


def normalization_mismatch(results: Results, runner: Runner) -> Found:
    config = runner.pretrained_cfg
    if not (config.get("mean") and config.get("std")):
        return
    if not ((sample := results.sample(0)) and sample.normalizations):
        return
    mean, std = sample.statistics
    wanted = np.array(config["mean"]), np.array(config["std"])
    if len(mean) not in (1, len(wanted[0])):
        return
    if np.abs(mean - wanted[0]).max() > 0.05 or np.abs(std / wanted[1] - 1).max() > 0.25:
        used, asked = (
            "mean {} and std {}".format(*map(_written, x)) for x in ((mean, std), wanted)
        )
        what = f"The images are normalised with {used}, but {runner.probe.name} was trained with "
        fix = "Take both from its pretrained_cfg, as timm.data.resolve_model_data_config does."
        yield Mistake("normalization-mismatch", None, f"{what}{asked}.", fix), results.indices


def _written(values: np.ndarray) -> str:
    return f"({', '.join(f'{value:.3g}' for value in values)})"
