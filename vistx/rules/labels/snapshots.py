"""This module holds the boxes and keypoints of an image at one stage of its trace."""

from dataclasses import dataclass, replace

import numpy as np

from vistx._compat import cached_property
from vistx.data.outputs.box_formats import from_pixel_xyxy
from vistx.data.outputs.labels import Labels
from vistx.rules.labels.boxes.geometry import overhang
from vistx.transforms._sizes import Size


@dataclass(frozen=True, eq=False)
class LabelSnapshot:
    """The labels of an image at one stage.

    Attributes:
        position: The index of the stage in `Trace.stages`.
        labels: The labels, without the rows that only pad a table of boxes to a fixed length.
        filler_rows: The number of such rows that were left out.
    """

    position: int
    labels: Labels
    filler_rows: int = 0

    @property
    def size(self) -> Size:
        """The (height, width) of the image at this stage."""
        return self.labels.size

    @property
    def is_format_assumed(self) -> bool:
        """True if nothing declares the format of the boxes, so that vistx has guessed it."""
        return self.labels.schema.is_format_assumed

    @property
    def box_format(self) -> str:
        """The name in `BOX_FORMATS` of the format that the boxes are declared or assumed in."""
        return self.labels.box_format

    @property
    def corners(self) -> np.ndarray:
        """The boxes as (N, 4) corners in pixels."""
        assert self.labels.boxes is not None
        return self.labels.boxes

    @cached_property
    def written(self) -> np.ndarray:
        """The four numbers of each box as the user's code holds them."""
        return from_pixel_xyxy(self.corners, self.box_format, self.size)

    @cached_property
    def is_empty(self) -> np.ndarray:
        """An (N,) array that is True for the boxes that have no area."""
        return np.any(self.corners[:, 2:] <= self.corners[:, :2], axis=1)

    @cached_property
    def overhangs(self) -> np.ndarray:
        """The (N,) distances past the edge, as shares of a side. An empty box has 0."""
        return np.where(self.is_empty, 0, overhang(self.corners, self.size))


def take_snapshot(position: int, labels: Labels, may_be_padded: bool) -> LabelSnapshot:
    """Return a stage's labels without the rows that pad its table of boxes to a fixed length.

    Args:
        position: The index of the stage in `Trace.stages`.
        labels: The stage's labels.
        may_be_padded: Whether zero rows at the end are padding. A crop that clamps its boxes makes
            such rows too.
    """
    if labels.boxes is None or not len(labels.boxes):
        return LabelSnapshot(position, labels)
    written = from_pixel_xyxy(labels.boxes, labels.box_format, labels.size)
    is_zero = np.count_nonzero(written, axis=1) == 0
    is_filler = np.all(written == -1, axis=1)
    if labels.schema.is_format_assumed:
        is_filler |= is_zero
    elif may_be_padded:
        is_trailing_zero = np.logical_and.accumulate(is_zero[::-1])[::-1]
        is_filler |= is_trailing_zero
    if not is_filler.any():
        return LabelSnapshot(position, labels)
    classes = [labels.box_classes[row] for row in np.flatnonzero(~is_filler).tolist()]
    labels = replace(labels, boxes=labels.boxes[~is_filler], box_classes=classes)
    return LabelSnapshot(position, labels, int(is_filler.sum()))
