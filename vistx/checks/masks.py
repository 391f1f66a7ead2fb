"""Checks of the values of label masks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vistx.checks import edits
from vistx.checks.finding import Edit, Mistake
from vistx.checks.jpeg_masks import jpeg_noise
from vistx.checks.labelled import LabelledImage, MaskState
from vistx.data.sample import padding_share
from vistx.data.schema import IGNORE
from vistx.errors import VistxError, capital
from vistx.images.files import open_image
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import Resize, Spatial
from vistx.tracing.moves import scaling, warped

History = Sequence[MaskState]

_NEAREST = {
    "A": "Pass it as mask=, and leave mask_interpolation at cv2.INTER_NEAREST.",
    "v2": "Wrap it in tv_tensors.Mask before the steps, which then take the nearest pixel.",
    "": "Move it with nearest interpolation: Image.NEAREST, cv2.INTER_NEAREST or mode='nearest'.",
}
_ONE = 1 + 1e-5  # with the rounding of a kernel's weights
_OVERSHOOT = 1.5
"""No kernel makes a value this many times the largest that it is given."""
_ERODED = 0.02
"""Of the foreground. Cutting off less of it does no harm."""
_BADLY_ERODED = 0.1
"""Cutting off less only thins each object a little, which is a warning."""
_AS_IDS = "torch.as_tensor(np.array(mask), dtype=torch.long)"


def mask_mistakes(image: LabelledImage) -> Iterator[Mistake]:
    for history in image.masks:
        if not (history[0].is_stack or history[-1].is_stack):
            # Each spoils the values by which those after it would judge.
            checks = (_palette, _rescaled, jpeg_noise, _interpolated)
            if spoilt := next((x for check in checks for x in check(image, history)), None):
                yield spoilt
            else:
                yield from _foreground(image, history)
                yield from _fill(image, history)


def at_step(image: LabelledImage, mask: MaskState, mistake: Mistake) -> Mistake:
    """A step that the label mask went through alone is none of the image's stages."""
    step, where = mask.stage.step, mask.stage.where
    shared = (
        x.position
        for x in image.traced.runs
        if x.stage.step is step is not None and x.stage.where == where
    )
    return mistake._replace(position=next(shared, None), step=mask.stage.name, where=where)


def together(image: LabelledImage, kind: str = "label mask") -> str:
    """The fix for labels that did not go through a step with their image."""
    keyword, wrapper = {
        "label mask": ("mask=mask", "Mask"),
        "boxes": ("bboxes=boxes", "BoundingBoxes"),
        "keypoints": ("keypoints=points", "KeyPoints"),
    }[kind]
    if image.library == "A":
        return f"Pass both in one call, transform(image=image, {keyword}), and use both results."
    if image.library:
        return f"Wrap the {kind} in tv_tensors.{wrapper}, and call transform(image, target) once."
    return f"Do the same to the {kind} there. If it is random, take one random choice for both."


def _palette(image: LabelledImage, history: History) -> Iterator[Mistake]:
    if not (file := history[0].file).lower().endswith((".png", ".gif", ".tif", ".tiff", ".bmp")):
        return
    is_read_whole = getattr(history[0].sample.image, "mode", "") == "P"
    if is_read_whole and np.isin(history[-1].values, [*history[0].values, 0, 1, IGNORE]).all():
        return
    strays = []
    with suppress(VistxError), open_image(file) as stored:
        if stored.mode != "P":
            return
        ids = set(np.unique(np.asarray(stored)).tolist())
        shown = (stored.convert(mode).getcolors() or () for mode in ("L", "RGB"))
        colors = {
            x + off
            for found in shown
            for _, color in found
            for x in np.ravel(color)
            for off in (-1, 0, 1)
        }
        made = next((x for x in history if getattr(x.sample.image, "mode", "") != "P"), history[0])
        final = set(
            np.intersect1d(made.channels[:, ::2, ::2], history[-1].channels[:, ::2, ::2]).tolist()
        )
        strays = sorted(final - ids - {0, 1, IGNORE})
        if not strays or not colors >= set(strays) or max(strays) <= max(ids - {IGNORE}, default=0):
            return
        what = f"{os.path.basename(file)} holds the classes {_listed(sorted(ids))} as a palette, "
        what += "but is "
        what += f"read by its colours, which gives {_listed(strays)}."
    fix = "Read it with np.array(PIL.Image.open(path)): not with OpenCV, and with no convert()."
    if strays:
        yield at_step(image, made, Mistake("mask-values", None, what, fix, cause="palette"))


