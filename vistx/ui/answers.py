"""What the page may ask of the server."""

import base64
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from weakref import WeakValueDictionary

from vistx.errors import VistxError, check_choice
from vistx.pipelines.parsing.parse import parse_field_value, read_pipelines, suggested_values
from vistx.pipelines.pipeline import Pipeline, select_image_pipelines
from vistx.session.source import Source
from vistx.ui.bundles import bundle_of, restored
from vistx.ui.workbench import MOST_NAMED, Json, Workbench
from vistx.views.html import render
from vistx.views.workbench import QUICK_PARTS, SLOW_PARTS, TABS, summary

_WAIT_SECONDS = 120
_QUICK = {"draw", "close", *(part.__name__ for part in QUICK_PARTS)}


class Answers:
    def __init__(self, workbench: Workbench) -> None:
        self._workbench, limits = workbench, workbench.limits
        own = ["draw", "parse", "load", "save", "restore", "uploaded", "close"]
        own += ["folder"] * limits.server_paths
        self.parts: dict[str, Callable[..., object]] = {name: getattr(self, name) for name in own}
        self.parts |= {x.__name__: partial(self._part, x) for x in QUICK_PARTS + SLOW_PARTS}
        # They bound the memory of requests. Edits never wait for slow parts.
        self._edits, self._slow_parts = (threading.Semaphore(limits.requests) for _ in range(2))
        self._turns = WeakValueDictionary[str, threading.Semaphore]()
        self._lock = threading.Lock()

    def as_function(self) -> Callable[[Json], Json]:
        """Gradio marks what it serves with attributes, which a method cannot take."""

        def ask(request: Json) -> Json:
            try:
                return {"value": self._answer(**request)}
            except VistxError as error:
                return {"error": str(error)}
            except Exception:  # a malformed request or a bug, whose traceback is for the owner
                logging.getLogger("vistx").exception("a request failed")
                return {"error": "vistx could not answer this; the server's log says why"}

        return ask

    def _answer(self, part: str, visitor: str = "", **arguments: object) -> object:
        """`visitor` is a name that the page makes up. It is for fair shares, and proves nothing."""
        answer = self.parts[check_choice("part", part, self.parts)]
        visitor = str(visitor)[:64]
        turns = [self._edits] if part in _QUICK else [self._turn_of(visitor), self._slow_parts]
        with ExitStack() as taken:
            for turn in turns:
                if not turn.acquire(timeout=_WAIT_SECONDS):
                    raise VistxError("The server is busy; try again in a moment")
                taken.callback(turn.release)
            return answer(**arguments | ({"visitor": visitor} if part == "uploaded" else {}))

    def _turn_of(self, visitor: str) -> threading.Semaphore:
        turn = threading.Semaphore(self._workbench.limits.visitor_slow_parts)
        with self._lock:
            return self._turns.setdefault(visitor, turn) if visitor else turn

    def _part(self, part: Callable[..., object], settings: Json, **arguments: object) -> object:
        return part(self._workbench.session(settings), **arguments)

    def draw(self, settings: Json) -> Json:
        """The summary, and the tab that is in view."""
        session = self._workbench.session(settings)
        return {
            "view": TABS[session.settings.tab](session),
            "summary": summary.draw(session),
            "loaded": render(
                "loaded.html",
                source=session.source,
                noun=session.page.noun,
                roles=summary.roles(session),
            ),
            "is_closed": not self._workbench.sources.get(str(settings.get("images"))),
            "problems": {str(k): x for k, x in session.problems.items()},
        }

    def parse(self, code: str, values: Json) -> Json:
        """A field that the visitor has not typed in takes the script's own command-line default."""
        read = partial(read_pipelines, code, limits=self._workbench.limits)
        pipelines, suggested = read({}), suggested_values(code)
        fields: dict[str, str] = {}
        error = None
        # A value may open a branch that needs others.
        while new := [x for each in pipelines.values() for x in each.fields if x not in fields]:
            fields |= {x: str(values.get(x, suggested.get(x.rpartition(".")[2], ""))) for x in new}
            try:
                pipelines = read(
                    {name: parse_field_value(text) for name, text in fields.items() if text}
                )
            except VistxError as problem:
                error = str(problem)
        whole, others = select_image_pipelines(pipelines)
        kept = dict(list((whole | pipelines).items())[:MOST_NAMED])
        html = render(
            "pasted.html", pipelines=kept, others=others, found=len(pipelines), error=error
        )
        bundle = {**bundle_of(kept), "unfilled": [name for name in kept if kept[name].fields]}
        return {"fields": list(fields.items()), "html": html, "bundle": bundle}

    def load(self, name: str, data: str) -> Json:
        pipeline = Pipeline.from_json(base64.b64decode(data))
        self._workbench.pipeline(pipeline.to_json())  # which holds it to this server's limits
        return bundle_of({"": pipeline}, unnamed=PurePath(name).stem)

    def save(self, settings: Json) -> str:
        seed = self._workbench.session({"seed": settings["seed"]}).settings.seed
        return replace(Pipeline.from_json(settings["pipeline"]), seed=seed).to_json()

    def restore(self, saved: Json, is_link: bool) -> Json:
        return restored(self._workbench, saved, is_link=is_link)

    def uploaded(self, files: object, visitor: str) -> str:
        return self._workbench.sources.add(self._workbench.uploads.claim(files), visitor)

    def close(self, tokens: list[str]) -> None:
        """Close the uploads and folders of a visitor who signs out."""
        for token in tokens:
            self._workbench.sources.close(str(token))

    def folder(self, path: str) -> str:
        return self._workbench.sources.add(Source.of(str(path), lazy_headers=True).require_images())
