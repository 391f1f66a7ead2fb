"""Record the frames that padding draws around images, to tell whether they differ over the set.

A frame that is the same in every image is harmless. A frame that follows each image's size, as that
of a letterbox does, lets the model learn the size.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from vistx.records.sample import Sample
from vistx.rules.image.padding.seams import may_pad
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.transforms._sizes import Size


class FrameOutline(NamedTuple):
    """An outline describes a frame by the pixels of padding on each side of the real pixels.

    `filled` is the share of the rectangle within that is real. It is below 1 after a rotation.
    """

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0
    filled: float = 1


@dataclass
class FrameSummary(State):
    """This describes the frames of one output over the set.

    Only whether they differ matters, so each set stops growing once it has two members.

    Attributes:
        count: The number of results whose padding is known.
        random: The number of those results whose first padding step is random.
        input_sizes: The sizes that the images were read with.
        added: The numbers of rows and columns that the first padding step added, if it is fixed.
        outlines: The outlines of the results.
    """

    count: int = 0
    random: int = 0
    input_sizes: set[Size] = field(default_factory=set)
    added: set[tuple[int, int]] = field(default_factory=set)
    outlines: set[FrameOutline] = field(default_factory=set)

    def add(self, other: Self) -> None:
        self.count += other.count
        self.random += other.random
        if len(self.input_sizes) < 2:
            self.input_sizes |= other.input_sizes
        if len(self.added) < 2:
            self.added |= other.added
        if len(self.outlines) < 2:
            self.outlines |= other.outlines

    @property
    def is_constant(self) -> bool:
        """Return whether every result has the same frame."""
        return self.count > 1 and not self.random and len(self.outlines) == 1

    @property
    def reveals_input_size(self) -> bool:
        """Return whether both the input sizes and the amounts of padding vary."""
        return len(self.input_sizes) > 1 and len(self.added) > 1


@dataclass
class FrameSummaries(State):
    """This holds the frames of each image that the items return, by its path."""

    by_path: dict[str, FrameSummary] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        for path, frames in other.by_path.items():
            self.by_path.setdefault(path, FrameSummary()).add(frames)


def record_frame(image: TracedImage) -> None:
    """Record the image's frame in the item's state, if the padding of its result is known."""
    loaded = image.trace.input.sample
    if not (loaded and image.result) or image.result.padding_mask is None:
        return
    first_padding = next(filter(may_pad, image.image_runs), None)
    frames = FrameSummary(count=1, input_sizes={loaded.size}, added={(0, 0)})
    if not first_padding:
        frames.outlines = {FrameOutline()}
    elif first_padding.stage.is_random:
        frames.random = 1
    else:
        first = _outline(first_padding.after)
        frames.added = {(first.top + first.bottom, first.left + first.right)}
        frames.outlines = {_outline(image.result)}
    image.state(FrameSummaries).by_path[image.path] = frames


def _outline(sample: Sample) -> FrameOutline:
    is_real = sample.is_real()
    if is_real is None or not is_real.any():
        return FrameOutline()
    height, width = is_real.shape
    rows = np.flatnonzero(is_real.any(1)).tolist()
    columns = np.flatnonzero(is_real.any(0)).tolist()
    filled = int(np.count_nonzero(is_real)) / (len(rows) * len(columns))
    return FrameOutline(
        top=rows[0],
        bottom=height - 1 - rows[-1],
        left=columns[0],
        right=width - 1 - columns[-1],
        filled=round(filled, 2),
    )
