"""What visitors share of their sets."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

from vistx.data.items import Items

Key = tuple[Items, *tuple[Hashable, ...]]


class Knowledge:
    """Results that take long to make. Each follows from its key, so anyone may be given it."""

    def __init__(self, sets: int) -> None:
        self._kept: dict[str, LRUCache[Key, Any]] = {
            "catalog": LRUCache(sets),
            "survey": LRUCache(sets),
            "order": LRUCache(16),
            "summary": LRUCache(sets),
            "mismatch": LRUCache(sets),
            "fixes": LRUCache(sets),
            "normalizing": LRUCache(sets),
        }
        self._lock = threading.Lock()

    def get(self, kind: str, key: Key, make: Callable[[], object] | None = None) -> Any:
        """Return what is kept under the key. If nothing is, make it, or else return None."""
        kept = self._kept[kind]
        with self._lock:
            if key in kept or make is None:
                return kept.get(key)
        made = make()
        with self._lock:
            return kept.setdefault(key, made)

    def forget(self, items: Items) -> None:
        with self._lock:
            for kept in self._kept.values():
                for key in [key for key in kept if key[0] is items]:
                    del kept[key]
