"""Fit a fix that names one of vistx's steps to the code that it is for."""

import re

from vistx.steps.adapters import adapter_of
from vistx.tracing.trace import Trace

_STEPS = re.compile(
    r"(?:vistx\.transforms\.)?(Letterbox|ResizeToFit|PadToSize|PadToMultiple)(\(.*?\)+)?"
)
_IN_ALBUMENTATIONS = {
    "Letterbox": "A.LongestMaxSize and then A.PadIfNeeded",
    "ResizeToFit": "A.LongestMaxSize",
    "PadToSize": "A.PadIfNeeded",
    "PadToMultiple": "A.PadIfNeeded(None, None, pad_height_divisor={0}, pad_width_divisor={0})",
}


def names_a_step(fix: str) -> bool:
    return bool(_STEPS.search(fix))


def fitted(fix: str, trace: Trace) -> tuple[str, bool]:
    """And whether an edit that adds vistx's step would still be right."""
    if any(adapter_of(type(stage.step)).name == "A" for stage in trace.steps):
        return _STEPS.sub(_as_albumentations, fix), False
    if trace.histories:
        apart = "The label mask goes its own way, so pass it through that step with the image, as a"
        return f"{fix} {apart} tv_tensors.Mask, in place of its own resizing.", False
    return fix, True


def _as_albumentations(step: re.Match[str]) -> str:
    written, size = _IN_ALBUMENTATIONS[step[1]], (step[2] or "(n)")[1:-1]
    return written.format(size) + f" to {size}" * bool(step[2] and "{" not in written)
