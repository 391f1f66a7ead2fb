"""Replace a model's random values by constants, so that two runs differ only by their input.

A seed is not enough. Under one seed, an image gets another dropout mask in a batch than it gets
alone, because the mask has another shape. A constant is the same in any shape:

    >>> with SteadyDraws(0.5):
    ...     torch.rand(3), nn.functional.dropout(torch.ones(2), p=0.75)
    (tensor([0.5000, 0.5000, 0.5000]), tensor([4., 4.]))

Dropout has kept both values, and scaled them by 1 / (1 - p), since on a CPU it draws its mask by
`bernoulli_`. A fused kernel is told not to draw, and does not scale. The two runs that are compared
use the same device, so either will do.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vistx._compat import TorchDispatchMode, argument_names
from vistx.data.randomness.generators import OwnStates, default_generators
from vistx.data.randomness.global_state import Generator
from vistx.ragged.dispatch.operations import Keywords, Positionals

# Two runs with these values take both branches of `if torch.rand(()) < p`, for a usual `p`.
HIGH_DRAW = 0.9
LOW_DRAW = 0.1

# The arguments that tell attention, recurrent layers, fused dropout and RReLU not to draw.
_WITHOUT_DRAWS = {"dropout_p": 0.0, "dropout": 0.0, "train": False, "training": False}


class SteadyDraws(TorchDispatchMode):
    """A mode in which torch's random operations return constants, and dropout keeps everything.

    Args:
        draw: The value of every random float, whatever its distribution or range. A Bernoulli draw
            is always 1, and a random integer is its lower bound.
    """

    def __init__(self, draw: float = HIGH_DRAW) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draw = draw

    def __torch_dispatch__(
        self, func: Any, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)

        names = argument_names(func)
        if any(name in _WITHOUT_DRAWS for name in names):
            named_args = zip(names, args, strict=False)
            new_args = [_WITHOUT_DRAWS.get(name, value) for name, value in named_args]
            new_kwargs = {name: _WITHOUT_DRAWS.get(name, value) for name, value in kwargs.items()}
            return func(*new_args, **new_kwargs)

        result = func(*args, **kwargs)
        if isinstance(result, nn.Parameter):  # a lazy layer draws its weights
            return result
        operation = func.overloadpacket.__name__
        if operation == "randperm":  # reversed, so that a shuffle of the batch still mixes it
            return result.copy_(result.sort(descending=True).values)
        if operation in ("bernoulli", "bernoulli_"):
            return result.fill_(1)
        if result.is_floating_point():
            return result.fill_(self._draw)
        return result.fill_(_lowest_integer(names, args))


def _lowest_integer(names: Sequence[str], args: Positionals) -> int:
    """Return the lower bound of `randint`, `randint_like` or `random_`, which is 0 by default."""
    for name, value in zip(names, args, strict=False):
        if name in ("low", "from"):
            return value
    return 0


def non_torch_states(own_generators: Sequence[Generator]) -> OwnStates:
    """Capture the generators of `random` and NumPy: the global ones, and a model's own."""
    generators = []
    for generator in [*own_generators, *default_generators()]:
        if not isinstance(generator, torch.Generator):
            generators.append(generator)
    return OwnStates(generators)  # it saves the states of whichever generators it is given


class SteadyArrays(TorchDispatchMode):
    """A mode that hides the draws of `random` and NumPy, which torch does not see.

    After the first such draw, every tensor that is made from an array or a list is filled with a
    constant, as for `torch.from_numpy(np.random.rand(len(x)))`. Arrays that are not random are
    filled too, so callers use this only after two runs with one seed have differed. A scalar is
    left alone, since its draw does not depend on the size of the batch.

    Args:
        own_generators: The model's own generators, which are checked for draws besides the global
            ones.
        draw: The value with which the tensors are filled.
    """

    def __init__(self, own_generators: Sequence[Generator], draw: float = HIGH_DRAW) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._start = non_torch_states(own_generators)
        self._draw = draw
        self._has_drawn = False

    def __torch_dispatch__(
        self, func: Any, types: object, args: Positionals = (), kwargs: Keywords | None = None
    ) -> object:
        result: Tensor = func(*args, **(kwargs or {}))
        # Every tensor that is made from an array or a list passes through this operation.
        if func is not torch.ops.aten.lift_fresh.default:
            return result
        if self._start.has_moved():
            self._has_drawn = True
            self._start.restore()  # so that the next draw does not depend on the size of this one
        if not self._has_drawn or result.ndim == 0:
            return result
        # The value becomes 0 in a tensor of indices, and True in a mask.
        return torch.full_like(result, self._draw)
