"""Checks for steps that fail, or that pass over their input."""

import re
from collections.abc import Iterator

import numpy as np
import PIL.Image
import torch
from torch import nn

from vistx.checks import edits
from vistx.checks.finding import Edit, Mistake
from vistx.checks.traced import ImageRun, StepRun, TracedImage
from vistx.errors import counted, dims
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Erase, Identity, Normalize, Spatial
from vistx.tracing.watching.lineage import YOUR_CODE

_TAKING_HWC = ("ToTensor", "ToImage")
_NOT_READING = ("KeyError", "IndexError", "NameError", "TypeError", "AttributeError")


def unreadable(reason: str) -> Mistake:
    what, fix = f"A file cannot be read: {reason}.", "Mend it, or take it out of the folder."
    return Mistake("step-failed", 0, what, fix, cause=re.sub(r"\d+", "", reason))


def failure(traced: TracedImage) -> Iterator[Mistake]:
    """The one reason for which this image does not get through."""
    if error := traced.trace.input.error:
        reason = error.removeprefix(f"cannot read {traced.item.name}: ")
        what = f"The dataset fails: {reason.rstrip('.')}."
        fix = "Look at its __getitem__, and at what that calls."
        is_file = traced.item.path and not reason.startswith(_NOT_READING)
        yield unreadable(reason) if is_file else Mistake("step-failed", 0, what, fix)
    for run in traced.runs:
        if defect := _defect(run):
            yield Mistake("bad-custom-step", run.position, *defect)
        elif mismatch := _channel_mismatch(run):
            yield mismatch
        elif run.stage.error and run.name == YOUR_CODE:
            what = f"The dataset raises {run.stage.error.rstrip('.: ')}."
            fix, cause = "Mend that line or this item's data.", run.stage.error.partition(":")[0]
            yield Mistake("step-failed", run.position, what, fix, cause=cause)
        elif run.stage.error:
            on = f" on an image of {dims(run.before.size)}" if run.before else ""
            what = f"{run.name} fails{on}: {run.stage.error.rstrip('.: ')}."
            yield Mistake("step-failed", run.position, what, *_remedy(run))
        else:
            continue
        return


def replaced(traced: TracedImage) -> Iterator[Mistake]:
    """Report an item whose error the dataset hides, so that training never sees its image."""
    if traced.trace.caught:
        what = f"The dataset catches an error and returns another image: {traced.trace.caught}."
        fix = "Mend this item or take it out, since the model never sees it."
        yield Mistake("step-failed", None, what, fix, severity="warning", cause="caught")


def _defect(run: StepRun) -> tuple[str, str] | None:
    step, name, error = run.stage.step, run.name, run.stage.error
    if run.after or run.stage.effect or name == YOUR_CODE:
        return None
    if isinstance(step, type) and (error or callable(run.stage.output)):
        return f"{name} is a class, where the list needs an instance.", f"Write {name}(...)."
    if not error:
        return None
    if not callable(step) and error != "it returned None":
        fix = "Take it out, or look for a misplaced bracket."
        return f"The list holds a {name}, which is not a transform.", fix
    if isinstance(step, nn.Module) and "training" not in vars(step):
        return f"{name} is not set up as a module.", "Call super().__init__() in its __init__."
    if defect := adapter_of(type(step)).defect(step):
        return defect
    if error == "it returned None":
        return f"{name} returns None.", "Return the image from it."
    return None


def _channel_mismatch(run: StepRun) -> Mistake | None:
    if not (run.before and isinstance(run.stage.effect, Normalize)):
        return None
    mean, _ = run.stage.effect.statistics(run.stage.step)
    channels, wanted = run.before.channels, np.size(mean)  # type: ignore[arg-type]
    is_taken = run.before.is_as_steps_expect and not isinstance(run.before.image, PIL.Image.Image)
    if not is_taken or (run.after and run.after.channels != wanted) or wanted in (1, channels):
        return None
    what = f"Normalize has {wanted} values for an image with {counted(channels, 'channel')}"
    result = "It fails" if run.stage.error else f"It silently makes {wanted} channels of one"
    fix = "Convert the images to RGB first, or give one value for each channel."
    edit = edits.insert("v2.RGB") if (channels, wanted) == (1, 3) else None
    return Mistake("channel-mismatch", run.position, f"{what}. {result}.", fix, edit)


