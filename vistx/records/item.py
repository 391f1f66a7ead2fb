"""An item as a graph: each of its outputs, and the stages that lead there from its files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from vistx.records.schema import TableLayout
from vistx.records.stage import Ancestry, Stage


class Role(StrEnum):
    """What an output is to the model."""

    IMAGE = "image"
    LABEL_MASK = "label mask"
    BOXES = "boxes"
    KEYPOINTS = "keypoints"
    CLASS = "class"
    OTHER = "other"


class Certainty(StrEnum):
    """How the role of an output is known."""

    DECLARED = "declared"  # by the user
    SURE = "sure"  # from its type or its name
    GUESSED = "guessed"  # from its values, or its format is


class Pairing(StrEnum):
    """How an image stands to the main one of its item."""

    TARGET = "target"  # it must show the same places
    VIEW = "view"  # it is free to show others


@dataclass(frozen=True, eq=False)
class Output:
    """One value of an item.

    Attributes:
        path: How to index the item to reach it, such as `[0]` or `[1]["boxes"]`. It is empty if
            the item is the value itself.
        value: As the item holds it.
        role: What it is taken for.
        name: Its key among the targets of an image's stages.
        image_path: Of a label, the path of the image that it belongs to.
        holds_measurements: Whether it is an image of something other than light, such as depth
            or flow, whose values are on a scale of their own.
        stages: Of an image or a label mask, the stages that made it.
        description: Its role in words, such as "boxes (cxcywh, assumed)".
        certainty: How its role is known.
        box_format: Of boxes, the format that the user has declared, if any.
        layout: Of a plain table of boxes, how it is read.
        pairing: Of an image, whether the user has declared it a target or a free view.
    """

    path: str
    value: Any = field(repr=False)
    role: Role
    name: str = field(default="", repr=False)
    image_path: str | None = field(default=None, repr=False)
    holds_measurements: bool = field(default=False, repr=False)
    stages: Ancestry = field(default=(), repr=False)
    description: str = field(default="", repr=False)
    certainty: Certainty = field(default=Certainty.SURE, repr=False)
    box_format: str = field(default="", repr=False)
    layout: TableLayout | None = field(default=None, repr=False)
    pairing: Pairing | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class ItemRecord:
    """All that was seen while one item was made.

    Outputs that have a common past share its `Stage` objects, or at least the `output` of these
    if they have different labels. A stage that was made of several images has the others in its
    `joined`.

    Attributes:
        value: What the dataset returned, or None if it raised.
        outputs: Each value of the item by its path, with the main image first.
        files: Those that were opened.
        unseen: Why the steps could not be followed, if they could not.
        caught: The error that the dataset caught before it returned another image, if any.
    """

    value: Any = field(default=None, repr=False)
    outputs: Mapping[str, Output] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    unseen: str = ""
    caught: str = ""

    def with_role(self, role: Role) -> list[Output]:
        return [output for output in self.outputs.values() if output.role is role]


def source_files(stages: Ancestry) -> list[str]:
    """Return the files whose pixels went into the last of these stages."""
    files: list[str] = []
    for stage in inputs_of(stages):
        if stage.sample:
            files.extend(stage.sample.files)
    return list(dict.fromkeys(files))


def inputs_of(stages: Ancestry) -> Iterator[Stage]:
    """Yield each stage that was read on the way to the last of these, their own first."""
    yield stages[0]
    for stage in stages[1:]:
        for other in stage.joined:
            yield from inputs_of(other)
