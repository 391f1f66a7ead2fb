"""Checks that hold the results against a model's own word, and against a real run of it."""

import inspect
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from vistx.checks.collating import first_batch, images_of
from vistx.checks.finding import Mistake
from vistx.checks.sets import Found, Results
from vistx.data.sample import Sample
from vistx.errors import VistxError, brief, counted, dims, is_out_of_memory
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
    try:
        with runner.on("cpu") as model, torch.no_grad():
            mistake = _rejection(model, batch, sample, f"{name} fails on a {shape} batch")
    except VistxError as error:
        what = f"No batch was run through {name}: {error}."
        mistake = Mistake("not-checked", None, what, "Run one batch through it yourself.")
    if mistake:
        yield mistake, results.indices


def _rejection(model: nn.Module, batch: torch.Tensor, sample: Sample, lead: str) -> Mistake | None:
    try:
        with suppress(ValueError):  # TorchScript has no signature
            inspect.signature(model.forward).bind(batch)
    except TypeError as error:
        what = f"No batch was run through {type(model).__name__}: {error}."
        return Mistake("not-checked", None, what, "Pass a module that takes the images alone.")
    try:
        model(batch)
    except Exception as error:  # a model may raise anything
        if is_out_of_memory(error) or isinstance(error, TimeoutError):
            raise
        dtype = str(batch.dtype).removeprefix("torch.")
        what = f"{lead} of {dtype}: {brief(error).rstrip('.')}."
        return Mistake("model-rejects", None, what, _remedy(sample, batch, model))
    return None


def _remedy(sample: Sample, batch: torch.Tensor, model: nn.Module) -> str:
    if sample.axes != "CHW":
        return "Give each image as (C, H, W), as ToTensor and ToTensorV2 do."
    if not batch.is_floating_point():
        return "Convert to floats, as A.Normalize and ToDtype(torch.float32, scale=True) do."
    dtypes = [each.dtype for each in model.parameters() if each.is_floating_point()]
    wanted = dtypes[0] if dtypes else torch.float32
    if batch.dtype == wanted:
        return "Change the results' shape."
    name = str(wanted).removeprefix("torch.")
    if wanted.itemsize == 2:
        return f"Convert to {name}, unless you run the model under torch.autocast."
    return f"Convert to {name}."


def class_range(results: Results, highest: dict[str, np.ndarray], runner: Runner) -> Found:
    """Find class ids for which the model has no output.

    `highest` has, for each kind of label, every image's highest id.
    """
    if runner.is_example:
        return
    name = runner.probe.name
    detected = runner.detected_classes
    kind, count = ("boxes", detected.number) if detected else _scored_classes(results, runner)
    if not kind and "boxes" in highest:
        what = f"The boxes' class ids were not held against {name}, since vistx cannot tell how "
        what += f"many classes it has. They go up to {highest['boxes'].max()}."
        fix = "Check that the model has an output for each of them."
        yield Mistake("not-checked", None, what, fix), results.indices
    if kind not in highest or (count == 1 and kind == "label"):  # which may be a regression
        return
    ids = highest[kind][results.indices]
    is_binary = count == 1 and not detected
    is_beyond = ids >= (2 if is_binary else count)
    if is_beyond.any():
        what = f"{name} has {counted(count, 'output')}, for the classes 0 to "
        what += f"{count - 1}, but the labels go up to {ids.max()}."
        fix = f"Number the classes from 0 without gaps, or give the model {ids.max() + 1} outputs."
        if detected and detected.has_background:
            fix += " This detector counts the background as class 0."
        yield Mistake("class-range", None, what, fix), results.indices[is_beyond]


def _scored_classes(results: Results, runner: Runner) -> tuple[str, int]:
    """Return the kind of label that the model's first output scores, and how many classes."""
    sample = results.sample(0)
    if sample is None:
        return "", 0
    try:
        shape = runner.probe.shapes(sample.size).output
    except VistxError:
        return "", 0
    kind = {1: "label", 3: "mask"}.get(len(shape))
    return (kind, shape[0]) if kind else ("", 0)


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
