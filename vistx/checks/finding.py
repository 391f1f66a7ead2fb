"""What a check sees in one image, and what that adds up to over many."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vistx.data.labels import Labels
from vistx.errors import counted, visible
from vistx.pipelines.pipeline import Pipeline
from vistx.pipelines.step import AnyStep

_BY_LEVEL = {
    "error": """step-failed bad-custom-step channel-mismatch too-small size-multiple collate-failed
        not-finite model-rejects label-misaligned label-size pair-mismatch mask-interpolated
        mask-rescaled class-range box-invalid box-format""",
    "warning": """value-range normalized-twice color-after-normalize fill-seam fill-range silent-pad
        no-effect wrong-layout train-val-mismatch exif-ignored depth-clipped alpha-dropped
        padding-leak channels-reversed normalization-mismatch blank-result not-checked
        mask-values mask-fill box-outside keypoints-not-swapped annotation-file""",
    "note": "sizes-differ aspect-distorted content-cropped mostly-padding labels-lost",
}
CODES = {code: level for level, codes in _BY_LEVEL.items() for code in codes.split()}
SEVERITIES = tuple(_BY_LEVEL)

Edit = Callable[[list[AnyStep], int], bool]
"""Changes the steps at an index, in place, and says whether it could."""


class PlacedEdit(NamedTuple):
    """An edit, and the index in `Pipeline.steps` at which to make it."""

    edit: Edit
    place: int


class Mistake(NamedTuple):
    """A mistake, as it shows in one image."""

    code: str
    position: int | None
    """Of the step, from 1. It is 0 for the loading, and None for the result as a whole."""
    what: str
    fix: str
    edit: Edit | None = None
    severity: str | None = None  # if it is not the code's usual one
    cause: str = ""  # tells apart those of one code at one position
    step: str = ""  # the name of the step at `position`
    where: str = ""  # the file and line that called it, in a watched dataset
    number: int | None = None  # its place in the pipeline, if it is one of that
    weight: float = 0  # how bad it is in this image, if one can be worse than another
    right: Labels | None = None  # where the labels should be


@dataclass(frozen=True)
class Finding:
    """One mistake, over all the images that it shows in.

    Attributes:
        code: One of those in docs/checks.md.
        severity: "error", "warning" or "note".
        step: The name of the step at which it first shows; None for the loading, set or model.
        images: The names of all that it shows in.
        message: What happened.
        fix: What to do, in words.
        positions: Of the steps to blame, counted from 1 among those of the pipeline that run.
        indices: Of `images` in the dataset.
        pipeline: Its key, if `diagnose` was given a dict.
        fixed: The pipeline with the fix made, if the fix is an edit that has passed a trial run.
        where: The file and line, in a watched dataset or a collate function.
        stages: Of the steps to blame, in the example's `Trace.stages`.
        also_fixed: The training or validation twins that `fixed` needs changed too, by their keys.
        why_not_fixed: What went wrong in the trial run, if there is an edit but no `fixed`.
        edits: The untried edits from which `fixed` is made. They are internal.
    """

    code: str
    severity: str
    step: str | None
    images: list[str] = field(repr=False)
    message: str
    fix: str
    positions: tuple[int, ...] = field(default=(), repr=False)
    indices: list[int] = field(default_factory=list, repr=False)
    pipeline: str = field(default="", repr=False)
    fixed: Pipeline | None = field(default=None, repr=False)
    where: str = field(default="", repr=False)
    stages: tuple[int, ...] = field(default=(), repr=False)
    also_fixed: Mapping[str, Pipeline] = field(default_factory=dict, repr=False)
    why_not_fixed: str = field(default="", repr=False)
    edits: tuple[PlacedEdit, ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        of = f" in {self.pipeline}" if self.pipeline else ""
        return visible(f"{self.severity} {self.code}{of}: {self.message} {self.fix}")

    def _repr_html_(self) -> str:
        return Findings([self])._repr_html_()


class Coverage(NamedTuple):
    """What a check has run, and so what its silence is worth."""

    checked: int
    total: int | None  # None for an IterableDataset that goes on
    steps: int
    not_checked: int
    padding_known: int
    labels_followed: int = 0  # the items whose labels were followed through the steps
    moves_unknown: int = (
        0  # of those, the ones of which it is not known where a step put the pixels
    )

    def __str__(self) -> str:
        of = f"{self.checked:,} of {counted(self.total or 0, 'item')}"
        parts = [f"checked {of if self.total is not None else f'the first {self.checked:,} items'}"]
        parts.append(counted(self.steps, "step"))
        if self.not_checked:
            parts.append(f"{self.not_checked} not checked")
        if self.padding_known < self.checked:
            parts.append(f"padding known for {self.padding_known:,}")
        if self.labels_followed:
            unknown = f", with a move unknown in {self.moves_unknown:,}" * bool(self.moves_unknown)
            parts.append(f"labels followed in {self.labels_followed:,}{unknown}")
        return "; ".join(parts)


class Findings(list[Finding]):
    """A list that says its `.coverage`, and draws itself in a notebook."""

    coverage: Coverage | None = None

    def __repr__(self) -> str:
        return super().__repr__() + (f"  # {self.coverage}" if self.coverage else "")

    def _repr_html_(self) -> str:
        from vistx.views.notebook import findings_html

        return findings_html(self)
