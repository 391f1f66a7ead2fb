"""The rule annotation-file reports a wrong file of labels, or a wrong line or record in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from vistx.data.folders import Skipped
from vistx.data.formats.common.reading import BadFile, BadRecord, Unlisted
from vistx.records.finding import Level
from vistx.rules.checked_set import CheckedSet
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Occurrences, Violation
from vistx.wording import counted

_LEVELS: dict[type[Skipped], Level] = {
    BadFile: Level.ERROR,
    BadRecord: Level.WARNING,
    Unlisted: Level.NOTE,
}
_FIXES: dict[type[Skipped], str] = {
    BadFile: "Its labels are left out until that is mended. To check the images alone, give "
    "--format none, or vistx.load_images(folder).",
    BadRecord: "Mend the file.",
    Unlisted: "If they belong to the set, add them to its annotations.",
}


@dataclass(frozen=True)
class Defect:
    """The case of a violation, which groups the records that are wrong in the same way.

    Attributes:
        kind: Whether a whole file or one record is bad, or an image is not listed.
        pattern: The `Skipped.pattern` that the records share.
    """

    kind: type[Skipped]
    pattern: str


class AnnotationFile(Rule):
    """Report the problems that vistx's own readers noted while they loaded the annotations."""

    code = "annotation-file"
    level = Level.WARNING
    scope = Scope.SET
    docs = Docs(
        summary="A line or a record of an annotation file is wrong.",
        finds="""
            A line or a record of an annotation file cannot be read, or the size that it gives is
            not its image's. It is an error if a file of labels is not read at all, and a note if
            it only leaves images out. Lines that are wrong in the same way make one finding.
        """,
        why="""
            A loader either stops at such a line or passes over it. An object whose label is passed
            over is learned as background.
        """,
        example="""
            import pathlib, vistx
            from PIL import Image

            for folder in ("signs/images", "signs/labels"):
                pathlib.Path(folder).mkdir(parents=True)
            Image.linear_gradient("L").save("signs/images/1.png")
            labels = pathlib.Path("signs/labels/1.txt")
            labels.write_text("0 0.5 0.5 0.2 0.2\\n0 0.3 0.3 0.1")  # a height is missing
            findings = vistx.diagnose("signs")
        """,
        fix="""
            labels.write_text("0 0.5 0.5 0.2 0.2\\n0 0.3 0.3 0.1 0.1")
            findings = vistx.diagnose("signs")
        """,
        leaves_alone="""
            The files that a Dataset of your own reads, whose labels are judged as it returns them.
        """,
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        fix = "See whether the labels sit on their objects, and mend the file."
        for flaw in image.item.label_problems():
            message = f"{flaw.name}: {flaw.reason}."
            yield Violation(AnnotationFile, LOADING, message, fix, case=_defect_of(flaw))

    def check_set(self, checked: CheckedSet) -> Iterator[Occurrences]:
        by_defect: dict[Defect, list[Skipped]] = {}
        for record in checked.tracer.items.bad_records:
            by_defect.setdefault(_defect_of(record), []).append(record)

        for defect, records in by_defect.items():
            files = list(dict.fromkeys(record.name for record in records))
            message = f"{records[0].name}: {records[0].reason.rstrip('.')}."
            if len(records) > 1:
                message += (
                    f" It is one of {len(records):,} alike, in {counted(len(files), 'file')}."
                )
            fix = _FIXES[defect.kind]
            level = _LEVELS[defect.kind]
            violation = Violation(AnnotationFile, None, message, fix, case=defect, level=level)
            yield Occurrences(violation, files=files, is_message_whole=True)


def _defect_of(record: Skipped) -> Defect:
    return Defect(type(record), record.pattern)
