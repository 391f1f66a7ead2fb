"""Run the checks of labels on one image, and settle over the set what they have put forward."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from vistx.checks import alignment, boxes, masks, pairing
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage
from vistx.checks.sets import Found, Results
from vistx.data.schema import BOX_FORMATS, IGNORE
from vistx.errors import VistxError, counted
from vistx.models.runner import Runner

Seen = tuple[Mistake, Sequence[int]]
"""A mistake as it showed worst, and the indices of all its images."""

FOLLOWED = ("label-misaligned", "label-size", "pair-mismatch", "keypoints-not-swapped", "mask-")
"""The codes that are looked for only in the items whose every step is followed."""

_OF_BOXES = ("box-invalid", "box-outside", "labels-lost")
_CONSEQUENCES = {
    "pair-mismatch": ("label-size", "label-misaligned", "box-outside"),
    "label-size": ("label-misaligned",),
    "label-misaligned": ("box-outside", "box-format", "mask-fill", "keypoints-not-swapped"),
    "sideways": ("exif-ignored", "label-size", "box-outside", "box-format", "step-failed"),
    "box-invalid": ("step-failed",),
    "box-outside": ("step-failed",),
}


def label_mistakes(image: LabelledImage) -> list[Mistake]:
    found = list(boxes.box_mistakes(image))
    if image.is_followed and (image.masks or image.seen):
        image.facts["followed"] += 1
        found += [*pairing.pair_mismatch(image), *(turned := [*pairing.sideways(image)])]
        found += masks.mask_mistakes(image)
        found += () if turned else alignment.misaligned(image)
    return found


def without_consequences(mistakes: list[Mistake], failure: str) -> list[Mistake]:
    """Of one image. A failure is one only if it speaks of the labels."""
    causes = {x.cause if x.cause == "sideways" else x.code for x in mistakes if x.cause != "edges"}
    if "sideways" in causes:
        causes -= {"label-size"}
    hidden = {code for cause in causes for code in _CONSEQUENCES.get(cause, ())}
    hidden -= set() if "box" in failure.lower() else {"step-failed"}
    return [each for each in mistakes if each.code not in hidden]


def highest_class(image: LabelledImage) -> dict[str, int]:
    """Of each kind of label that the result has."""
    found, labels = {}, image.final
    if image.result and type(label := image.result.targets.get("label")) is int:
        found["label"] = label
    if labels and labels.box_classes and all(x.key < 2**16 for x in labels.box_classes):
        found["boxes"] = max(each.key for each in labels.box_classes)
    if labels and labels.ids is not None:
        found["mask"] = int(labels.ids.max(initial=0, where=labels.ids != IGNORE))
    return found


def settled(seen: list[Seen], facts: Counter[str]) -> Iterator[Seen]:
    """Those that the whole set bears out. One cause gives one finding."""
    true_format = _true_format(seen, facts)
    codes = {mistake.code for mistake, _ in seen if mistake.cause != "edges"}
    is_astray = bool(codes & {"label-misaligned", "pair-mismatch", "label-size"})
    is_sideways = any(mistake.cause == "sideways" for mistake, _ in seen)
    are_boxes_astray = (
        any(x.cause in ("boxes", "sideways") for x, _ in seen) or "pair-mismatch" in codes
    )
    for mistake, indices in seen:
        code, cause = mistake.code, mistake.cause
        if (
            is_sideways
            and cause != "sideways"
            and code in ("label-misaligned", *_CONSEQUENCES["sideways"][:-1])
        ):
            is_kept = False  # of a square photo, which is turned as well
        elif code == "box-format":
            is_kept = cause == true_format and not facts["formats assumed"] and not are_boxes_astray
        elif cause.startswith("rows of"):  # a list that is nowhere as long is of something else
            is_kept = (
                facts[cause] > 0
                or len(indices) < facts["images with boxes"]
                or "'labels'" in mistake.what
            )
        elif code in _OF_BOXES and (true_format or (are_boxes_astray and cause != "empty")):
            is_kept = False
        elif code == "labels-lost":
            is_kept = facts["lost"] > facts["objects"] / 4
            mistake = mistake._replace(
                what=f"{facts['lost']:,} of {facts['objects']:,} {mistake.what}"
            )
        elif cause == "edges":
            is_kept = not is_astray and len(indices) >= max(2, facts["edges tried"] / 5)
        elif cause == "emptied":
            is_kept = len(indices) >= max(3, 0.9 * facts["followed"])
        elif cause == "0/255":
            is_kept = not facts["other classes"]
        elif code == "mask-fill":
            is_kept = not is_astray
            mistake = mistake._replace(severity=None if facts["ignore index"] else "note")
        elif code == "label-misaligned" and cause == "label mask" and "label-size" in codes:
            is_kept = False
        else:
            is_kept = code not in ("label-size", "label-misaligned") or "pair-mismatch" not in codes
        if is_kept:
            yield mistake, indices


def _true_format(seen: list[Seen], facts: Counter[str]) -> str:
    """The one that nearly all images fit, if many do not fit their own."""
    tried, misfits = facts["formats tried"], Counter[str]()
    for mistake, indices in seen:
        misfits[mistake.cause] += len(indices) * (mistake.code == "box-format")
    fitting = (
        x for x in BOX_FORMATS if facts[f"fits {x}"] >= 0.9 * tried and misfits[x] > tried / 4
    )
    return next(fitting, "")


def class_range(results: Results, highest: dict[str, np.ndarray], runner: Runner) -> Found:
    if runner.is_example:
        return
    kind, count = "boxes", runner.detected_classes
    with suppress(VistxError):
        if not count and (sample := results.sample(0)):
            shape = runner.probe.shapes(sample.size).output
            kind, count = {1: "label", 3: "mask"}.get(len(shape), ""), shape[0]
    if kind not in highest or (count == 1 and kind == "label"):  # which may be a regression
        return
    ids = highest[kind][results.indices]
    if (is_beyond := ids >= max(count, 2)).any():
        what = f"{runner.probe.name} has {counted(count, 'output')}, for the classes 0 to "
        what += f"{count - 1}, but the labels go up to {ids.max()}."
        fix = f"Number the classes from 0 without gaps, or give the model {ids.max() + 1} outputs."
        fix += " A detector counts the background as class 0." * (kind == "boxes")
        yield Mistake("class-range", None, what, fix), results.indices[is_beyond]
