"""The base class of rules. Each code has one subclass, which holds all there is to know of it.

The engine goes through a set in four phases:

1. It calls `check_image` on every image of every item, and `check_batch` on every batch.
2. Within an image, it drops the violations that another one there `explains`.
3. It calls `confirm` with what was seen in all the items, and `check_set`.
4. It drops what another violation `explains_in_set`, and makes findings of the rest.

If there are pipelines for training and for validation, it then calls `check_splits` on each pair.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import partial
from inspect import cleandoc
from typing import TYPE_CHECKING, ClassVar

from vistx.records.finding import Level
from vistx.records.item import Role
from vistx.rules.violation import Occurrences, Violation

if TYPE_CHECKING:
    from vistx.rules.batch.checked_batch import CheckedBatch
    from vistx.rules.checked_set import CheckedSet
    from vistx.rules.splits.pairs import Splits
    from vistx.rules.traced import ImageRun, TracedImage


class Scope(StrEnum):
    """How much a rule must see to find its mistake."""

    STEP = "step"
    ITEM = "item"
    BATCH = "batch"
    SET = "set"
    SPLITS = "splits"
    LOOP = "loop"


@dataclass(frozen=True, kw_only=True)
class Docs:
    """What `vistx explain` prints of a rule. Each text may be indented as a docstring is.

    Attributes:
        summary: One short sentence, for the table of codes.
        finds: When exactly the rule fires, with its thresholds and its other levels.
        why: What harm the mistake does.
        example: A script that makes the mistake, and ends with `findings = vistx.diagnose(...)`.
            It needs no files but those of `vistx.data.bundled`, or those that it writes into the
            current folder.
        fix: The code that mends it. It runs after `example`, and sets `findings` anew.
        leaves_alone: What looks like the mistake, and gets no finding.
    """

    summary: str
    finds: str
    why: str
    example: str
    fix: str
    leaves_alone: str

    def __post_init__(self) -> None:
        for name, text in vars(self).items():
            object.__setattr__(self, name, cleandoc(text))


class Rule:
    """One kind of mistake. A subclass overrides only the methods that it needs.

    An instance holds nothing. What a rule must remember goes into a `State`, which it writes
    through `image.state(...)` and reads through `checked.state(...)`.

    Attributes:
        code: Its stable name, such as "fill-seam".
        level: The usual level of its findings.
        scope: How much it must see.
        docs: Its explanation, whose example the tests run.
        label_role: The kind of label that its violations are about, if that is always one kind.
        supersedes: The rules, or single cases of rules, that its violation explains in an image.
        supersedes_in_set: Those that it explains in every item, once it is confirmed in any.
        merges_steps: Whether its violations at several steps make one finding.
        is_about_input: Whether the mistake lies in the input, so that no result shows it better.
        needs_full_trace: Whether it looks only at the items whose every step is followed, which in
            a large set are about 64.
        skips_measurements: Whether it passes over depth, flow and the like, whose values stand
            for no light.
        judges_joined: Whether it also looks at the images that go into an output, as the tiles of
            a mosaic do. They have steps, but no `result`.
    """

    code: ClassVar[str]
    level: ClassVar[Level]
    scope: ClassVar[Scope]
    docs: ClassVar[Docs]
    label_role: ClassVar[Role | None] = None
    supersedes: ClassVar[tuple[type[Rule] | Enum, ...]] = ()
    supersedes_in_set: ClassVar[tuple[type[Rule] | Enum, ...]] = ()
    merges_steps: ClassVar[bool] = False
    is_about_input: ClassVar[bool] = False
    needs_full_trace: ClassVar[bool] = False
    skips_measurements: ClassVar[bool] = False
    judges_joined: ClassVar[bool] = False

    def judges(self, image: TracedImage) -> bool:
        """Return whether `check_image` is for this image."""
        if image.join and not self.judges_joined:
            return False
        if self.skips_measurements and image.holds_measurements:
            return False
        return not self.needs_full_trace or image.is_fully_traced

    def check_image(self, image: TracedImage) -> Iterable[Violation]:
        """Yield the violations of one image of an item. It may run in a worker process."""
        return ()

    def check_batch(self, batch: CheckedBatch) -> Iterable[Occurrences]:
        """Yield the violations of one batch of the user's DataLoader. A worker may run it."""
        return ()

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Iterable[Occurrences]:
        """Yield those of this rule's violations that the whole set bears out, perhaps reworded."""
        return seen

    def check_set(self, checked: CheckedSet) -> Iterable[Occurrences]:
        """Yield the violations that show only in all the items together, or with the model."""
        return ()

    def check_splits(self, splits: Splits) -> Iterable[Occurrences]:
        """Yield the violations that show between a training and a validation pipeline."""
        return ()

    def explains(self, violation: Violation, other: Violation) -> bool:
        """Return whether a violation of this rule is the cause of another in the same image."""
        return _is_cause(violation, other, self.supersedes)

    def explains_in_set(self, violation: Violation, other: Violation) -> bool:
        """Return whether a confirmed violation of this rule is the cause of another in any item."""
        return _is_cause(violation, other, self.supersedes_in_set)

    def finding_key(self, violation: Violation) -> Hashable:
        """Return a value that is equal for the violations that make one finding."""
        return violation.case if self.merges_steps else violation.key

    def judged_count(self, violation: Violation, checked: CheckedSet) -> int:
        """Return in how many items the violation was looked for: the 12 of "3 of 12 images"."""
        return checked.fully_traced if self.needs_full_trace else checked.count


class StepRule(Rule):
    """A rule that judges one step at a time, and each once however many images share it.

    Attributes:
        stops_at_first: Whether an image's first violation makes the later ones meaningless.
    """

    scope = Scope.STEP
    judges_joined = True
    stops_at_first: ClassVar[bool] = False

    def check_step(self, run: ImageRun, image: TracedImage) -> Violation | None:
        """Return the violation of a step that made an image of an image, if it has one."""
        raise NotImplementedError

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        may_share_steps = len(image.notes.outputs) > 1
        for run in image.image_runs:
            if may_share_steps:
                key = (self.code, run.identity)
                violation = image.once(key, partial(self.check_step, run, image))
            else:
                violation = self.check_step(run, image)
            if violation:
                yield violation
                if self.stops_at_first:
                    return


def is_among(violation: Violation, kinds: Sequence[type[Rule] | Enum]) -> bool:
    """Return whether a violation is of one of these rules or cases."""
    return any(kind is violation.rule or kind is violation.case for kind in kinds)


def _is_cause(violation: Violation, other: Violation, kinds: Sequence[type[Rule] | Enum]) -> bool:
    # A note may be deliberate, so it explains nothing else.
    return violation.severity is not Level.NOTE and is_among(other, kinds)
