"""A `Failure` says why a step, or the reading of an item, gave no result."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class FailureKind(Enum):
    """The ways in which an image can fail to get through."""

    RAISED = auto()  # a step or the dataset raised an exception
    RETURNED_NONE = auto()  # a step returned None in place of the image
    UNREADABLE_FILE = auto()  # the image's file could not be read or decoded


@dataclass(frozen=True)
class Failure:
    """An error as plain data, so that no rule has to read the error's message.

    Attributes:
        text: The message for the user.
        kind: The way in which the image failed.
        type_name: The name of the exception's class, if there was an exception.
        package: The package whose code raised, such as "albumentations".
        is_about_boxes: Whether the step complained about the boxes that it was given.
        refuses_labels: Whether the step said that it does not support a type of label.
        is_missing_object: Whether an attribute was missing, or None stood in place of an object.
        cause: The rest of `text`, if `text` begins with the name of the item.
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
        """Return the message without the name of the item."""
        return self.cause or self.text

    @property
    def pattern(self) -> str:
        """Return the reason without its numbers, so that similar failures can be grouped."""
        return re.sub(r"\d+", "", self.reason)


RETURNED_NONE = Failure("it returned None", FailureKind.RETURNED_NONE)
"""The failure of any step that returns None."""
