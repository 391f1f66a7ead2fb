"""Look up COCO's images and categories by id, however a tool has spelled the id."""

from collections.abc import Hashable
from contextlib import suppress
from math import inf
from typing import TypeVar

_Value = TypeVar("_Value")


class IdTable(dict[Hashable, _Value]):
    """A dict that treats the keys 1, "1", "001" and 1.0 as equal, since tools mix them.

    `table[key]` returns None for an unknown id, and `key in table` tests only the exact key. Fill
    the table before looking up another spelling, since the index by number is built only once.
    """

    _by_number: dict[float, _Value] | None = None

    def __missing__(self, key: Hashable) -> _Value | None:
        if self._by_number is None:
            self._by_number = {id_as_number(known): value for known, value in self.items()}
            self._by_number.pop(inf, None)  # non-numeric ids must not match each other
        return self._by_number.get(id_as_number(key))


def id_as_number(key: object) -> float:
    """Return an id as a number. A non-numeric id gives infinity, so that it sorts last."""
    # int comes first, because a long id would lose its last digits as a float.
    with suppress(TypeError, ValueError):
        return int(str(key))
    with suppress(TypeError, ValueError):
        return float(str(key))
    return inf
