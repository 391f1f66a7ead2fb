"""Why a step, or the reading of an item, gave no result."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class FailureKind(Enum):
    RAISED = auto()
    RETURNED_NONE = auto()
    UNREADABLE_FILE = auto()


@dataclass(frozen=True)
class Failure:
    """An error as plain data, so that nothing has to read its text.

    Attributes:
        text: What happened, for the user.
        kind: How it failed.
        type_name: The class of the exception, if there was one.
        package: Whose code raised, such as "albumentations".
        is_about_boxes: Whether it is a complaint about the boxes that the step was given.
        refuses_labels: Whether it says that the step cannot take a type of label.
        is_missing_object: Whether an attribute was missing, or None stood for an object.
        cause: The end of `text`, if that begins with the name of the item.
    """

    text: str
    kind: FailureKind = FailureKind.RAISED
    type_name: str = ""
    package: str = ""
    is_about_boxes: bool = False
    refuses_labels: bool = False
    is_missing_object: bool = False
    cause: str = ""

    @property
    def reason(self) -> str:
        """What happened, without the name of the item."""
        return self.cause or self.text

    @property
    def pattern(self) -> str:
        """The reason without its numbers, which is the same for failures that are alike."""
        return re.sub(r"\d+", "", self.reason)


RETURNED_NONE = Failure("it returned None", FailureKind.RETURNED_NONE)