def _rescaled(image: LabelledImage, history: History) -> Iterator[Mistake]:
    last = history[-1]
    for before, after in pairwise(history):
        ids = before.values[(before.values > 0) & (before.values < IGNORE)]
        was_whole = before.values.max() >= 1 and not (before.values % 1).any()
        if not (was_whole and len(ids) and len(before.channels) == 1) or history[0].is_compressed:
            continue
        if any(x.values.tolist() == [0, IGNORE] for x in history[: history.index(after)]):
            return  # two classes, which 0 and 1 stand for as well
        highest = min(1, _OVERSHOOT * before.values.max() / 255)
        is_divided = after.values.max() <= highest and (after.values % 1).any()
        is_divided = is_divided and np.isclose(after.values[:, None] * 255, ids, atol=0.01).any()
        if (
            before.size == after.size
            and not after.plane.any()
            and not isinstance(after.stage.effect, Spatial)
        ):
            # It counts only if no image keeps a class, since picking one class may empty some.
            what = f"{capital(after.stage.name)} makes every class of the label mask 0."
            fix = f"Do not divide it by 255: convert it with {_AS_IDS}."
            yield at_step(image, after, Mistake("mask-rescaled", None, what, fix, cause="emptied"))
            return
        if not is_divided:
            continue
        kept = (last.plane > 0).mean() > (before.plane == IGNORE).mean() + (
            before.plane > 0
        ).mean() / 10
        if (last.values % 1).any() and last.values.max() <= 1:
            end = f"class {ids[0]:g} comes out as {ids[0] / 255:.3g}"
        elif last.values.max() <= 1 and not kept and _has_collapsed(history, after):
            end = "the cast to integers then makes every class 0"
        else:
            return
        what = f"{capital(after.stage.name)} divides the label mask by 255, and {end}."
        fix = f"Convert the label mask with {_AS_IDS}, and keep ToTensor for the image."
        yield at_step(image, after, Mistake("mask-rescaled", None, what, fix))
        return


def _has_collapsed(history: History, divided: MaskState) -> bool:
    """At a step that moves nothing, so that no crop is to blame."""
    later = history[[*history].index(divided) :]
    for before, after in pairwise(later):
        if not (after.values % 1).any():
            return before.size == after.size and np.array_equal(after.plane, np.floor(before.plane))
    return len(later) == 1 or not (divided.values % 1).any()


def _interpolated(image: LabelledImage, history: History) -> Iterator[Mistake]:
    last = history[-1]
    cut = truncation(history)
    for before, after in pairwise(history):
        is_moved = before.size != after.size or isinstance(after.stage.effect, Spatial)
        if not is_moved and len(after.values) > len(before.values) + 2:
            return  # it was made soft on purpose
        if not is_moved or len(before.values) < 2:
            continue
        is_binary = 2 in (len(before.values), len(history[0].jpeg_levels))
        is_soft = is_binary and last.sample.is_float
        if is_soft and last.values.min() >= 0 and last.values.max() <= _ONE:
            return  # a loss takes these for probabilities
        is_slight = is_soft
        new = np.setdiff1d(after.values, [*before.values, 0, IGNORE])
        if len(new) > 2 or (len(new) and _is_between(before, after, new)):
            got = f"turns {len(before.values):,} values into {len(after.values):,}"
            if is_binary and len(last.values) <= 2:
                if not cut:
                    return  # it was thresholded
                got += f". All but the highest then become 0, and {cut.share:.0%} of the "
                got += "foreground is lost"
                is_slight = cut.share < _BADLY_ERODED
        elif not len(new) and _has_seams(before, after):
            got = "puts the classes in between along every border"
        else:
            continue
        what = f"{capital(after.stage.name)} interpolates the label mask, which {got}."
        edit = (
            edits.change(after.stage.name, mask_interpolation=0) if image.library == "A" else None
        )
        weight = cut.share if cut else len(after.values) / len(before.values)
        mistake = Mistake(
            "mask-interpolated", None, what, _NEAREST[image.library], edit, weight=weight
        )
        yield at_step(image, after, mistake._replace(severity="warning" if is_slight else None))
        return


class Truncation(NamedTuple):
    """A blended mask of two classes that is cut down to whole numbers, and not rounded."""

    rounded: np.ndarray  # (H, W), as it should have come out
    result: MaskState
    share: float  # of the foreground, that is lost


