"""What is particular to each library."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from vistx.steps.adapters.albumentations import Albumentations
from vistx.steps.adapters.base import Adapter
from vistx.steps.adapters.functions import Functions
from vistx.steps.adapters.timm import Timm
from vistx.steps.adapters.torchvision import V1, V2, Vistx
from vistx.steps.adapters.transformers import Transformers
from vistx.steps.effects import Transform

ADAPTERS = (Functions(), Transformers(), Albumentations(), Timm(), Vistx(), V1(), V2(), Adapter())
"""The first that owns a class answers for it."""

adapter_of: Callable[[type], Adapter] = lru_cache(1024)(
    lambda cls: next(adapter for adapter in ADAPTERS if adapter.owns(cls))
)


def composed(steps: Sequence[Transform], like: Transform) -> Transform:
    """A sequence of steps of any libraries, which can stand in the place of `like`."""
    adapter = adapter_of(type(like))
    if not isinstance(adapter, Albumentations):
        steps = [adapter_of(type(step)).alone(step) for step in steps]
    return adapter.composed(steps, like)


def flatten(transform: Transform) -> Iterator[Transform]:
    """The steps that run one after another."""
    if (steps := adapter_of(type(transform)).unpack(transform)) is None:
        yield transform
    for step in () if steps is None else steps:
        yield from flatten(step)
