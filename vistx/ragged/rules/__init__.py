"""Define how `vistx.exact` runs each torch operation on a batch of images of different sizes.

An operation is covered in one of two ways. Both kinds of function get the torch operation as their
first argument, `func`, and then the arguments of the model's call, under torch's own keywords.

A **rule** gets a `Packed` in place of the images' tensor. Its `data` holds all images with no
padding, as (P, 1, C, 1, 1) for (1, C, H, W) images with P pixels in all. H and W, which differ
between the images, are flattened into P and left with a length of 1. So dimension `d` of an image
is dimension `d + 1` there:

    @rule(torch.index_select)
    def index_select(func, x: Packed, dim, index):
        [dim] = require_uniform(x, dim)  # declines if that side differs between the images
        return x.with_data(func(x.data, dim + 1, index))

A **composite** is ordinary torch code for one image. Each operation in it is dispatched in turn:

    @composite(Tensor.view_as)
    def view_as(func, x: Tensor, other):
        return x.view(other.shape)

Both kinds decline a call with `require(condition, otherwise="the reason to show the user")`.
The rule is tried first and the composite next. After that come `torch.vmap` and a loop over the
images, as `vistx.ragged.dispatch` describes.

In the rules' docstrings, a shape such as (N, C, ...) is that of one image's own tensor. So N is
usually 1, and is not the number of images. It is larger if the model has moved windows or frames
into that dimension. A **row** is one entry of the first dimension of `Packed.data`.

The module `table` has the two decorators and the checks that many rules make. The other modules
hold the rules by subject, and importing them fills `RULES` and `COMPOSITES`.
"""

from vistx.ragged.rules import (  # noqa: F401
    attention,
    indexing,
    layout,
    losses,
    norms,
    parts,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
    windows,
)
from vistx.ragged.rules.table import COMPOSITES, RULES, MayVary, NotBatched

__all__ = ["COMPOSITES", "RULES", "MayVary", "NotBatched"]