def _remedy(run: StepRun) -> tuple[str, Edit | None]:
    step, effect, before = run.stage.step, run.stage.effect, run.before
    if before and isinstance(before.image, torch.Tensor):
        if before.axes.endswith("C"):
            return "Put the channels first.", None
        if isinstance(effect, Normalize) and not before.is_float:
            fix = "Convert to floats before it."
            return fix, edits.insert("v2.ToDtype", dtype="float32", scale=True)
    is_pil = before and isinstance(before.image, PIL.Image.Image)
    if is_pil and isinstance(effect, Normalize | Erase):
        return "Convert to a float tensor before it.", edits.to_tensor_first
    is_mirrored = getattr(step, "padding_mode", "") in ("reflect", "symmetric")
    if effect and is_mirrored and "crop size" not in str(run.stage.error):
        fix = 'A tensor cannot be mirrored further than it is wide. Use padding_mode="edge".'
        return fix, edits.change(run.name, padding_mode="edge")
    if effect and not getattr(step, "pad_if_needed", True):
        fix = "Resize small images first, or set pad_if_needed=True."
        return fix, edits.change(run.name, pad_if_needed=True)
    if "tv_tensors." in str(run.stage.error) and "not supported" in str(run.stage.error):
        return "It cannot move labels. --format none, or load_images, takes the images alone.", None
    return "Change the step so that it takes these images, or leave them out.", None


def no_effect(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        image = run.before.image
        if isinstance(image, np.ndarray) and _passes_over(run):
            # A later ToTensor takes a PIL image, but no tensor.
            is_pil = image.dtype == np.uint8 and any(x.name == "ToTensor" for x in traced.runs)
            got, name = "a NumPy array", "ToPILImage" if is_pil else "ToImage"
        elif isinstance(image, PIL.Image.Image) and run.stage.effect and "Dtype" in run.name:
            got, name = "a PIL image", "ToImage"
        else:
            continue
        what = f"{run.name} is given {got}, and returns it untouched."
        edit = edits.insert(f"v2.{name}")
        yield Mistake("no-effect", run.position, what, f"Put v2.{name}() before it.", edit)
        return


def _passes_over(run: ImageRun) -> bool:
    step, effect = run.stage.step, run.stage.effect
    if isinstance(effect, Identity) or not adapter_of(type(step)).passes_over_arrays(step):
        return False
    return run.is_skipped if effect else np.array_equal(run.before.values(), run.after.values())


def wrong_layout(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.runs:
        if not run.before:
            continue
        axes, image = run.before.axes, run.before.image
        if isinstance(image, torch.Tensor) and axes.endswith("C") and _wants_channels_first(run):
            name = "ConvertHWCtoCHW" if axes == "HWC" else "ConvertTHWCtoTCHW"
            wanted, fix = "(C, H, W)", f"Put vistx.transforms.{name}() before it."
            edit = edits.insert(f"vistx.{name}")
        elif isinstance(image, np.ndarray) and axes == "CHW" and run.name in _TAKING_HWC:
            wanted, fix, edit = "an array to be (H, W, C)", "Use torch.from_numpy instead.", None
        else:
            continue
        shape = dims(run.before.shape)
        what = f"{run.name} expects {wanted}, but is given {shape}, so it works on the wrong axes."
        yield Mistake("wrong-layout", run.position, what, fix, edit)
        return


def _wants_channels_first(run: StepRun) -> bool:
    if run.stage.effect or not isinstance(run, ImageRun):
        is_by_axes = hasattr(run.stage.step, "mean") or isinstance(run.stage.effect, Spatial)
        return is_by_axes and isinstance(run.stage.effect, Spatial | Normalize)
    old, new = run.before.shape, run.after.shape
    return len(old) == len(new) and old[:-2] == new[:-2] and new[-1] > 4
