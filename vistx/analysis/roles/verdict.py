"""The verdict on the role of one value of an item."""

from typing import NamedTuple

from vistx.records.item import Certainty, Pairing, Role
from vistx.records.schema import TableLayout


class RoleVerdict(NamedTuple):
    """A role verdict holds a role, and the fields of `Output` that go with it.

    Attributes:
        remark: A detail for the description, such as "xyxy" or "taken for weights".
    """

    role: Role
    certainty: Certainty = Certainty.SURE
    remark: str = ""
    holds_measurements: bool = False
    box_format: str = ""
    layout: TableLayout | None = None
    pairing: Pairing | None = None

    @property
    def description(self) -> str:
        """The role with its remarks, such as "boxes (xyxy, assumed)"."""
        remarks = []
        if self.remark:
            remarks.append(self.remark)
        if self.pairing:
            remarks.append(self.pairing)
        if self.certainty is Certainty.DECLARED:
            remarks.append("declared")
        elif self.certainty is Certainty.GUESSED and self.role is not Role.OTHER:
            remarks.append("assumed")
        if not remarks:
            return str(self.role)
        return f"{self.role} ({', '.join(remarks)})"


IMAGE = RoleVerdict(Role.IMAGE)
LABEL_MASK = RoleVerdict(Role.LABEL_MASK)
GUESSED_LABEL_MASK = RoleVerdict(Role.LABEL_MASK, Certainty.GUESSED)
CLASS = RoleVerdict(Role.CLASS)
OTHER = RoleVerdict(Role.OTHER)


def guessed_other(remark: str) -> RoleVerdict:
    """Return the verdict for a value that is left unchecked on a guess, with the reason."""
    return RoleVerdict(Role.OTHER, Certainty.GUESSED, remark)
