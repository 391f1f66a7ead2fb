"""The frames that padding draws around images, and whether they differ over the set."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from vistx.records.sample import Sample
from vistx.rules.image.padding.seams import may_pad
from vistx.rules.state import State
from vistx.rules.traced import TracedImage
from vistx.transforms._sizes import Size


class Outline(NamedTuple):
    """The padding on each side of the real pixels, and how well these fill the rest."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0
    filled: float = 1


@dataclass
class Frames(State):
    """The frames of one output. Only whether they differ matters, so few of each are kept.

    Attributes:
        count: The results whose padding is known.
        random: Those of them that a random step has padded.
        input_sizes: The sizes that the images were read with.
        added: The rows and columns of padding after the first fixed step that pads.
        outlines: Those of the results.
    """

    count: int = 0
    random: int = 0
    input_sizes: set[Size] = field(default_factory=set)
    added: set[tuple[int, int]] = field(default_factory=set)
    outlines: set[Outline] = field(default_factory=set)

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
    def are_all_alike(self) -> bool:
        return self.count > 1 and not self.random and len(self.outlines) == 1

    @property
    def tell_the_size(self) -> bool:
        return len(self.input_sizes) > 1 and len(self.added) > 1


@dataclass
class FramesByOutput(State):
    by_path: dict[str, Frames] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        for path, frames in other.by_path.items():
            self.by_path.setdefault(path, Frames()).add(frames)


def note_frame(image: TracedImage) -> None:
    """Note the image's frame down, if the padding of its result is known."""
    loaded = image.trace.input.sample
    if not (loaded and image.result) or image.result.padding_mask is None:
        return
    first_padding = next(filter(may_pad, image.image_runs), None)
    frames = Frames(count=1, input_sizes={loaded.size}, added={(0, 0)})
    if not first_padding:
        frames.outlines = {Outline()}
    elif first_padding.stage.is_random:
        frames.random = 1
    else:
        first = _outline(first_padding.after)
        frames.added = {(first.top + first.bottom, first.left + first.right)}
        frames.outlines = {_outline(image.result)}
    image.state(FramesByOutput).by_path[image.path] = frames


def _outline(sample: Sample) -> Outline:
    is_real = sample.is_real()
    if is_real is None or not is_real.any():
        return Outline()
    height, width = is_real.shape
    rows = np.flatnonzero(is_real.any(1)).tolist()
    columns = np.flatnonzero(is_real.any(0)).tolist()
    filled = round(int(np.count_nonzero(is_real)) / (len(rows) * len(columns)), 2)
    return Outline(rows[0], height - 1 - rows[-1], columns[0], width - 1 - columns[-1], filled)
