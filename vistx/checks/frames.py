"""What the padding around each image tells a model, which shows only over the whole set."""

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from vistx.checks.finding import Mistake
from vistx.checks.padding import may_pad
from vistx.checks.traced import TracedImage
from vistx.transforms._sizes import Size


class Outline(NamedTuple):
    """The padding on each side of the real pixels, and how well these fill the rest."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0
    filled: float = 1


class Frame(NamedTuple):
    input_size: Size
    added: tuple[int, int]  # the rows and columns of padding, after the first fixed step that pads
    outline: Outline | None  # of the result; None if a random step pads


def frame_of(traced: TracedImage) -> Frame | None:
    """Return None if the padding of the result is unknown."""
    start = traced.trace.input.sample
    if not (start and traced.result) or traced.result.padding_mask is None:
        return None
    padding = [run for run in traced.image_runs if may_pad(run)]
    if not padding:
        return Frame(start.size, (0, 0), Outline())
    if padding[0].stage.is_random:
        return Frame(start.size, (0, 0), None)
    first = _outline(padding[0].after.is_real())
    added = first.top + first.bottom, first.left + first.right
    return Frame(start.size, added, _outline(traced.result.is_real()))


def _outline(is_real: np.ndarray | None) -> Outline:
    if is_real is None or not is_real.any():
        return Outline()
    height, width = is_real.shape
    rows = np.flatnonzero(is_real.any(1)).tolist()
    columns = np.flatnonzero(is_real.any(0)).tolist()
    filled = round(int(np.count_nonzero(is_real)) / (len(rows) * len(columns)), 2)
    return Outline(rows[0], height - 1 - rows[-1], columns[0], width - 1 - columns[-1], filled)


def with_harm(seam: Mistake, frames: Set[Frame], count: int) -> Mistake:
    """Return a fill-seam that says what its frames do, given those of `count` images."""
    outlines = {frame.outline for frame in frames}
    sizes_differ = len({frame.input_size for frame in frames}) > 1
    if count > 1 and len(outlines) == 1 and None not in outlines:
        harm = "Every image gets the same frame, so it tells the model nothing."
        seam = seam._replace(severity="note")
    elif sizes_differ and len({frame.added for frame in frames}) > 1:
        harm = "The hard frame gives away each image's size or shape, and the model can learn that."
    else:
        harm = "That draws a hard edge which is not in the data."
    return seam._replace(what=f"{seam.what} {harm}")
