"""The models that can be chosen, and what the chosen one makes of a page's images."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import torch
from cachetools import TTLCache
from torch import nn

from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.limits import Limits
from vistx.models.comparison import PaddingComparison, padded_size
from vistx.models.leaks import Leak
from vistx.models.lookup import BUILT_IN, TORCHVISION, class_names, named_model, parameter_count
from vistx.models.runner import Runner
from vistx.models.shapes import Shape, Shapes
from vistx.records.sample import Sample
from vistx.session.page import Page
from vistx.session.settings import Settings

EXAMPLE = "FCN"


class Models:
    def __init__(self, given: nn.Module | str | None, limits: Limits) -> None:
        """`given` is the model to open on: one that is offered anyway, by name, or the user's."""
        self._limits, self.own = limits, dict[str, Runner]()
        self.first = given if isinstance(given, str) else None
        if isinstance(given, nn.Module):
            self.first = f"{type(given).__name__} (yours)"
            self.own[self.first] = Runner(given, limits=limits)
        elif given and given not in (*BUILT_IN, *TORCHVISION):
            named_model(given)  # which says what a name may be
        most = limits.model_parameters
        small = (name for name in TORCHVISION if name == given or parameter_count(name) <= most)
        self.names = [*self.own, *BUILT_IN, *small]
        self.comparison: Callable[..., PaddingComparison] = lru_cache(4)(PaddingComparison)
        self._built = lru_cache(limits.models_kept)(self._build)
        # Every row of a page asks, and one failed download answers for them all.
        self._failures: TTLCache[str, str] = TTLCache(16, ttl=15)
        self._lock = threading.Lock()

    def check(self, name: str, pretrained: bool) -> None:
        if name not in self.names:
            raise VistxError(f"The model must be one of those in the Model tab, got {name!r}")
        if pretrained and not self._limits.downloads:
            raise VistxError("this server downloads no weights")

    def runner(self, name: str, pretrained: bool) -> Runner:
        with self._lock:
            if pretrained and (failure := self._failures.get(name)):
                raise VistxError(failure)
        try:
            return self.own.get(name) or self._built(name, pretrained)
        except VistxError as error:
            with self._lock:
                self._failures[name] = str(error)
            raise

    def _build(self, name: str, pretrained: bool) -> Runner:
        runner = Runner(named_model(name, pretrained=pretrained), name, self._limits)
        runner.is_example = name == EXAMPLE
        return runner


class PaddedShapes(NamedTuple):
    """What each image of the page has in their one batch."""

    input: Shape
    output: Shape


class ModelRuns:
    def __init__(self, page: Page, settings: Settings, models: Models) -> None:
        self._page, self._settings, self._models = page, settings, models
        self.name = settings.model or EXAMPLE
        models.check(self.name, settings.pretrained)
        self._is_pretrained = settings.pretrained and self.name in TORCHVISION
        self.weights = "pretrained" if self._is_pretrained else "untrained"
        self.weights = "your weights" if self.name in models.own else self.weights
        self.classes = class_names(self.name) if self._is_pretrained else []

    @property
    def untrained(self) -> Runner:
        """For shapes, which must not wait for a download."""
        return self._models.runner(self.name, False)

    @property
    def judged(self) -> Runner | None:
        """The FCN is pictured for whoever chose no model, and says nothing about their data."""
        if self._settings.model == EXAMPLE:
            is_chosen = self._models.first == EXAMPLE
            is_fit = is_chosen and all(x.channels == 3 for x in self._page.results)
            return self.untrained if is_fit else None
        return self.untrained if self._settings.model else None

    def shapes(self, index: int) -> Shapes:
        return self.untrained.shapes(self._page.result(index))

    def output(self, index: int) -> torch.Tensor:
        runner = self._models.runner(self.name, self._is_pretrained)
        return runner.run(self._page.result(index), self._settings.device)

    @cached_property
    def inputs(self) -> dict[int, Sample]:
        """The results on the page that the model takes, and has the memory for."""
        taken = {}
        for index in self._page.traces:
            with suppress(VistxError):  # its row says why
                self.untrained.check_memory(self.shapes(index))
                taken[index] = self._page.result(index)
        return taken

    @cached_property
    def padded(self) -> PaddedShapes | None:
        with suppress(VistxError):
            if self.inputs:
                size, probe = self._padded_size, self.untrained.probe
                return PaddedShapes((probe.channels, *size), probe.shapes(size).output)
        return None

    @property
    def obstacle(self) -> str:
        """Why the page cannot be run as one batch, where its rows do not say."""
        runner, multiple, fitting = self.untrained, self._settings.multiple, []
        for index in () if self.inputs else self._page.indices:
            with suppress(VistxError):
                fitting.append(self.shapes(index))
        try:
            for shapes in [runner.probe.shapes(self._padded_size)] if self.inputs else fitting:
                runner.check_memory(shapes)
        except VistxError as error:
            cause = f" with Multiple of set to {multiple}" if multiple > 1 else ""
            lead = "" if fitting else f"These images cannot be padded to one batch{cause}: "
            return f"{lead}{error}"
        return ""

    @property
    def comparison(self) -> PaddingComparison:
        if not self.inputs:
            raise VistxError("the model takes no image of this page")
        runner, settings = self._models.runner(self.name, self._is_pretrained), self._settings
        samples = tuple(self.inputs.values())
        return self._models.comparison(runner, samples, settings.multiple, settings.device)

    def ways(self, index: int) -> tuple[Leak, torch.Tensor]:
        """One image's outputs alone and padded, and its exact one."""
        self.untrained.check_memory(self.shapes(index))
        if index not in self.inputs:
            raise VistxError("this image is not on the page")
        place = list(self.inputs).index(index)
        return self.comparison.leak(place), self.comparison.exact_outputs[place]

    @property
    def _padded_size(self) -> tuple[int, int]:
        return padded_size([each.size for each in self.inputs.values()], self._settings.multiple)
