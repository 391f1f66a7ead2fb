"""Take an item's graph apart into lines of stages, each of which can be drawn as one row."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from vistx.data.folders import to_valid_utf8
from vistx.errors import VistxError
from vistx.records.item import source_files
from vistx.records.stage import Ancestry, Stage
from vistx.records.trace import Trace
from vistx.views.cells import Cell, cell
from vistx.views.changes import with_changes

_MOST_NAMED_FILES = 9  # as many as the largest usual mosaic has


@dataclass(frozen=True)
class Lineage:
    """The stages of an output, or of an image that joins one, as a mosaic's tile does.

    Attributes:
        key: What the page calls it. It is empty for the main image.
        path: Where the item holds the output that it is, or that it goes into.
        stages: From its reading on.
        positions: The place of each stage in `Trace.stages`. The steps inside a custom step that
            makes several views all have that step's place.
        files: The short names of those whose pixels are in its last stage, its own first.
        holds_measurements: Whether it is depth, flow or the like.
        joins: The stage that it goes into, if it is no output.
    """

    key: str
    path: str
    stages: Ancestry
    positions: Sequence[int] = ()
    files: Sequence[str] = ()
    holds_measurements: bool = False
    joins: Stage | None = None

    @property
    def last(self) -> int:
        return len(self.stages) - 1

    @property
    def named_files(self) -> str:
        named = " + ".join(self.files[:_MOST_NAMED_FILES])
        rest = len(self.files) - _MOST_NAMED_FILES
        return f"{named} and {rest} more" if rest > 0 else named

    @property
    def name(self) -> str:
        """Its path and its files. An image that joins an output goes by its files alone."""
        if self.joins:
            return self.named_files or f"an image that joins {self.path}".strip()
        return f"{self.path} {self.named_files}".strip()

    def cell(self, number: int) -> Cell:
        return cell(self.stages[number], self.holds_measurements)

    def cells(self, numbers: Sequence[int]) -> dict[int, Cell]:
        """Return the cells of these stages, each with its labels counted against the one before."""
        return with_changes({number: self.cell(number) for number in numbers}, self.stages)

    def number_at(self, position: int) -> int:
        """Return which of its stages is the one at a place in `Trace.stages`."""
        return max(number for number, own in enumerate(self.positions) if own <= position)

    def mark(self, index: int | None) -> str:
        """Return a word for it in one item, which is safe in a stylesheet."""
        return f"{index}-{zlib.crc32(ascii(self.key).encode())}"


def lineages_of(trace: Trace) -> list[Lineage]:
    """Return each image of the item, the main one first, and after each those that joined it.

    A trace that was taken from `Trace.outputs` for another image stands for that image alone.
    """
    traces = trace.outputs
    if len(traces) == 1 or trace.path != next(iter(traces)):
        traces = {trace.path: trace}
    branches = {branch for stage in trace.stages for branch in stage.branches}

    lineages: list[Lineage] = []
    seen_joins: set[int] = set()
    for path, own in traces.items():
        output = trace.record.outputs.get(path)
        stages, positions = _with_branches_opened(own.stages, branches)
        lineage = Lineage(
            key=path if lineages else "",
            path=path,
            stages=stages,
            positions=positions,
            holds_measurements=output is not None and output.holds_measurements,
        )
        lineages.append(lineage)
        for number, (joined, into) in enumerate(_joined(stages, seen_joins), 1):
            key = f"{path}+{number}"
            lineages.append(replace(lineage, key=key, stages=joined, positions=(), joins=into))

    files = [source_files(lineage.stages) for lineage in lineages]
    names = short_names([file for own in files for file in own])
    return [
        replace(lineage, files=[names[file] for file in own])
        for lineage, own in zip(lineages, files, strict=True)
    ]


def lineage_at(trace: Trace, key: str) -> Lineage:
    for lineage in lineages_of(trace):
        if lineage.key == key:
            return lineage
    raise VistxError("this picture is no longer there")


def _with_branches_opened(
    stages: Sequence[Stage], branches: set[Stage]
) -> tuple[Ancestry, list[int]]:
    """Put the steps that made one view in place of the custom step that ran them."""
    opened: list[Stage] = []
    positions: list[int] = []
    for position, stage in enumerate(stages):
        own = stage.inner if stage in branches and stage.inner else (stage,)
        opened.extend(own)
        positions.extend([position] * len(own))
    return tuple(opened), positions


def _joined(stages: Ancestry, seen: set[int]) -> Iterator[tuple[Ancestry, Stage]]:
    """Yield each image that joins these stages, and where. Two views of one mosaic share them."""
    for stage in stages:
        for joined in stage.joined:
            if id(joined) not in seen:
                seen.add(id(joined))
                yield joined, stage
                yield from _joined(joined, seen)


def short_names(files: Sequence[str]) -> Mapping[str, str]:
    """Return each file's name, with as many folders as it takes to tell their folders apart."""
    paths = {file: PurePath(file) for file in files}
    folders = {path.parent.parts for path in paths.values()}
    depth = 0
    if len(folders) > 1:
        depth = 1
        while len({folder[-depth:] for folder in folders}) < len(folders):
            depth += 1
    return {file: to_valid_utf8("/".join(path.parts[-depth - 1 :])) for file, path in paths.items()}
