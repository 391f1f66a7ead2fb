"""What a rule reports: a mistake in one image, and the items in which it recurs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from vistx.data.outputs.labels import Labels
from vistx.records.finding import Edit, Level

if TYPE_CHECKING:
    from vistx.rules.rule import Rule

LOADING = 0
"""The position of a violation that is there before the first step."""


@dataclass(frozen=True)
class Violation:
    """A mistake as it shows in one image.

    Violations of one rule and one case at one step count as the same mistake in every item.

    Attributes:
        rule: The rule that it breaks.
        position: The stage to blame in `Trace.stages`, or None for the result as a whole.
        message: What happened. The engine adds where, and in which images.
        fix: What to do, in words.
        edit: The change to the pipeline that would mend it.
        case: Which of the rule's cases it is, as an Enum member or a small frozen dataclass.
        level: Its level, if that is not the rule's usual one.
        weight: How bad it is. The image with the highest weight becomes the finding's example.
        expected_labels: Where the labels should be, for the evidence to draw.
        expected_at: The stage that those belong to, if it is not the last one with an image.
        step: The name of the step. The engine fills it in if there is a position.
        where: The file and line of the call, which the engine fills in likewise.
        number: The step's place in the editable pipeline, from 1, which it fills in too.
        outputs: The paths of the images that it is about. If the rule names none, the engine
            fills in the image's own.
        labels: The paths of the labels of those images that it is about, if it is about labels.
            If the rule names none, the engine fills in the first that has its `label_role`.
        file: The name of the file that was loaded wrongly, if the item is named after another.
        is_joined: Whether it lies in an image that went into the output. Unless it is of the
            loading, the engine then makes `position` that of the step which took the image in.
    """

    rule: type[Rule]
    position: int | None
    message: str
    fix: str
    _: KW_ONLY
    edit: Edit | None = None
    case: Hashable = None
    level: Level | None = None
    weight: float = 0
    expected_labels: Labels | None = None
    expected_at: int | None = None
    step: str = ""
    where: str = ""
    number: int | None = None
    outputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    file: str = ""
    is_joined: bool = False

    def about(self, label_path: str) -> Self:
        """Return the same violation, as one of the label at this path."""
        return replace(self, labels=(label_path,))

    @property
    def severity(self) -> Level:
        return self.level or self.rule.level

    @property
    def rank(self) -> tuple[bool, float]:
        """Return a value that is highest for the best example: the worst of an output's own."""
        return not self.is_joined, self.weight

    @property
    def key(self) -> Hashable:
        """Return what it has in common with the same mistake in another image."""
        # A position would not do: in a dataset, it depends on the branches that were taken.
        step = self.number or (self.step, self.where)
        return self.rule.code, step, self.case


@dataclass(frozen=True)
class Occurrences:
    """One mistake, with all the items that have it.

    Attributes:
        violation: The mistake as it shows in the worst item.
        indices: The items, each once, with the worst first.
        outputs: In how many items each output has it, by path.
        labels: The `Violation.labels` of all the items.
        other_files: The `Violation.file` of the items that have one, by index.
        files: The names to list in place of items, if it is about files that are no items.
        is_message_whole: Whether the message needs no sentence on where the mistake shows.
    """

    violation: Violation
    indices: Sequence[int] = ()
    _: KW_ONLY
    outputs: Mapping[str, int] = field(default_factory=dict)
    labels: Sequence[str] = ()
    other_files: Mapping[int, str] = field(default_factory=dict)
    files: Sequence[str] = ()
    is_message_whole: bool = False

    @property
    def count(self) -> int:
        return len(self.indices)

    @property
    def count_in_one_output(self) -> int:
        """The most items in which one and the same output has it."""
        return max(self.outputs.values(), default=self.count)

    def reworded(self, **changes: Any) -> Self:
        """Return the same items, with these fields of the violation changed."""
        return replace(self, violation=replace(self.violation, **changes))
