"""The rules of `vistx.exact` for matrix products: `linear`, `matmul` and `einsum`.

A *rule* runs `func` once for all images. It gets a plain Tensor for an operand that they all share,
and a `Packed` for one that differs. Sequences of (1, 2, E) and (1, 3, E) have the `data`
(5, 1, 1, E), with a *packed row* for each position along the *varying* side. If a `require` fails,
the *composite* is tried, which is plain torch code for one image, and then a slower way.

A product is one call on the packed data if each packed row is multiplied separately. If it needs
a whole varying side at once, as the product of all tokens with all tokens does, it runs on
*blocks*, which are ordinary padded batches of images of similar size. Their padding is 0.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vistx._compat import reshaped
from vistx.ragged.dispatch.operations import Operation, operations_named
from vistx.ragged.packing.blocks import BlockInput, run_in_blocks
from vistx.ragged.packing.numbers import Side, is_same, is_varying
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.pointwise import (
    aligned_data,
    broadcast_shape,
    broadcast_side,
    common_row_order,
    with_ndim,
)
from vistx.ragged.rules.table import (
    MayVary,
    composite,
    index_cache_of,
    require,
    require_uniform,
    rule,
)
from vistx.ragged.trees import leaves

# In an einsum, the images of a block get the first of these letters that the equation does not use.
_BLOCK_LETTERS = "ZYXWVUzyxwvu"


@rule(F.linear)
def linear(func: Operation, x: Packed, weight: Tensor, bias: Tensor | None = None) -> Packed:
    """Apply a shared weight to the features of all images, as one matrix product."""
    require_uniform(x, -1)
    require(weight.ndim == 2, otherwise="its weight is no matrix")
    rows = func(x.data.flatten(0, -2), weight, bias)
    return x.with_data(reshaped(rows, (*x.data.shape[:-1], len(weight))))


@composite(F.linear)
def linear_as_matmul(
    func: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Rewrite `linear` as a product and a sum, so that the weight or the bias may vary too."""
    require(weight.ndim == 2, otherwise="its weight is no matrix")
    product = x @ weight.mT
    if bias is None:
        return product
    return product + bias.to(product.dtype)


@rule(*operations_named("matmul __matmul__ bmm mm"), may_vary=MayVary.ANYTHING)
def matmul(func: Operation, a: Packed | Tensor, b: Packed | Tensor) -> Packed:
    """Multiply (..., n, k) by (..., k, m)."""
    require(min(len(a.shape), len(b.shape)) > 1, otherwise="it multiplies a vector")
    require(is_same(a.shape[-1], b.shape[-2]), otherwise="its operands' sizes differ")
    batch_shape = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    shape = [*batch_shape, a.shape[-2], b.shape[-1]]

    # No side of a shared tensor varies, so k does not, and no sum runs across packed rows.
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return apply_to_rows(torch.matmul, [a, b], shape)
    matrix_sides = (a.shape[-2], a.shape[-1], b.shape[-1])
    if not any(map(is_varying, matrix_sides)):
        return apply_to_rows(torch.matmul, [a, b], shape)
    # Zeros in the padding add nothing to the sums.
    operands = [BlockInput(with_ndim(operand, len(shape)), fill=0) for operand in (a, b)]
    return run_in_blocks(torch.matmul, operands, shape)


def apply_to_rows(
    function: Callable[..., Tensor], operands: Sequence[Packed | Tensor], shape: Sequence[Side]
) -> Packed:
    """Call a function that broadcasts on the operands' aligned data, for a result of `shape`."""
    order = common_row_order(operands, shape)
    tensors = []
    for operand in operands:
        if isinstance(operand, Packed):
            tensors.append(aligned_data(operand, shape, order))
        else:
            tensors.append(operand)
    return Packed(function(*tensors), shape, order, index_cache_of(operands))


@rule(torch.einsum, may_vary=MayVary.ANYTHING)
def einsum(
    func: Operation, equation: str, *tensors: Packed | Tensor | Sequence[Packed | Tensor]
) -> Packed:
    """Run an einsum on padded blocks, with one more letter for the images of a block.

    If only the first operand differs between the images, "ij,jk->ik" becomes "Zij,jk->Zik".
    """
    is_explicit = isinstance(equation, str) and "->" in equation and "." not in equation
    require(is_explicit, otherwise="its equation does not name every dimension")
    operands: list[Packed | Tensor] = leaves(tensors)  # they may be given as one list
    inputs, output_term = equation.replace(" ", "").split("->")
    input_terms = inputs.split(",")
    sides = _sides_by_letter(input_terms, operands)

    block_letter = next(letter for letter in _BLOCK_LETTERS if letter not in sides)
    block_terms = []
    packed_operands = []
    for term, operand in zip(input_terms, operands, strict=True):
        if isinstance(operand, Packed):
            block_terms.append(block_letter + term)
            packed_operands.append(BlockInput(operand, fill=0))
        else:
            block_terms.append(term)
    block_equation = f"{','.join(block_terms)}->{block_letter}{output_term}"

    def einsum_of_blocks(*blocks: Tensor) -> Tensor:
        remaining = iter(blocks)
        arguments = []
        for operand in operands:
            if isinstance(operand, Packed):
                arguments.append(next(remaining))
            else:
                arguments.append(operand)
        return func(block_equation, *arguments)

    shape = [sides[letter] for letter in output_term]
    return run_in_blocks(einsum_of_blocks, packed_operands, shape)


def _sides_by_letter(terms: Sequence[str], operands: Sequence[Packed | Tensor]) -> dict[str, Side]:
    """Return the side that each letter of an einsum's inputs represents, after broadcasting."""
    all_sides = defaultdict(list)
    for term, operand in zip(terms, operands, strict=True):
        for letter, side in zip(term, operand.shape, strict=True):
            all_sides[letter].append(side)
    return {letter: broadcast_side(sides) for letter, sides in all_sides.items()}
