"""Every step that a pipeline can hold. Steps are known by exact type: a subclass may do more."""

from dataclasses import replace

from torchvision import transforms as v1

from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Effect, Transform
from vistx.steps.entries import color, geometry, tensors

GROUPS = geometry.GROUPS | color.GROUPS | tensors.GROUPS
CATALOG = {entry.name: entry for entries in GROUPS.values() for entry in entries}
# The first API has the same arguments and effects, for those classes that it has.
CATALOG |= {
    f"v1.{entry.cls.__name__}": replace(entry, cls=getattr(v1, entry.cls.__name__))
    for entry in CATALOG.values()
    if entry.adapter.name == "v2" and hasattr(v1, entry.cls.__name__)
}
ENTRIES = {entry.cls: entry for entry in CATALOG.values()}


def effect_of(transform: Transform) -> Effect | None:
    """None for a custom step, which has to be probed."""
    cls = type(transform)
    return ENTRIES[cls].effect if cls in ENTRIES else adapter_of(cls).effect_of(cls)
