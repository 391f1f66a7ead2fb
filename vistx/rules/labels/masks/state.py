"""This module holds the values of a label mask at one stage of its trace."""

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.roles.label_masks import class_plane, is_binary, is_jpeg, jpeg_levels
from vistx.errors import VistxError
from vistx.images.files import open_image
from vistx.images.label_masks import distinct_values
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE
from vistx.records.stage import Stage
from vistx.transforms._sizes import Size

# This is the largest value that stands for 1, after the rounding of a kernel's weights.
ONE = 1 + 1e-5
# No interpolation kernel makes a value this many times the largest that it is given.
OVERSHOOT = 1.5


class MaskState:
    """The values of a label mask after one step.

    Attributes:
        stage: The stage of the step that produced these values.
        sample: That stage's sample.
    """

    def __init__(self, stage: Stage) -> None:
        assert stage.sample
        self.stage = stage
        self.sample = stage.sample

    @property
    def size(self) -> Size:
        return self.sample.size

    @property
    def file(self) -> str:
        """The file that the mask was read from, or "" if it is no longer as it was read."""
        return self.sample.files[0] if self.sample.files else ""

    @property
    def has_palette(self) -> bool:
        return getattr(self.sample.image, "mode", "") == "P"

    @cached_property
    def channels(self) -> np.ndarray:
        """The (C, H, W) values, with one channel for a grey that is stored three times."""
        values = self.sample.values()
        if len(values) == 3 and (values[0] == values[1]).all() and (values[1] == values[2]).all():
            return values[:1]
        return values

    @cached_property
    def is_stack(self) -> bool:
        """True if the mask has a plane of 0 and 1 for each instance or class."""
        return len(self.channels) > 1 and is_binary(self.channels[:, ::4, ::4])

    @cached_property
    def plane(self) -> np.ndarray:
        """An (H, W) array with one number for each class, colour or instance."""
        return class_plane(self.channels)

    @cached_property
    def values(self) -> np.ndarray:
        """The distinct numbers in `plane`, in ascending order."""
        return distinct_values(self.plane)

    @property
    def has_fractions(self) -> bool:
        return bool((self.values % 1).any())

    @property
    def has_other_classes(self) -> bool:
        """True if the mask holds any value besides 0 and 255."""
        return not np.isin(self.values, (0, IGNORE)).all()

    @cached_property
    def jpeg_levels(self) -> np.ndarray:
        """The greys of the classes in a JPEG of flat areas. It is empty for any other mask."""
        if not is_jpeg(self.sample):
            return np.zeros(0, int)
        return jpeg_levels(self.channels[0])

    @property
    def is_compressed(self) -> bool:
        """True if the mask comes from a JPEG of flat areas with hard edges."""
        return len(self.jpeg_levels) > 0


def read_picture(file: str) -> MaskState | None:
    """Read a file as a possible label mask, or return None if it is no readable image."""
    try:
        with open_image(file) as stored:
            picture = stored.copy()
    except (VistxError, OSError):
        return None
    return MaskState(Stage("input", picture, Sample(picture, "CHW", files=(file,))))
