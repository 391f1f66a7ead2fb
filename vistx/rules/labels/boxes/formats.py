"""Tell in which formats an image's boxes fit it, and which format the whole set is in."""

from dataclasses import dataclass, field

import numpy as np

from vistx.data.outputs.box_tables import in_pixels
from vistx.records.schema import BOX_FORMATS
from vistx.rules.labels.boxes.geometry import fits
from vistx.rules.state import State
from vistx.transforms._sizes import Size

_NEARLY_ALL = 0.9
"""The share of the images that must fit another format. A few may be labelled badly."""
_MANY = 0.25
"""The share that must not fit their own. Small boxes near the origin fit in several formats."""


@dataclass(frozen=True)
class FormatVote:
    """What one image says of the format of its boxes. Formats go by their names in `BOX_FORMATS`.

    Attributes:
        declared: The format that its boxes claim.
        fitting: Those in which they fit the image.
    """

    declared: str
    fitting: tuple[str, ...]

    @property
    def alternatives(self) -> tuple[str, ...]:
        """The formats that fit, if the declared one does not."""
        return () if self.declared in self.fitting else self.fitting


@dataclass
class FormatVotes(State):
    """The votes of the fully traced images. The others show their boxes only once clamped."""

    votes: list[FormatVote] = field(default_factory=list)

    def true_format(self) -> str | None:
        """Return the format that nearly all images fit, if many do not fit their own."""
        total = len(self.votes)
        for name in BOX_FORMATS:
            fitting = sum(name in vote.fitting for vote in self.votes)
            fitting_better = sum(name in vote.alternatives for vote in self.votes)
            if fitting >= _NEARLY_ALL * total and fitting_better > _MANY * total:
                return name
        return None


def fitting_formats(written: np.ndarray, size: Size) -> tuple[str, ...]:
    """Return the formats in which these numbers are boxes that fit an image."""
    return tuple(name for name in BOX_FORMATS if fits(in_pixels(written, name, size), size))
