"""An adapter contains what is particular to one library of transforms.

The rest of vistx never asks which library a step is from. It calls `adapter_of(type(step))`, and
asks that adapter. `base.Adapter` documents the methods.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.steps.adapters.base import Adapter, unpack_fully
from vistx.steps.adapters.functions import FunctionAdapter
from vistx.steps.adapters.timm import TimmAdapter
from vistx.steps.adapters.torchvision import V1Adapter, V2Adapter, VistxAdapter
from vistx.steps.adapters.transformers import TransformersAdapter
from vistx.steps.effects import Transform

# A cache by class keeps its classes alive, so it is bounded: a notebook may keep defining more.
MAX_CACHED_CLASSES = 1024

ADAPTERS = (
    FunctionAdapter(),
    TransformersAdapter(),
    AlbumentationsAdapter(),
    TimmAdapter(),
    VistxAdapter(),  # before V2Adapter, since vistx's transforms subclass v2's
    V1Adapter(),
    V2Adapter(),
    Adapter(),
)
"""A class uses the first adapter whose `owns` accepts it. The last adapter accepts every class."""


def _find_adapter(cls: type) -> Adapter:
    return next(adapter for adapter in ADAPTERS if adapter.owns(cls))


adapter_of: Callable[[type], Adapter] = lru_cache(maxsize=MAX_CACHED_CLASSES)(_find_adapter)
"""Return the adapter of the library that a transform class belongs to."""


def compose_like(steps: Sequence[Transform], like: Transform) -> Transform:
    """Return one transform that runs steps of any libraries, and is called in the way `like` is.

    That is `transform(image=image)["image"]` for albumentations, and else `transform(image)`.
    """
    adapter = adapter_of(type(like))
    # The `compose` of albumentations' adapter calls each step in its own way, and needs no wrapper.
    if not isinstance(adapter, AlbumentationsAdapter):
        steps = [adapter_of(type(step)).as_image_callable(step) for step in steps]
    return adapter.compose(steps, like)


def flatten(transform: Transform) -> Iterator[Transform]:
    """Yield the steps that a transform runs one after another, through any nesting of Compose.

    A container that chooses among its steps, such as RandomApply, is one step.
    """
    return unpack_fully(transform, _unpack)


def _unpack(transform: Transform) -> Iterable[Transform] | None:
    return adapter_of(type(transform)).unpack(transform)
