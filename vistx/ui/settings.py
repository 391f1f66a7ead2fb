"""Everything that a visitor has chosen. It lives in the browser and is checked on arrival."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from vistx import limits
from vistx.batching.strategies import STRATEGIES
from vistx.errors import VistxError, check_choice, check_int
from vistx.images.depth import Range, check_range
from vistx.models.runner import available_devices
from vistx.pipelines.pipeline import Pipeline, salvage
from vistx.pipelines.step import Live
from vistx.session.plans import OWN_LOADER, Batching
from vistx.ui.audits import SORTS

DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "batch_size": 4,
    "megapixels": 0,
    "multiple": 1,
    "strategy": "tight",
    "shuffle": False,
    "device": "auto",
    "model": "FCN",
    "pretrained": False,
    "drawn": ["sequential", "random", "sorted", "tight"],
    "find": "",
}
MOST_NAMED = 24
SNAPSHOTS = ("Before the fix", "Pinned")
"""The names under which the editor keeps an earlier version."""


@dataclass(frozen=True)
class Settings:
    images: str
    """A token of the library."""
    pipeline: Pipeline
    problems: dict[int, str]
    """What is wrong with each step that was left out, by its place in the editor."""
    seed: int
    value_range: Range | None
    batching: Batching
    device: str
    model: str
    pretrained: bool
    tab: str
    page: int
    batch_page: int
    drawn: list[str]
    find: str
    live: Live
    pipelines: dict[str, Any]
    """The visitor's named pipelines, still unread."""
    current: str
    """Which of them is in the editor, if any."""
    other: str
    check_token: str
    """Of a check of the whole folder, by which to `show` and `sort`."""
    show: str
    sort: str

    def named(self, name: str) -> Pipeline:
        return salvage(json.dumps(self.pipelines[name]), self.live)[0]

    @classmethod
    def parse(cls, raw: Any, live: Live) -> Self:
        try:
            return cls._parse(raw, json.loads(raw["place"]), live)
        except VistxError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise VistxError("these settings are incomplete; reload the page") from error

    @classmethod
    def _parse(cls, raw: dict[str, Any], place: dict[str, Any], live: Live) -> Self:
        pipeline, problems = salvage(raw["pipeline"], live)
        seed = check_int("The seed", raw["seed"] or 0, minimum=0)
        if seed >= 2**53:  # a browser's numbers end there
            raise VistxError(f"The seed must be below 2**53, got {seed}")
        return cls(
            images=str(place["images"]),
            pipeline=pipeline,
            problems=problems,
            seed=seed,
            value_range=check_range(place.get("value_range")),
            batching=_batching(raw, seed),
            device=check_choice("The device", raw["device"], ["auto", *available_devices()]),
            model=str(raw["model"]),
            pretrained=bool(raw["pretrained"]),
            tab=str(place["tab"]),
            page=check_int("The page", place.get("page", 0), minimum=0),
            batch_page=check_int("The page", place.get("batch_page", 0), minimum=0),
            drawn=[name for name in (OWN_LOADER, *STRATEGIES) if name in raw["drawn"]],
            find=(raw["find"] or "").strip(),
            live=live,
            pipelines=dict(islice(place.get("named", {}).items(), MOST_NAMED + len(SNAPSHOTS))),
            current=str(place.get("current", "")),
            other=str(place.get("other", "")),
            check_token=str(place.get("checked", "")),
            show=str(place.get("show", "")),
            sort=check_choice("The order", place.get("sort", ""), SORTS),
        )


def images_token(raw: Any) -> str | None:
    """Of settings that may be refused for another reason."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return str(json.loads(raw["place"])["images"])
    return None


def _batching(raw: dict[str, Any], seed: int) -> Batching:
    size, megapixels = raw["batch_size"], raw["megapixels"]
    if not size and not megapixels:
        raise VistxError("Give a batch size, a budget of megapixels, or both")
    if megapixels and not 1e-6 <= megapixels <= 1e6:
        raise VistxError(f"The budget must be a positive number of megapixels, got {megapixels}")
    if (multiple := check_int("The multiple", raw["multiple"] or 1)) > limits.BATCH_MULTIPLE:
        raise VistxError(f"The multiple is at most {limits.BATCH_MULTIPLE:,}, got {multiple}")
    return Batching(
        batch_size=check_int("The batch size", size) if size else None,
        max_pixels=round(megapixels * 1e6) if megapixels else None,
        strategy=check_choice("The strategy", raw["strategy"], (*STRATEGIES, OWN_LOADER)),
        multiple=multiple,
        shuffle=bool(raw["shuffle"]),
        seed=seed,
    )
