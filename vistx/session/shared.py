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

# An order lists the sorted indices of up to a whole dataset, and is quick to make again.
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
    """One cache for each kind of slow result, each with room for `capacity` results but `orders`.

    Attributes:
        file_metadata: The headers, names and classes of a dataset's files.
        stats: The statistics of a dataset under one pipeline.
        orders: The indices that a filter selects, sorted.
        summaries: What the Data tab draws of the statistics. `vistx.views` defines its type.
        split_findings: The mismatches between a training pipeline and its validation pipeline.
        findings_with_fixes: The mistakes found in the images in view or in a whole dataset, each
            with the edit that fixes it.
        normalize_offers: The outcome of trying the dataset's mean and deviation in Normalize.
    """

    def __init__(self, capacity: int) -> None:
        self.file_metadata: ResultCache[FileMetadata] = ResultCache(capacity)
        self.stats: ResultCache[DatasetStats] = ResultCache(capacity)
        self.orders: ResultCache[Sequence[int]] = ResultCache(_CACHED_ORDERS)
        self.summaries: ResultCache[Any] = ResultCache(capacity)
        self.split_findings: ResultCache[list[Finding]] = ResultCache(capacity)
        self.findings_with_fixes: ResultCache[Findings] = ResultCache(capacity)
        self.normalize_offers: ResultCache[Offer] = ResultCache(capacity)

    def forget(self, items: Items) -> None:
        """Drop every result that is about this dataset."""
        for cache in vars(self).values():
            cache.forget(items)
