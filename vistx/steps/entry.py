"""A transform's one description, from which its controls, JSON, Python, sizes and masks follow."""

import inspect
from dataclasses import dataclass, field, replace

from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import Albumentations
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Effect
from vistx.steps.params import Param, Value, plain


@dataclass(frozen=True)
class Entry:
    source: type | str  # its class; for albumentations, which may be missing, the name of that
    summary: str
    effect: Effect
    params: dict[str, Param] = field(default_factory=dict)
    needs_targets: bool = False

    def takes(self, **params: Param) -> "Entry":
        """With a control for each of these arguments of the constructor."""
        return replace(self, params=params)

    @property
    def adapter(self) -> Adapter:
        return Albumentations() if isinstance(self.source, str) else adapter_of(self.source)

    @property
    def cls(self) -> type:
        return self.adapter.find(self.source) if isinstance(self.source, str) else self.source

    @property
    def title(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.__name__

    @property
    def name(self) -> str:
        return f"{self.adapter.name}.{self.title}"

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.cls)

    def omitted(self, key: str) -> Value:
        """The constructor's own default, in JSON form. A new step in the editor may differ."""
        parameter = self.signature.parameters[key]
        if parameter.default is parameter.empty:
            raise VistxError(f"{self.name} needs the argument {key!r}")
        return plain(parameter.default)
