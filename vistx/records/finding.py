"""A mistake over all the images that have it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from vistx.records.coverage import Coverage
from vistx.wording import escape_controls

if TYPE_CHECKING:
    from vistx.pipelines.pipeline import Pipeline
    from vistx.pipelines.step import AnyStep


class Level(StrEnum):
    """How grave a finding is."""

    ERROR = "error"  # it stops training
    WARNING = "warning"  # it is almost surely unintended
    NOTE = "note"  # it is often deliberate


SEVERITIES = tuple(level.value for level in Level)

Edit = Callable[[list["AnyStep"], int], bool]
"""Changes the steps at an index, in place, and says whether it could."""


class PlacedEdit(NamedTuple):
    """An edit, and the index in `Pipeline.steps` at which to make it."""

    edit: Edit
    place: int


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
        stages: Of the steps to blame, in the `Trace.stages` of the example's output.
        also_fixed: The training or validation twins that `fixed` needs changed too, by their keys.
        why_not_fixed: What went wrong in the trial run, if there is an edit but no `fixed`.
        outputs: The paths of the labels that it is about, or else those of the images if an item
            holds several, such as `["B"]`. The first is the example's.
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
    outputs: tuple[str, ...] = field(default=(), repr=False)
    edits: tuple[PlacedEdit, ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        of = f" in {self.pipeline}" if self.pipeline else ""
        return escape_controls(f"{self.severity} {self.code}{of}: {self.message} {self.fix}")

    def _repr_html_(self) -> str:
        return Findings([self])._repr_html_()


class Findings(list[Finding]):
    """A list that says its `.coverage`, and draws itself in a notebook."""

    coverage: Coverage | None = None

    def __repr__(self) -> str:
        if not self.coverage:
            return super().__repr__()
        comment = "\n# ".join(repr(self.coverage).splitlines())
        return f"{super().__repr__()}  # {comment}"

    def _repr_html_(self) -> str:
        from vistx.views.notebook import findings_html

        return findings_html(self)
