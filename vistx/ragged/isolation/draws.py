"""Take the chance out of a model, so that two runs differ only by what they are given."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from vistx._compat import TorchDispatchMode, argument_names
from vistx.data.randomness.generators import OwnStates, global_generators
from vistx.data.randomness.global_state import Generator

# Between them, these take both ways of `if torch.rand(()) < p`.
HIGH_DRAW = 0.9
LOW_DRAW = 0.1

# The arguments by which attention, recurrent layers, dropout and RReLU are told not to draw.
_SWITCHED_OFF = {"dropout_p": 0.0, "dropout": 0.0, "train": False, "training": False}


class SteadyDraws(TorchDispatchMode):
    """A mode in which dropout keeps everything, and every random float is `draw`.

    A seed would not do: under one seed, a tensor of another shape gets other values.
    """

    def __init__(self, draw: float = HIGH_DRAW) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draw = draw

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        names = argument_names(func)
        if not _SWITCHED_OFF.keys().isdisjoint(names):
            args = [_SWITCHED_OFF.get(name, arg) for name, arg in zip(names, args, strict=False)]
            return func(*args, **{name: _SWITCHED_OFF.get(name, x) for name, x in kwargs.items()})

        result = func(*args, **kwargs)
        if isinstance(result, nn.Parameter):  # a lazy layer draws its weights
            return result
        operation = func.overloadpacket.__name__
        if operation == "randperm":
            return result.copy_(result.sort(descending=True).values)
        if operation in ("bernoulli", "bernoulli_"):
            return result.fill_(1)
        if result.is_floating_point():
            return result.fill_(self._draw)
        return result.fill_(args[0] if names[0] == "low" else 0)


def outside_states(own: Sequence[Generator]) -> OwnStates:
    """Return where the generators of `random` and NumPy are: the global ones, and these."""
    generators = [*own, *global_generators()]
    return OwnStates(each for each in generators if not isinstance(each, torch.Generator))


class SteadyArrays(TorchDispatchMode):
    """A mode in which, once `random` or NumPy has drawn, a tensor made from an array is constant.

    Torch does not see those draws, so this is the only way to steady one whose shape varies. It
    takes real constants too, so it serves only where a seed has not been enough.
    """

    def __init__(self, own: Sequence[Generator], draw: float = HIGH_DRAW) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._start = outside_states(own)
        self._draw = draw
        self._has_drawn = False

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not torch.ops.aten.lift_fresh.default:
            return result
        if self._start.has_moved():
            self._has_drawn = True
            self._start.restore()  # so that the next draw does not depend on the size of this one
        if not self._has_drawn or not result.ndim:
            return result
        # It is 0 as an index, and true as a mask.
        return torch.full_like(result, self._draw)
