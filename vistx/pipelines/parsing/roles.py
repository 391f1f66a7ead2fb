"""Infer what a script's pipeline takes as input, and what the script uses it for.

A script also has pipelines for label masks, for display and for use inside other pipelines. They
would give false findings if they were checked as pipelines that turn a photo into the model's
input. `Pipeline` lists the values of `input` and `purpose`, which default to "pil" and "images".

    ImageFolder(root, transform=a)                     "images"
    ImageFolder(root, target_transform=b)              "labels"
    c = T.Compose([T.Normalize(mean, std)])            "floats": other code must make its input
"""

import re
from dataclasses import replace

from vistx.pipelines.parsing.loading import ImageLoading
from vistx.pipelines.parsing.names import is_named_for_labels
from vistx.pipelines.parsing.transforms import PipelineCandidate
from vistx.pipelines.parsing.values import CatalogCall
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import ALBUMENTATIONS, Step, library_of, walk_steps

# This matches names such as "inv_normalize", "unnormalize", "unloader" or "to_pil".
_DISPLAY_NAME = re.compile(
    "(?<![a-z])inv(?![a-z])|^inv(trans|norm)|inverse|(un|de)_?(norm|load)|display|show|to_?pil",
    re.IGNORECASE,
)
_SPLIT_NAME = re.compile("train|val|test", re.IGNORECASE)

# The class names of the steps that indicate a pipeline's input or purpose.
_PIL_TO_TENSOR_STEPS = {"ToTensor", "PILToTensor", "ToImage"}
_TENSOR_TO_FLOAT_STEPS = {"ToDtype", "ConvertImageDtype"}
_FLOAT_ONLY_STEPS = {"Normalize", "RandomErasing", "GaussianNoise"}
_VALUE_CHANGING_STEPS = {"Normalize", "ColorJitter", "RandomErasing", "GaussianBlur"}

_NEAREST_MODES = ("nearest", "nearest-exact")


def with_role(pipeline: Pipeline, candidate: PipelineCandidate, loading: ImageLoading) -> Pipeline:
    """Return the pipeline with its role: `input`, `purpose`, `is_used` and `loader_handles`.

    Args:
        pipeline: The steps that were built from the candidate.
        candidate: The value in the script, which knows how the script uses it.
        loading: How the script reads its files.
    """
    call = candidate.value
    if isinstance(call, CatalogCall):
        gets_pil = call.gets_pil  # from a torchvision dataset with the default loader
        is_used = call.is_given_as_transform or call.gets_pil
        keyword = call.given_as
        is_only_a_part = candidate.is_nested and not is_used and not call.is_called
    else:  # a bare list of steps
        gets_pil = is_used = is_only_a_part = False
        keyword = ""
    loader_handles = loading.handled_concerns(has_default_loader=gets_pil)
    pipeline = replace(pipeline, loader_handles=loader_handles, is_used=is_used)

    # What one of torchvision's datasets does with a transform is known, whatever its steps are.
    if gets_pil and keyword == "transform":
        return pipeline
    if gets_pil and not keyword:  # given by position, so it may be the target's transform
        return replace(pipeline, purpose=purpose_by_name(candidate.name))

    input_kind = _infer_input(pipeline, loading)
    if purpose_by_name(candidate.name) != "images":
        purpose = purpose_by_name(candidate.name)
    elif purpose_by_name(keyword) != "images":  # as for `target_transform=`
        purpose = purpose_by_name(keyword)
    elif is_only_a_part:
        purpose = "part"
    elif input_kind is None and (not is_used or loading.makes_tensors):
        purpose = "floats"
    elif not is_used and _is_for_label_masks(pipeline, candidate.name):
        purpose = "labels"
    else:
        purpose = "images"
    # No way of reading a file gives floats, so a pipeline that needs them keeps the default.
    return replace(pipeline, input=input_kind or "pil", purpose=purpose)


def purpose_by_name(name: str) -> str:
    """Return what a pipeline's name says that it is for: "display", "labels" or else "images"."""
    bare_name = name.partition(" (")[0]  # without a suffix such as " (if args.flip)"
    if _DISPLAY_NAME.search(bare_name):
        return "display"
    if is_named_for_labels(bare_name):
        return "labels"
    return "images"


def _is_for_label_masks(pipeline: Pipeline, name: str) -> bool:
    """Return whether the pipeline resizes, always by "nearest", and has no value-changing step."""
    # A pipeline that is named for a split is for images, however it resizes.
    if _SPLIT_NAME.search(name) and "seg" not in name.lower():
        return False

    has_resize = False
    for step in walk_steps(pipeline.steps):
        if not isinstance(step, Step):
            continue
        if step.title in _VALUE_CHANGING_STEPS:
            return False
        if "Resize" in step.title:
            if dict(step.args).get("interpolation") not in _NEAREST_MODES:
                return False
            has_resize = True
    return has_resize


def _infer_input(pipeline: Pipeline, loading: ImageLoading) -> str | None:
    """Infer `Pipeline.input` from the first step that accepts only one kind of image.

    Returns:
        A value such as "pil" or "tensor", or None if that step needs a float tensor.
    """
    if library_of(pipeline.steps) == ALBUMENTATIONS:
        return "pil"  # vistx converts it to an array as it calls each step

    steps = list(walk_steps(pipeline.steps))
    converts_from_pil = any(step.title in _PIL_TO_TENSOR_STEPS for step in steps)
    for step in steps:
        if not isinstance(step, Step) or step.title in _PIL_TO_TENSOR_STEPS:
            return "pil"
        if step.title == "ToPILImage":
            return "array"
        if step.title not in _TENSOR_TO_FLOAT_STEPS | _FLOAT_ONLY_STEPS:
            continue

        # This step needs a tensor. If a later step makes one, the order is the script's mistake.
        if converts_from_pil:
            return "pil"
        if step.title in _FLOAT_ONLY_STEPS:
            return None
        return "rgb tensor" if loading.decodes_to_rgb else "tensor"
    return "pil"
