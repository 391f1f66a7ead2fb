"""Take the chance out of a model, so that two runs differ only by what they are given."""

from typing import Any

import torch
from torch import nn

from vistx._compat import TorchDispatchMode, argument_names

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
