"""What one value is taken for."""

from typing import NamedTuple

from vistx.records.item import Certainty, Pairing, Role
from vistx.records.schema import TableLayout


class RoleVerdict(NamedTuple):
    """A role, and the fields of `Output` that go with it. `remark` goes into its description."""

    role: Role
    certainty: Certainty = Certainty.SURE
    remark: str = ""
    holds_measurements: bool = False
    box_format: str = ""
    layout: TableLayout | None = None
    pairing: Pairing | None = None

    @property
    def description(self) -> str:
        remarks = [self.remark] if self.remark else []
        if self.pairing:
            remarks.append(self.pairing)
        if self.certainty is Certainty.DECLARED:
            remarks.append("declared")
        elif self.certainty is Certainty.GUESSED and self.role is not Role.OTHER:
            remarks.append("assumed")
        return f"{self.role} ({', '.join(remarks)})" if remarks else str(self.role)


IMAGE = RoleVerdict(Role.IMAGE)
LABEL_MASK = RoleVerdict(Role.LABEL_MASK)
CLASS = RoleVerdict(Role.CLASS)
OTHER = RoleVerdict(Role.OTHER)
