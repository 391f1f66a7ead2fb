"""Run the checks of labels on one image, and settle over the set what they have put forward."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vistx.checks import alignment, bad_boxes, boxes, jpeg_masks, mask_sizes, masks, pairing
from vistx.checks.finding import Mistake
from vistx.checks.labelled import LabelledImage
from vistx.data.schema import BOX_FORMATS, IGNORE
from vistx.tracing.box_errors import BoxError

Seen = tuple[Mistake, Sequence[int]]
"""A mistake as it showed worst, and the indices of all its images."""

FOLLOWED = ("label-misaligned", "label-size", "pair-mismatch", "keypoints-not-swapped", "mask-")
"""The codes that are looked for only in the items whose every step is followed."""

_OF_BOXES = ("box-invalid", "box-outside", "labels-lost")
_CONSEQUENCES = {
    "pair-mismatch": ("label-size", "label-misaligned", "box-outside"),
    "label-size": ("label-misaligned", "mask-fill"),
    "label-misaligned": ("box-outside", "box-format", "mask-fill", "keypoints-not-swapped"),
    "sideways": (
        "exif-ignored",
        "label-misaligned",
        "label-size",
        "box-outside",
        "box-format",
        "step-failed",
    ),
    "mask-rescaled": ("label-misaligned",),
    "specks": ("box-invalid", "labels-lost"),
    "box-invalid": ("step-failed",),
    "box-outside": ("step-failed",),
}


def label_mistakes(image: LabelledImage) -> list[Mistake]:
    found = [*boxes.box_mistakes(image), *bad_boxes.bad_boxes(image)]
    if not image.is_followed:
        return found
    found += pairing.pair_mismatch(image)
    if image.masks or image.seen:
        image.facts["followed"] += 1
        turned = list(pairing.sideways(image))
        found += turned
        for history in image.masks:
            found += mask_sizes.label_size(image, history)
        found += masks.mask_mistakes(image)
        found += jpeg_masks.boxes_around_noise(image)
        if not turned:
            found += alignment.misaligned(image)
    return found


def without_consequences(mistakes: list[Mistake], box_error: BoxError | None) -> list[Mistake]:
    """Leave out what one image's other mistakes explain. They explain no failure but a box's."""
    causes = set(map(_as_cause, mistakes))
    hidden = {code for cause in causes for code in _CONSEQUENCES.get(cause, ())}
    if not box_error:
        hidden.discard("step-failed")
    return [each for each in mistakes if each.code not in hidden or each.cause == "sideways"]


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


def settled(seen: list[Seen], facts: Counter[str], *, is_shuffled: bool) -> Iterator[Seen]:
    """Those that the whole set bears out. One cause gives one finding."""
    seen = list(_with_sizes_settled(seen, facts, is_shuffled))
    true_format = _true_format(seen, facts)
    causes = {_as_cause(mistake) for mistake, _ in seen} - {"box-invalid", "box-outside"}
    hidden = {code for cause in causes for code in _CONSEQUENCES.get(cause, ())} - {"step-failed"}
    for mistake, indices in seen:
        is_of_format = true_format and mistake.code in _OF_BOXES and "rows" not in mistake.cause
        is_consequence = is_of_format or (mistake.code in hidden and mistake.cause != "sideways")
        if mistake.code == "box-format":
            is_kept = mistake.cause == true_format and not facts["formats assumed"]
        elif mistake.cause == bad_boxes.BY_HAND and facts["foreign boxes"]:
            # Boxes that were wrong from the start are the likelier cause, and have a finding.
            is_kept = not any(x.code == mistake.code and x.cause != mistake.cause for x, _ in seen)
        elif mistake.cause == "edges":
            is_kept = len(indices) >= max(2, facts["edges tried"] / 5)
            is_kept &= "label-misaligned" not in causes
        else:
            is_kept = _is_borne_out(mistake, len(indices), facts)
        if is_kept and not is_consequence:
            yield _worded(mistake, facts), indices


def _with_sizes_settled(seen: list[Seen], facts: Counter[str], is_shuffled: bool) -> Iterator[Seen]:
    """Make an error of label masks that stay as they were read, unless validation can use them."""
    errors = {mistake.code for mistake, _ in seen if mistake.severity != "note"}
    is_unusable = bool(errors & {"label-size", "collate-failed"})
    may_validate = facts["resized alone"] and not (is_shuffled or is_unusable)
    for mistake, indices in seen:
        if mistake.cause != mask_sizes.KEPT_WHOLE:
            yield mistake, indices
        elif may_validate:
            fix = f"{mask_sizes.SUITS_VALIDATION} If not: {mistake.fix}"
            yield mistake._replace(fix=fix, cause=""), indices
        else:
            yield mistake._replace(severity=None, cause=""), indices


def _as_cause(mistake: Mistake) -> str:
    if mistake.severity == "note":
        return ""  # what may be deliberate explains nothing else
    if mistake.cause in ("sideways", "edges", "emptied", "specks"):
        return mistake.cause
    return mistake.code


def _is_borne_out(mistake: Mistake, count: int, facts: Counter[str]) -> bool:
    match mistake.code, mistake.cause:
        case "box-invalid", cause if cause.startswith("rows of") and cause != "rows of labels":
            return facts[cause] > 0  # a list that is nowhere as long is of something else
        case "box-outside", cause if facts[bad_boxes.SIDES_SWAPPED]:
            return cause == bad_boxes.SIDES_SWAPPED
        case "labels-lost", _:
            return facts["lost"] > facts["objects"] / 4
        case "mask-rescaled", "emptied":
            return count >= max(3, 0.9 * facts["followed"])
        case "value-range", "faint":
            return count >= 0.9 * facts["results"]
        case "mask-values", "0/255":
            return not facts["other classes"]
    return True


def _worded(mistake: Mistake, facts: Counter[str]) -> Mistake:
    if mistake.code == "labels-lost":
        return mistake._replace(what=f"{facts['lost']:,} of {facts['objects']:,} {mistake.what}")
    if mistake.code in ("box-invalid", "box-outside") and mistake.cause != bad_boxes.SIDES_SWAPPED:
        return _with_safe_advice(mistake, facts)
    is_slight = mistake.code == "mask-fill" and not facts["ignore index"]
    return mistake._replace(severity="note") if is_slight else mistake


def _with_safe_advice(mistake: Mistake, facts: Counter[str]) -> Mistake:
    """Take back the advice to clip or drop boxes, if the whole set points to another cause."""
    may_be_y_first = facts["fits with y first"] >= facts["formats tried"] > 1
    if mistake.code == "box-outside" and may_be_y_first and facts["fits better with y first"]:
        fix = "All fit with y first, as EfficientDet takes them. If yours have x first, look for a "
        fix += "width and a height that are swapped, or for a move that the boxes have missed."
        return mistake._replace(fix=fix, edit=None, severity="note")
    is_as_given = not mistake.position and mistake.cause in ("", "empty")
    if facts["foreign boxes"] and (is_as_given or mistake.cause == bad_boxes.BY_HAND):
        # Whatever puts some boxes far off puts others a little off.
        return mistake._replace(fix=bad_boxes.FIND_THE_CAUSE, edit=None)
    return mistake


def _true_format(seen: list[Seen], facts: Counter[str]) -> str:
    """The one that nearly all images fit, if many do not fit their own."""
    tried, misfits = facts["formats tried"], Counter[str]()
    for mistake, indices in seen:
        misfits[mistake.cause] += len(indices) * (mistake.code == "box-format")
    fitting = (
        x for x in BOX_FORMATS if facts[f"fits {x}"] >= 0.9 * tried and misfits[x] > tried / 4
    )
    return next(fitting, "")