def truncation(history: History) -> Truncation | None:
    """Find a step that keeps only the full foreground of a blended mask, as `.long()` does."""
    if len(history[0].values) != 2:
        return None
    for before, after in pairwise(history):
        if before.size != after.size or not len(after.values) <= 2 < len(before.values):
            continue
        full = 255 if before.values.max() > _OVERSHOOT else 1
        rounded = before.plane > full / 2
        is_partial = before.plane < full / _ONE
        if not rounded.any() or after.plane[is_partial].any():
            return None
        share = float((after.plane[rounded] == 0).mean())
        return Truncation(rounded, after, share) if share > _ERODED else None
    return None


def _is_between(before: MaskState, after: MaskState, new: np.ndarray) -> bool:
    """A fill is new too, but it is no thin line."""
    is_new = np.isin(after.plane, new)
    is_thin = (
        is_new[1:, 1:] & is_new[:-1, :-1] & is_new[1:, :-1] & is_new[:-1, 1:]
    ).sum() < is_new.sum() / 2
    return bool(is_thin and before.values[0] < new.min() and new.max() < before.values[-1])


def _has_seams(before: MaskState, after: MaskState) -> bool:
    """Whether a resize has put a class where there was none near."""
    if not isinstance(after.stage.effect, Resize) or len(before.values) < 3:
        return False
    is_other = warped(before.plane, scaling(before.size, after.size), after.size, -1) != after.plane
    zoom, places = np.divide(before.size, after.size), np.argwhere(is_other)
    strange = 0
    for place in places[:: len(places) // 200 + 1]:
        (top, left), (bottom, right) = ((place + x) * zoom + x for x in (-1, 2))
        near = before.plane[max(int(top), 0) : int(bottom) + 1, max(int(left), 0) : int(right) + 1]
        strange += after.plane[*place] not in near
    return strange >= 4


def _foreground(image: LabelledImage, history: History) -> Iterator[Mistake]:
    """It counts only if no image of the set has another class, of which 255 would be the ignore."""
    first = history[0]
    last = history[-1]
    image.facts["other classes"] += bool(np.setdiff1d(last.values, [0, IGNORE]).size)
    if IGNORE not in first.values:
        return
    start = image.traced.trace.input.sample
    is_named = start is not None and len(start.schema.classes) > 2
    has_classes = np.setdiff1d(first.values, [0, IGNORE]).size and not first.is_compressed
    image.facts["ignore index"] += bool(is_named or has_classes)
    if IGNORE in last.values and not is_named:
        what = "The label masks hold 0 and 255. A loss reads 255 as a class id or a probability."
        fix = "Make it 0 and 1, with mask > 127."
        severity = "note" if image.traced.is_bare_file else None
        yield Mistake("mask-values", None, what, fix, severity=severity, cause="0/255")


def _fill(image: LabelledImage, history: History) -> Iterator[Mistake]:
    assert image.result
    last, is_real = history[-1], image.result.is_real()
    if is_real is None or last.size != image.result.size or (~is_real).mean() < 0.01:
        return
    is_soft = last.sample.is_float and (len(last.values) < 3 or (last.values % 1).any())
    is_hole = is_real[[0, -1]].all() and is_real[:, [0, -1]].all()  # as dropout makes
    if is_hole or is_soft or len(last.channels) > 1 or (last.plane[~is_real] == 0).mean() < 0.95:
        return
    if np.ptp(np.percentile(image.result.values()[0][~is_real][::7].astype(float), (10, 90))):
        return  # it mirrors the image, and its labels with it
    run = next((x for x in image.traced.image_runs if padding_share([x.after])), None)
    name = run.name if run else "A step"
    what = f"{image.name_of(run) if run else name} labels its padding as class 0. It is "
    what += f"{(~is_real).mean():.0%} of this label mask, and the loss counts it."
    fix, edit = _fill_fix(image, name)
    yield Mistake(
        "mask-fill", run.position if run else None, what, fix, edit, weight=(~is_real).mean()
    )


def _fill_fix(image: LabelledImage, name: str) -> tuple[str, Edit | None]:
    loss = ", and give the loss ignore_index=255."
    if image.library == "A":
        return f"Set fill_mask=255{loss}", edits.change(name, fill_mask=IGNORE)
    entry = CATALOG.get(f"v2.{name}") or CATALOG.get(f"vistx.{name}")
    if image.library and entry and "fill" in entry.params:
        return f'Set fill={{tv_tensors.Mask: 255, "others": 0}}{loss}', edits.fill_labels(name)
    return f"Pad the label mask with 255{loss}", None


def _listed(values: Sequence[float]) -> str:
    return ", ".join(f"{each:g}" for each in values[:5]) + " and more" * (len(values) > 5)
