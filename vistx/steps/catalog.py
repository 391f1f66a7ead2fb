"""The catalog: the table of the transforms that vistx can construct, edit and save.

Each is described by an `Entry`, which has its class, its arguments and its `Effect` on an image's
size, axes and padding. A transform is looked up by its exact type, since a subclass may do more
than its base. What is particular to its library, such as the prefix "v2", comes from an *adapter*.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from torchvision import transforms as v1

from vistx.steps.adapters import MAX_CACHED_CLASSES, adapter_of
from vistx.steps.effects import Effect, Transform
from vistx.steps.entries import (
    albumentations,
    blur,
    color,
    crop,
    pad,
    policies,
    resize,
    tensors,
    video,
    warp,
)
from vistx.steps.entry import Entry

GROUPS = {
    "Resize": resize.ENTRIES,
    "Pad": pad.ENTRIES,
    "Crop": crop.ENTRIES,
    "Warp and flip": warp.ENTRIES,
    "Colour": color.ENTRIES,
    "Blur, noise and erasing": blur.ENTRIES,
    "Policies and containers": policies.ENTRIES,
    "Tensor": tensors.ENTRIES,
    "Layout and video": video.ENTRIES,
    "albumentations": albumentations.ENTRIES,
}
"""The entries under the headings of the editor's menu."""


def _build_catalog() -> dict[str, Entry]:
    entries: list[Entry] = []
    for group in GROUPS.values():
        entries += group

    # Where torchvision's v1 has a class of the same name, it has v2's arguments and effect.
    v1_entries = []
    for entry in entries:
        if entry.adapter.name == "v2" and hasattr(v1, entry.title):
            v1_class = getattr(v1, entry.title)
            v1_entries.append(replace(entry, class_or_name=v1_class))  # "v2.Pad" gives "v1.Pad"
    return {entry.name: entry for entry in entries + v1_entries}


CATALOG = _build_catalog()
"""Every entry by its name, such as "v2.Pad", "v1.Pad" or "A.Blur"."""


def _find_entry(cls: type) -> Entry | None:
    entry = CATALOG.get(f"{adapter_of(cls).name}.{cls.__name__}")
    if entry and entry.adapter.is_installed and entry.cls is cls:
        return entry
    return None


# As a decorator, `lru_cache` would hide the signature from the type checker.
entry_of: Callable[[type], Entry | None] = lru_cache(maxsize=MAX_CACHED_CLASSES)(_find_entry)
"""Return the entry of exactly this class, or None if it has none."""


def effect_of(transform: Transform) -> Effect | None:
    """Return what a transform is known to do, or None if only running it can show that."""
    cls: type = type(transform)
    entry = entry_of(cls)
    if entry:
        return entry.effect
    return adapter_of(cls).effect_of(cls)
