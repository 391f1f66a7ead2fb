"""New tensors of which each image gets its own: by their size, or since they are random."""

from typing import TYPE_CHECKING, Any

import torch

from vistx.ragged.dispatch.by_image import split
from vistx.ragged.dispatch.operations import Keywords, Operation, name_of
from vistx.ragged.dispatch.tensor import Memory, Ragged
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import values_of, varies
from vistx.ragged.packing.packed import Packed, local, varying_in
from vistx.ragged.trees import leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import Run

_BY_SHAPE = ("empty", "zeros", "ones", "full", "rand", "randn")


def create(run: "Run", func: Operation, args: Any, kwargs: Keywords) -> Ragged:
    if packed := _at_once(run, func, args, kwargs):
        return Ragged(packed, Memory(), run)
    pieces = [func(*args, **kwargs) for args, kwargs in split((args, kwargs), run.count)]
    content = Packed.pack(pieces, run.indices) if Packed.can_pack(pieces) else pieces
    return Ragged(content, Memory(), run)


def _count(
    run: "Run", *bounds: Any, dtype: Any = None, device: Any = None, **others: Any
) -> Packed | None:
    if others or not all(isinstance(bound, int) for bound in bounds) or len(bounds) > 2:
        return None
    start, end = (0, *bounds)[-2:]
    if min(values_of(end - start)) < 1:
        return None
    grid = Grid([end - start], [0], run.count)
    walk = grid.laid_out(grid.by_image(start)[0], {0: 1})
    numbers = run.indices.of(walk, torch.device(device or torch.get_default_device()))
    return Packed.of(numbers.to(dtype=dtype, copy=True), grid, run.indices)


def _at_once(run: "Run", func: Operation, args: Any, kwargs: Keywords) -> Packed | None:
    """For the usual calls, whose arguments are a shape and perhaps a value."""
    name, like, values = name_of(func), [], []
    if name.startswith("new_"):
        first, *args = args
        name, like = name.removeprefix("new_"), [first.first if type(first) is Ragged else first]
    if name == "arange":
        return _count(run, *args, **kwargs)
    if name == "full" and len(args) == 2:
        *args, values = args[0], [args[1]]
    shape = leaves(*args)
    is_plain = not any(varies(x) or torch.is_tensor(x) for x in leaves(values, kwargs))
    is_shape = args and all(isinstance(side, int) and min(values_of(side)) > 0 for side in shape)
    if name not in _BY_SHAPE or not (is_plain and is_shape) or "memory_format" in kwargs:
        return None
    grid = Grid(shape, varying_in(shape), run.count)
    return Packed(
        func(*like, (grid.total, *local(shape)), *values, **kwargs), shape, grid.dims, run.indices
    )
