"""Every step that a pipeline can hold. Steps are known by exact type: a subclass may do more."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from torchvision import transforms as v1

from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Effect, Transform
from vistx.steps.entries import albumentations, color, geometry, tensors
from vistx.steps.entry import Entry

GROUPS = geometry.GROUPS | color.GROUPS | tensors.GROUPS | albumentations.GROUPS
CATALOG = {entry.name: entry for entries in GROUPS.values() for entry in entries}
# The first API has the same arguments and effects, for those classes that it has.
CATALOG |= {
    f"v1.{entry.title}": replace(entry, source=getattr(v1, entry.title))
    for entry in CATALOG.values()
    if entry.adapter.name == "v2" and hasattr(v1, entry.title)
}


def _entry_of(cls: type) -> Entry | None:
    entry = CATALOG.get(f"{adapter_of(cls).name}.{cls.__name__}")
    return entry if entry and entry.adapter.is_installed and entry.cls is cls else None


entry_of: Callable[[type], Entry | None] = lru_cache(1024)(_entry_of)


def effect_of(transform: Transform) -> Effect | None:
    """None for a custom step, which has to be probed."""
    cls: type = type(transform)
    return entry.effect if (entry := entry_of(cls)) else adapter_of(cls).effect_of(cls)
