"""Tell in which formats an image's boxes fit it, and which format the whole set is in."""

from dataclasses import dataclass, field

import numpy as np

from vistx.data.outputs.box_formats import to_pixel_xyxy
from vistx.records.schema import BOX_FORMATS
from vistx.rules.labels.boxes.geometry import fits
from vistx.rules.state import State
from vistx.transforms._sizes import Size

# This share of the images must fit another format. A few may be labelled badly.
_MIN_FITTING_SHARE = 0.9
# More than this share must not fit their own format. It is low, since small boxes near the origin
# fit in several formats.
_MIN_MISFIT_SHARE = 0.25


@dataclass(frozen=True)
class FormatVote:
    """The evidence of one image on its boxes' format. Formats are keys of `BOX_FORMATS`.

    Attributes:
        declared: The format that the boxes are declared in.
        fitting: The formats in which they fit the image.
    """

    declared: str
    fitting: tuple[str, ...]

    @property
    def alternatives(self) -> tuple[str, ...]:
        """The formats that fit, if the declared one does not."""
        return () if self.declared in self.fitting else self.fitting


@dataclass
class FormatVotes(State):
    """The votes of the fully traced images. Other images show their boxes only once clamped."""

    votes: list[FormatVote] = field(default_factory=list)

    def true_format(self) -> str | None:
        """Return the format that nearly all images fit, if many do not fit their own."""
        total = len(self.votes)
        for name in BOX_FORMATS:
            fitting = sum(name in vote.fitting for vote in self.votes)
            fitting_better = sum(name in vote.alternatives for vote in self.votes)
            if fitting >= _MIN_FITTING_SHARE * total and fitting_better > _MIN_MISFIT_SHARE * total:
                return name
        return None


def fitting_formats(written: np.ndarray, size: Size) -> tuple[str, ...]:
    """Return the formats in which these numbers are boxes that fit an image."""
    return tuple(name for name in BOX_FORMATS if fits(to_pixel_xyxy(written, name, size), size))
