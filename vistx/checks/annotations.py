"""What is wrong with the annotation files themselves."""

import re
from collections.abc import Iterator, Sequence

from vistx.checks.finding import Finding, Mistake
from vistx.checks.traced import TracedImage
from vistx.data.formats.reading import BadFile, BadRecord, Unlisted
from vistx.errors import counted

_CODE = "annotation-file"
_KINDS: dict[type, tuple[str, str]] = {
    BadFile: (
        "error",
        "Its labels are left out until that is mended. To check the images alone, give "
        "--format none, or vistx.load_images(folder).",
    ),
    BadRecord: ("warning", "Mend the file."),
    Unlisted: ("note", "If they belong to the set, add them to its annotations."),
}


def flaws(traced: TracedImage) -> Iterator[Mistake]:
    """Those that show only beside the image."""
    fix = "See whether the labels sit on their objects, and mend the file."
    for name, reason in traced.item.flaws():
        yield Mistake(_CODE, 0, f"{name}: {reason}.", fix, cause=_cause(reason))


def bad_records(records: Sequence[BadRecord]) -> Iterator[Finding]:
    """One for each cause, however many lines have it."""
    groups: dict[tuple[type, str], list[BadRecord]] = {}
    for record in records:
        groups.setdefault((type(record), _cause(record.reason)), []).append(record)
    for (kind, _), (first, *others) in groups.items():
        names = [*dict.fromkeys(each.name for each in (first, *others))]
        more = f" It is one of {len(others) + 1:,} alike, in {counted(len(names), 'file')}."
        message = f"{first.name}: {first.reason.rstrip('.')}.{more * bool(others)}"
        severity, fix = _KINDS[kind]
        yield Finding(_CODE, severity, None, names, message, fix)


def _cause(reason: str) -> str:
    return re.sub(r"\d+|'.*'|, got .*", "", reason)
