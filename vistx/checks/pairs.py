"""Tell by their names which pipelines are for training and for validation of the same model."""

import difflib
import re
from collections.abc import Collection
from functools import partial

from vistx.pipelines.parsing.roles import purpose_by_name

_NOT = r"(?:not |!= ')[\w.]*"
_VALIDATION = re.compile(f"val|test|infer|{_NOT}train", re.IGNORECASE)
_NOT_VALIDATION = re.compile(f"{_NOT}(val|test|infer)", re.IGNORECASE)


def partners(names: Collection[str]) -> list[tuple[str, str]]:
    """(train, validation) pairs: the two that there are, or else those that are named so."""
    names = [name for name in names if purpose_by_name(name) == "images"]
    checking = [x for x in names if _VALIDATION.search(x) and not _NOT_VALIDATION.search(x)]
    training = [name for name in names if name not in checking]
    if len(names) == 2:
        first, second = [*training, *checking]
        return [(first, second)]
    training = [name for name in training if "train" in name.lower()] or training

    def likeness(one: str, other: str) -> tuple[float, float, float]:
        """Of namesakes in several functions, each goes with the one just before it."""
        (a, _, a_if), (b, _, b_if) = (
            re.sub(r" \(line.*", "", x).partition(" (") for x in (one, other)
        )
        gap = abs(names.index(other) - names.index(one) - 0.5)
        return _ratio(a, b), _ratio(a_if, b_if), -gap

    return [(max(training, key=partial(likeness, other=x)), x) for x in checking if training]


def _ratio(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()
