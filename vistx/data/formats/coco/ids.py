"""Look up COCO's images and categories by id, however a tool has spelled the id."""

from collections.abc import Hashable
from contextlib import suppress
from math import inf
from typing import TypeVar

_Value = TypeVar("_Value")


class IdTable(dict[Hashable, _Value]):
    """A dict in which `table[key]` takes 1, "1", "001" and 1.0 for one id, since tools mix them.

    It returns None for an unknown id. `in` and `.get` know only the exact key. Fill the table
    before looking up another spelling, since the index by number is built only once.
    """

    _by_number: dict[float, _Value] | None = None

    def __missing__(self, key: Hashable) -> _Value | None:
        if self._by_number is None:
            self._by_number = {id_as_number(known): value for known, value in self.items()}
            self._by_number.pop(inf, None)  # non-numeric ids must not match each other
        return self._by_number.get(id_as_number(key))


def id_as_number(key: object) -> float:
    """Return an id as a number, to match or to sort by. A non-numeric id gives infinity."""
    # int comes first, because a long id would lose its last digits as a float.
    with suppress(TypeError, ValueError):
        return int(str(key))
    with suppress(TypeError, ValueError):
        return float(str(key))
    return inf
