"""Create a separate tensor for each image, because its size differs between them or it is random.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. Its `x.shape[-1]` counts as an int,
but holds each image's width. A tensor that the model creates from such a size must be a Ragged too.

Its values are in a `Packed`, whose `data` has a row for each position along the sides that differ.
For images of 2x2 and 1x3 pixels, zeros of (1, C, H, W) are stored as (7, 1, C, 1, 1).

Examples are `torch.zeros(x.shape)`, `torch.arange(width)` and `torch.rand(len(x))`. Common forms of
these calls run once for the whole batch, and other forms run once for each image.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from vistx.ragged.dispatch.by_image import split_by_image
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals, name_of
from vistx.ragged.dispatch.tensor import Ragged, ViewGroup
from vistx.ragged.packing.grids import Grid
from vistx.ragged.packing.numbers import is_varying, values_of
from vistx.ragged.packing.packed import Packed, row_shape, varying_dims
from vistx.ragged.trees import leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun

# These fill every position alike, so they can make the packed data directly. So can the methods
# that have "new_" before one of these names.
_SHAPE_FACTORY_NAMES = ("empty", "zeros", "ones", "full", "rand", "randn")


def create_per_image(
    run: "BatchRun", func: Operation, args: Positionals, kwargs: Keywords
) -> Ragged:
    """Return a Ragged in which each image has its own result of the call."""
    if name_of(func) == "arange":
        packed = _arange_at_once(run, args, kwargs)
    else:
        packed = _fill_at_once(run, func, args, kwargs)
    if packed is not None:
        return Ragged(packed, ViewGroup(), run)

    calls = split_by_image((args, kwargs), run.image_count)
    pieces = [func(*own_args, **own_kwargs) for own_args, own_kwargs in calls]
    if Packed.can_pack(pieces):
        return Ragged(Packed.pack(pieces, run.indices), ViewGroup(), run)
    return Ragged(pieces, ViewGroup(), run)


def _arange_at_once(run: "BatchRun", bounds: Positionals, kwargs: Keywords) -> Packed | None:
    """Return `arange(end)` or `arange(start, end)` of whole numbers, and None for other calls."""
    has_other_options = bool(kwargs.keys() - {"dtype", "device"})
    if has_other_options or len(bounds) > 2:
        return None
    if not all(isinstance(bound, int) for bound in bounds):
        return None
    start, end = (0, *bounds)[-2:]  # a single bound is the end
    length = end - start
    if min(values_of(length)) < 1:  # in any image
        return None

    # The numbers are those of an index with a stride of 1: lengths of 2 and 3 give 0 1 0 1 2.
    grid = Grid(shape=[length], dims=[0], image_count=run.image_count)
    [starts] = grid.as_array(start)
    rows = grid.strided_offsets(starts, strides={0: 1})
    device = torch.device(kwargs.get("device") or torch.get_default_device())
    index = run.indices.index_of(rows, device)
    numbers = index.to(dtype=kwargs.get("dtype"), copy=True)  # `index` stays in the run's cache
    return Packed.from_table(numbers, grid, run.indices)


def _fill_at_once(
    run: "BatchRun", func: Operation, args: Positionals, kwargs: Keywords
) -> Packed | None:
    """Return the result of a call that takes a shape and perhaps a value, and None for others."""
    name = name_of(func)
    before_shape = []  # a plain tensor with the dtype and device of `x` in `x.new_zeros(shape)`
    if name.startswith("new_"):
        name = name.removeprefix("new_")
        tensor = args[0]
        before_shape.append(tensor.real_tensor if type(tensor) is Ragged else tensor)
        args = args[1:]
    after_shape = []  # the value, as in `torch.full(shape, value)`
    if name == "full" and len(args) == 2:
        after_shape.append(args[1])
        args = args[:1]

    if name not in _SHAPE_FACTORY_NAMES or not args or "memory_format" in kwargs:
        return None
    for option in leaves(after_shape, kwargs):
        if is_varying(option) or torch.is_tensor(option):
            return None
    shape = leaves(*args)
    if not _is_nonempty_shape(shape):
        return None

    grid = Grid(shape, varying_dims(shape), run.image_count)
    data_shape = (grid.total_rows, *row_shape(shape))
    data = func(*before_shape, data_shape, *after_shape, **kwargs)
    return Packed(data, shape, grid.dims, run.indices)


def _is_nonempty_shape(sides: Sequence[object]) -> bool:
    return all(isinstance(side, int) and min(values_of(side)) > 0 for side in sides)
