"""What a check has run, and so what its silence is worth."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from vistx.wording import counted, escape_controls

# So many outputs in a row that differ only in a number, as views and frames do, share a line.
_MIN_RUN = 3


class CoveredOutput(NamedTuple):
    """One value that the items hold, what it was taken for, and whether it was checked.

    Attributes:
        path: How to index an item to reach it, such as `[0]` or `["flow"]`.
        role: What it was taken for, such as "boxes (cxcywh, assumed)".
        is_guessed: Whether that is a guess, which `roles=` or `--role` would settle.
        items: How many of the checked items have it.
        checked: In how many of those it was checked.
        why_not: The reason, if that is not all of them.
        is_plain: Whether it is a class, a text or a few numbers, and no picture or label of one.
    """

    path: str
    role: str
    is_guessed: bool
    items: int
    checked: int
    why_not: str = ""
    is_plain: bool = False

    @property
    def status(self) -> str:
        if self.checked == self.items:
            return "checked"
        if not self.checked:
            return f"not checked: {self.why_not}"
        return f"checked in {self.checked:,} of {self.items:,}: {self.why_not}"


class Coverage(NamedTuple):
    """What a check has run. `str` gives it in a line, and `repr` adds a line for each output.

    Attributes:
        checked: How many items were checked.
        total: How many there are, or None for an IterableDataset that goes on.
        steps: The most steps that a main image went through.
        not_checked: How many steps, results or models vistx could not look at.
        padding_known: The items in whose images it is known which pixels are padding.
        labels_followed: The items whose labels were followed through the steps.
        labels_not_followed: Those in which that was tried, and some label's place stayed unknown.
        outputs: Every value of the items. One that was taken for several things is listed for each.
    """

    checked: int
    total: int | None
    steps: int
    not_checked: int
    padding_known: int
    labels_followed: int = 0
    labels_not_followed: int = 0
    outputs: tuple[CoveredOutput, ...] = ()

    def __str__(self) -> str:
        if self.total is None:
            parts = [f"checked the first {self.checked:,} items"]
        else:
            parts = [f"checked {self.checked:,} of {counted(self.total, 'item')}"]
        parts.append(counted(self.steps, "step"))
        if self.not_checked:
            parts.append(f"{self.not_checked} not checked")
        if self.padding_known < self.checked:
            parts.append(f"padding known for {self.padding_known:,}")
        if self.labels_followed:
            parts.append(f"labels followed in {self.labels_followed:,}")
        if self.labels_not_followed:
            parts.append(f"labels not followed in {self.labels_not_followed:,}")
        paths = {output.path for output in self.outputs}
        unchecked = {each.path for each in self.outputs if not (each.checked or each.is_plain)}
        if unchecked:
            parts.append(f"{len(unchecked)} of {counted(len(paths), 'output')} not checked")
        return "; ".join(parts)

    def __repr__(self) -> str:
        rows = self.rows
        path_width = max((len(path) for path, _, _ in rows), default=0)
        role_width = max((len(role) for _, role, _ in rows), default=0)
        lines = [str(self)]
        for path, role, status in rows:
            lines.append(f"  {path:{path_width}}  {role:{role_width}}  {status}")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(map(escape_controls, lines))

    @property
    def rows(self) -> list[tuple[str, str, str]]:
        """The path, the role and the status of the outputs, or nothing if an item is one image."""
        if not any(output.path for output in self.outputs):
            return []
        rows = []
        for path, output in _runs(self.outputs):
            role = output.role
            if output.items < self.checked:
                role += f", in {counted(output.items, 'item')}"
            rows.append((path or "the item", role, output.status))
        return rows

    @property
    def hint(self) -> str:
        """A sentence on how to settle the roles that are guessed, or nothing if none is."""
        guessed = list(dict.fromkeys(each.path for each in self.outputs if each.is_guessed))
        if not any(guessed):
            return ""
        path = guessed[0]
        subject = f"The role of {path} is a guess. Settle it"
        if len(guessed) > 1:
            subject = f"The roles of {listed(guessed)} are guesses. Settle one"
        flag = shlex.quote(f"{path}=ROLE")
        return f"{subject} with roles={{{path!r}: ROLE}} or --role {flag}."


def listed(paths: Sequence[str]) -> str:
    """Return some paths as words, such as `[0] and [1]` or `[0], [1] and 8 more`."""
    names = list(paths)
    if len(names) > _MIN_RUN:
        names[2:] = [f"{len(names) - 2:,} more"]
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _runs(outputs: Sequence[CoveredOutput]) -> Iterator[tuple[str, CoveredOutput]]:
    """Yield each output with its path, or the first of a run with the span of their paths."""

    def without_numbers(output: CoveredOutput) -> CoveredOutput:
        return output._replace(path=re.sub(r"\d+", "", output.path))

    for _, group in groupby(outputs, without_numbers):
        alike = list(group)
        if len(alike) >= _MIN_RUN:
            yield f"{alike[0].path} to {alike[-1].path}", alike[0]
        else:
            yield from ((output.path, output) for output in alike)
