"""What is particular to each library."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from vistx.steps.adapters.albumentations import Albumentations
from vistx.steps.adapters.base import Adapter
from vistx.steps.adapters.timm import Timm
from vistx.steps.adapters.torchvision import V1, V2, Vistx
from vistx.steps.effects import Transform

ADAPTERS = (Albumentations(), Timm(), Vistx(), V1(), V2(), Adapter())
"""The first that owns a class answers for it."""

adapter_of: Callable[[type], Adapter] = lru_cache(1024)(
    lambda cls: next(adapter for adapter in ADAPTERS if adapter.owns(cls))
)


def flatten(transform: Transform) -> Iterator[Transform]:
    """The steps that run one after another."""
    if (steps := adapter_of(type(transform)).unpack(transform)) is None:
        yield transform
    for step in () if steps is None else steps:
        yield from flatten(step)
