"""A model's output, and how far it is from another, as a small picture or a line of text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from torch.nn import functional as F

from vistx.data.outputs.labels import IGNORED, Labels
from vistx.models.leaks import Leak, absolute_change
from vistx.records.stage import Stage
from vistx.transforms._functional import resize_labels
from vistx.transforms._sizes import Size
from vistx.views.cells import Picture, cell
from vistx.views.html import data_uri, percent
from vistx.views.measurements import shaded
from vistx.views.overlay import Overlay, mask_regions

_BOX = 200


class DrawnOutput(NamedTuple):
    picture: Picture | None  # None unless the output is a map
    text: str = ""
    is_other_class: bool = False


class Change(NamedTuple):
    picture: Picture | None
    largest: float  # as a share of the largest expected value
    wrong: int  # how many positions differ by more than rounding


def draw_output(output: torch.Tensor, classes: Sequence[str], like: torch.Tensor) -> DrawnOutput:
    """A map takes its colours from the range of `like`, and a class is compared with its."""
    values, text = output.float().nan_to_num(), ""
    if output.isnan().all():
        return DrawnOutput(None, "NaN, or of another shape")
    if values.ndim == 1 and len(values) > 1:
        best = int(values.argmax())
        name = _class_name(best, len(values), classes)
        return DrawnOutput(
            None, f"{name}, {values.softmax(0)[best]:.1%}", best != like.argmax().item()
        )
    if values.ndim not in (2, 3):
        return DrawnOutput(
            None, ", ".join(f"{value:.4g}" for value in values.flatten()[:4].tolist())
        )
    if values.ndim == 3 and len(values) > 3:
        # The golden ratio keeps neighbouring classes apart in colour.
        shades = (values.argmax(0) + 1) * 0.618034 % 1
        common = int(values.argmax(0).flatten().bincount().argmax())
        text = f"mostly {_class_name(common, len(values), classes)}"
    else:
        plane, reference = (x if x.ndim == 2 else x[0] for x in (values, like.float().nan_to_num()))
        low, high = (bound.item() for bound in reference.aminmax())
        shades = (plane - low) / (high - low or 1)
    small = F.avg_pool2d(shades[None], _factor(shades), ceil_mode=True)[0]
    image = shaded(small.numpy())
    picture = Picture(shades.shape[0], shades.shape[1], data_uri(image, "JPEG", quality=85))
    return DrawnOutput(picture, text)


def over_label(output: torch.Tensor, stage: Stage) -> DrawnOutput | None:
    """Draw a map of scores as filled classes inside the outlines of the label mask, and score it.

    Returns None if the stage has no label mask, or the output is no map.
    """
    result = cell(stage)
    labels = result.labels
    if stage.sample is None or labels is None or labels.ids is None or output.ndim != 3:
        return None
    true = np.where(labels.ids == 255, 1, labels.ids) if _is_0_or_255(labels) else labels.ids
    ids = _on_label_mask(_classes_of(output), labels.size, labels.unpadded, true.shape)
    ignored = [value for value, each in labels.mask_classes.items() if each == IGNORED]
    is_scored = ~np.isin(labels.ids, ignored)
    is_real = stage.sample.is_real()
    if is_real is not None:
        real = torch.tensor(is_real, dtype=torch.uint8)
        is_scored &= _on_label_mask(real, labels.size, labels.unpadded, true.shape) > 0

    text = ""
    if is_scored.any():
        text = f"{percent(_mean_iou(ids[is_scored], true[is_scored]))} mean IoU"
        if is_real is None:
            text += ", with any padding"
    predicted = replace(labels, ids=ids * 255 if _is_0_or_255(labels) else ids)
    regions = [*mask_regions(predicted, _BOX, 130, 130), *mask_regions(labels, _BOX, 0)]
    overlay = Overlay(*labels.size, regions, classes=[each.of for each in regions])
    return DrawnOutput(replace(result.pathways[0][0], overlay=overlay), text)


def _classes_of(scores: torch.Tensor) -> torch.Tensor:
    values = scores.float().nan_to_num().cpu()
    if len(values) > 1:
        return values.argmax(0)
    is_probability = values.min() >= 0 and values.max() <= 1
    return (values[0] > (0.5 if is_probability else 0)).long()


def _on_label_mask(ids: torch.Tensor, size: Size, unpadded: Size, shape: Size) -> np.ndarray:
    """Resize a map of the whole image to a label mask, which may cover only its unpadded corner."""
    if shape == unpadded:
        return resize_labels(ids, size).numpy()[: shape[0], : shape[1]]
    return resize_labels(ids, shape).numpy()


def _mean_iou(predicted: np.ndarray, true: np.ndarray) -> float:
    """Return the mean intersection over union, of the classes that either of them has."""
    # Ids may be negative or far apart, so they are numbered from 0 first.
    _, ids = np.unique(np.concatenate([predicted, true]), return_inverse=True)
    predicted, true = np.split(ids, 2)
    totals = np.bincount(ids)
    intersections = np.bincount(true[predicted == true], minlength=len(totals))
    return float(np.mean(intersections / (totals - intersections)))


def _is_0_or_255(labels: Labels) -> bool:
    return labels.mask_classes.keys() == {255} and labels.mask_classes[255] != IGNORED


def draw_change(leak: Leak, actual: torch.Tensor) -> Change:
    """How far an output is from that of the image alone."""
    change = absolute_change(leak.alone, actual)
    is_wrong, largest = change > leak.rounding, change.max().item()
    picture = None
    if change.ndim == 2:
        # Any wrong value stands out from the rest, and is widened to keep a thin line in sight.
        shades = (0.5 + 0.5 * (change / largest).nan_to_num(1)) * is_wrong
        small = F.max_pool2d(shades[None], _factor(shades), ceil_mode=True)
        small = F.max_pool2d(small, 5, stride=1, padding=2)[0]
        image = PIL.ImageOps.colorize(_grey(small), "#1b2330", "#ffa600", mid="#ff2d6b")
        picture = Picture(change.shape[0], change.shape[1], data_uri(image, "PNG"))
    scale = leak.alone.float().nan_to_num(0, 0, 0).abs().max().item() or 1
    return Change(picture, largest / scale, int(is_wrong.sum()))


def _class_name(index: int, count: int, classes: Sequence[str]) -> str:
    return classes[index] if len(classes) == count else f"class {index}"


def _factor(plane: torch.Tensor) -> int:
    return max(1, round(max(plane.shape) / _BOX))


def _grey(shades: torch.Tensor) -> PIL.Image.Image:
    return PIL.Image.fromarray((shades.clamp(0, 1) * 255).byte().numpy())
