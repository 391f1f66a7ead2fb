"""Cache the slow results that all visitors of the web UI can share, by dataset (`Items`)."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cachetools import LRUCache

from vistx.data.items import Items

if TYPE_CHECKING:
    from collections.abc import Sequence

    from vistx.analysis.dataset_stats import DatasetStats
    from vistx.records.finding import Finding, Findings
    from vistx.rules.fixes.trial import Offer
    from vistx.session.selection import FileMetadata

ResultKey = tuple[Items, *tuple[Hashable, ...]]
"""The dataset that a result is about, and then everything else that the result depends on."""

_Result = TypeVar("_Result")

# Each order is as long as its dataset, and is quick to make again.
_CACHED_ORDERS = 16


class ResultCache(Generic[_Result]):
    """A thread-safe cache of one kind of result, which drops the least recently used."""

    def __init__(self, capacity: int) -> None:
        self._results: LRUCache[ResultKey, _Result] = LRUCache(capacity)
        self._lock = threading.Lock()

    def get(self, key: ResultKey) -> _Result | None:
        """Return the result, or None if it has not been computed."""
        with self._lock:
            return self._results.get(key)

    def get_or_compute(self, key: ResultKey, compute: Callable[[], _Result]) -> _Result:
        """Return the result. If two threads compute it at once, both get the first one stored."""
        cached = self.get(key)
        if cached is not None:
            return cached
        result = compute()  # outside the lock, since it may take seconds
        with self._lock:
            return self._results.setdefault(key, result)

    def forget(self, items: Items) -> None:
        """Drop the results that are about this dataset."""
        with self._lock:
            for key in list(self._results):
                if key[0] is items:
                    del self._results[key]


class SharedResults:
    """One cache for each kind of slow result, with room for `open_sets` datasets.

    Attributes:
        file_metadata: The headers, names and classes of a dataset's files.
        stats: The statistics of a dataset under one pipeline.
        orders: The indices that a filter selects, sorted.
        summaries: What the Data tab draws of the statistics. `vistx.views` defines its type.
        split_findings: The mismatches between a training pipeline and its validation pipeline.
        findings_with_fixes: The findings of a page or a dataset, after their fixes were tried.
        normalize_offers: The outcome of trying the dataset's mean and deviation in Normalize.
    """

    def __init__(self, open_sets: int) -> None:
        self.file_metadata: ResultCache[FileMetadata] = ResultCache(open_sets)
        self.stats: ResultCache[DatasetStats] = ResultCache(open_sets)
        self.orders: ResultCache[Sequence[int]] = ResultCache(_CACHED_ORDERS)
        self.summaries: ResultCache[Any] = ResultCache(open_sets)
        self.split_findings: ResultCache[list[Finding]] = ResultCache(open_sets)
        self.findings_with_fixes: ResultCache[Findings] = ResultCache(open_sets)
        self.normalize_offers: ResultCache[Offer] = ResultCache(open_sets)

    def forget(self, items: Items) -> None:
        """Drop every result that is about this dataset."""
        for cache in vars(self).values():
            cache.forget(items)
