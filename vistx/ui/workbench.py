"""What visitors share. All that a visitor has chosen is in their page, and comes with a request."""

from collections.abc import Mapping
from typing import Any

from vistx.errors import VistxError, check_choice
from vistx.limits import BATCH_MULTIPLE
from vistx.pipelines.pipeline import Pipeline, parse_lenient
from vistx.pipelines.step import LiveObjects
from vistx.session.session import Resources, Session
from vistx.session.settings import NamedPipeline, Settings
from vistx.session.source import Source
from vistx.ui.sources import FIRST, OpenSources
from vistx.ui.uploads import Uploads
from vistx.views.workbench import TABS

MOST_NAMED = 24

Json = Mapping[str, Any]
"""From a browser, and so not to be trusted."""


class Workbench:
    def __init__(
        self, first: Source, resources: Resources, live: LiveObjects | None = None
    ) -> None:
        self.resources, self.limits, self._live = resources, resources.limits, live or {}
        self.uploads = Uploads(self.limits)
        self.sources = OpenSources(first, self.limits, resources.forget)

    def pipeline(self, text: str) -> Pipeline:
        return parse_lenient(text, self._live, self.limits)

    def session(self, chosen: Json) -> Session:
        """On the first images, if those chosen are no longer open."""
        try:
            settings, token = self._settings(chosen), str(chosen.get("images", FIRST))
        except VistxError:
            raise
        except (TypeError, AttributeError, ValueError, OverflowError) as error:
            raise VistxError("these settings are incomplete; reload the page") from error
        is_new_check = settings.is_checking and settings.check not in self.resources.checks
        if is_new_check and self.limits.server_paths:  # a file may have been mended
            self.sources.refresh(token)
        return Session(self.sources.get(token) or self.sources.first, settings, self.resources)

    def _named(self, name: str, text: str) -> NamedPipeline:
        return NamedPipeline(name, self.pipeline(text))

    def _settings(self, chosen: Json) -> Settings:
        """In the page's fields, nothing and 0 are the default, or no limit."""
        values = {key: value for key, value in chosen.items() if value is not None}
        if "pipeline" in values:
            values["pipeline"] = self.pipeline(values["pipeline"])
        for key in values.keys() & {"partner", "other"}:
            values[key] = self._named(*values[key])
        twins = values.get("twins", ())
        if len(twins) > MOST_NAMED:
            raise VistxError(f"A pipeline has at most {MOST_NAMED} twins, got {len(twins)}")
        values["twins"] = [self._named(*twin) for twin in twins]
        if "batch_size" in chosen:
            values["batch_size"] = chosen["batch_size"] or None
        values["max_pixels"] = round(x * 1e6) if (x := chosen.get("megapixels")) else None
        if (multiple := chosen.get("multiple") or 1) > BATCH_MULTIPLE:
            raise VistxError(f"The multiple is at most {BATCH_MULTIPLE:,}, got {multiple}")
        settings = Settings.of(**values | {"multiple": multiple, "filter": values})
        check_choice("The tab", settings.tab, TABS)
        if settings.seed >= 2**53:  # a browser's numbers end there
            raise VistxError(f"The seed must be below 2**53, got {settings.seed}")
        return settings
