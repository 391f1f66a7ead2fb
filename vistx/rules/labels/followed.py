"""This module holds the base class of the rules that follow labels through every step."""

from vistx.rules.checked_set import CheckedSet
from vistx.rules.rule import Rule
from vistx.rules.state import LabelCoverage
from vistx.rules.violation import Violation


class FollowedLabelsRule(Rule):
    """A rule that judges only the items whose labels are followed: about 64 in a large set."""

    needs_full_trace = True

    def judged_count(self, violation: Violation, checked: CheckedSet) -> int:
        return checked.state(LabelCoverage).followed
