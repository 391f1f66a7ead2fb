"""Checks of whole folders, made in slices of time so that they can be stopped."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Executor
from functools import partial

import numpy as np

from vistx.checks.checker import check_image
from vistx.checks.finding import SEVERITIES, Finding
from vistx.checks.tally import Tally
from vistx.models.runner import Runner
from vistx.tracing.tracer import Tracer

SORTS = {
    "": "name",
    "findings": "gravest findings",
    "padding": "most padding",
    "largest": "largest result",
    "smallest": "smallest result",
}
_KEPT = 32
_AT_ONCE = 4


def finding_id(finding: Finding) -> str:
    return f"{finding.code}:{finding.positions[:1]}:{finding.fix[:24]}"


class FolderAudit:
    def __init__(self, key: Hashable, examiner: Tracer) -> None:
        self.key, self.token = key, secrets.token_urlsafe()
        self.audit, self.total = Tally(examiner), len(examiner.items)
        self.is_done = False
        self.found: list[Finding] = []
        self._lock = threading.Lock()

    def advance(self, seconds: float, threads: Executor, runner: Runner | None) -> None:
        with self._lock:
            end = time.monotonic() + seconds
            while self.audit.count < self.total and time.monotonic() < end:
                indices = range(self.total)[self.audit.count :][:_AT_ONCE]
                self.audit.add(threads.map(partial(check_image, self.audit.tracer), indices))
            if self.audit.count == self.total and not self.is_done:
                self.found, self.is_done = self.audit.findings(runner), True

    def order(self, show: str, sort: str) -> list[int]:
        """The images that have the finding `show`, or all, sorted."""
        shown = [each.indices for each in self.found if finding_id(each) == show and each.indices]
        indices = np.unique(shown[0]) if shown else np.arange(self.total)
        areas = self.audit.shapes[:, 1:].prod(1, dtype=np.int64)
        gravity = np.zeros(self.total)
        for finding in self.found:
            gravity[finding.indices] += 0.01 ** SEVERITIES.index(finding.severity)
        keys = {
            "findings": -gravity,
            "padding": -self.audit.paddings,
            "largest": -areas,
            "smallest": areas,
        }
        return indices[np.argsort(keys[sort][indices], kind="stable") if sort else ...].tolist()


class Audits:
    """The most recent. One outlives the edits that follow it, to keep the grid's order."""

    def __init__(self) -> None:
        self._recent: OrderedDict[Hashable, FolderAudit] = OrderedDict()
        self._lock = threading.Lock()

    def start(self, key: Hashable, examiner: Tracer) -> FolderAudit:
        with self._lock:
            if key not in self._recent:
                self._recent[key] = FolderAudit(key, examiner)
            self._recent.move_to_end(key)
            if len(self._recent) > _KEPT:
                self._recent.popitem(last=False)
            return self._recent[key]

    def done(self, token: str) -> FolderAudit | None:
        with self._lock:
            return next((x for x in self._recent.values() if x.token == token and x.is_done), None)
