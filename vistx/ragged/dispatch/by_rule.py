"""Run one operation on all images at once: by its rule, by its composite, or by `torch.vmap`.

`vistx.exact` calls the model once for images of different sizes, with a `Ragged`: a tensor that
looks like a batch of one image and represents all the images. A `BatchRun` intercepts each torch
operation of that call. A Ragged stores its values either as a `Packed`, one table for all images
with no padding, or as a list of *pieces*, one tensor for each image.

A *rule* computes an operation on the Packed, and a *composite* rewrites it in simpler operations.
Both are in `vistx.ragged.rules`. A call's *operands* are the arguments that differ between the
images: Ragged tensors, and numbers such as `x.shape[2]`. A plain tensor, such as a weight, is
*shared* by all images.

Each of the three `run_by_` functions raises NotBatched if it does not cover the call. Its reason,
if it has one, is reported to the user should the call end up running image by image.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from vistx.errors import is_out_of_memory, warning_as_error
from vistx.ragged.dispatch import operations
from vistx.ragged.dispatch.operations import Keywords, Operation, Positionals
from vistx.ragged.dispatch.tensor import Ragged, RaggedCall, ViewGroup
from vistx.ragged.packing.packed import Packed, shares_storage
from vistx.ragged.rules import COMPOSITES, RULES, MayVary, NotBatched
from vistx.ragged.trees import leaves, map_leaves

if TYPE_CHECKING:
    from vistx.ragged.dispatch.run import BatchRun

# Torch also accepts NumPy's names for these arguments.
_TORCH_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}

# The start of the warning with which vmap says that it would loop over the images.
_VMAP_LOOP_WARNING = "There is a performance drop"


def run_by_rule(run: "BatchRun", call: RaggedCall) -> object:
    """Call the operation's rule with a Packed for each Ragged, and wrap its results again."""
    rule = RULES.get(call.func)
    if rule is None:
        raise NotBatched
    tensors = [operand for operand in call.operands if type(operand) is Ragged]
    if not _varies_only_where_allowed(call, tensors, rule.may_vary):
        raise NotBatched("its arguments differ between the images")

    source = tensors[0] if tensors else None
    writes_in_place = call.written is not None
    needs_own_memory = rule.is_view or writes_in_place
    if needs_own_memory and source is not None and not source.is_packed:
        # Packing would copy the pieces, so a view or a write would miss them. They are separate
        # already, so a loop over them costs nothing more and is not reported.
        raise NotBatched(is_harmless=True)

    if source is None:
        # Only numbers vary, as in `positions[:, :length]`.
        packed_by_id = {id(call.args[0]): _pack_shared(call.args[0], run)}
    else:
        packed_by_id = {id(tensor): tensor.packed() for tensor in tensors}
    if rule.may_vary is MayVary.ANYTHING:
        arguments = (call.args, call.kwargs)
        args, kwargs = map_leaves(lambda leaf: packed_by_id.get(id(leaf), leaf), arguments)
    else:
        args = (packed_by_id[id(call.args[0])], *call.args[1:])
        kwargs = call.kwargs

    result = _call_implementation(rule.function, call.func, args, kwargs)
    if call.written is not None:
        # `__setitem__` returns None, and other writes return the tensor that they changed.
        return None if result is None else call.written
    packed_source = next(iter(packed_by_id.values()))
    return _wrap_results(run, call, result, source, packed_source, is_view=rule.is_view)


def run_by_composite(run: "BatchRun", call: RaggedCall) -> object:
    """Call the operation's composite, whose own operations the run dispatches in turn."""
    if call.func not in COMPOSITES:
        raise NotBatched
    # The run is a TorchFunctionMode, which torch switches off while it handles a call.
    with run:
        return _call_implementation(COMPOSITES[call.func], call.func, call.args, call.kwargs)


def run_by_vmap(run: "BatchRun", call: RaggedCall) -> object:
    """Use torch's own batching rules, which work if every image's tensor has the same shape."""
    if call.written is not None or call.func in operations.CONVERSIONS:
        raise NotBatched
    tensors = []
    for operand in call.operands:
        if type(operand) is not Ragged or not operand.has_one_shape or not operand.is_packed:
            raise NotBatched
        tensors.append(operand)
    packed = [tensor.packed() for tensor in tensors]

    def call_on_one_image(*pieces: Tensor) -> object:
        piece_by_id = dict(zip(map(id, tensors), pieces, strict=True))
        arguments = (call.args, call.kwargs)
        args, kwargs = map_leaves(lambda leaf: piece_by_id.get(id(leaf), leaf), arguments)
        return call.func(*args, **kwargs)

    def as_packed(data: Tensor) -> Packed:
        # vmap expands a result that is the same for all images. Each needs memory of its own.
        if data.stride(0) == 0:
            data = data.clone()
        return Packed.from_stacked(data, run.indices)

    try:
        with warning_as_error(_VMAP_LOOP_WARNING):
            batched = torch.vmap(call_on_one_image, randomness="different")
            result = batched(*[operand.data for operand in packed])
    except (RuntimeError, ValueError, TypeError, Warning) as error:
        if is_out_of_memory(error):
            raise
        raise NotBatched from error
    if any(leaf.numel() == 0 for leaf in leaves(result)):
        raise NotBatched  # a Packed is never empty
    packed_result = map_leaves(as_packed, result)
    return _wrap_results(run, call, packed_result, tensors[0], packed[0], is_view=False)


def _varies_only_where_allowed(call: RaggedCall, tensors: list[Ragged], may_vary: MayVary) -> bool:
    """Return whether a rule accepts the call's operands, of which `tensors` are the tensors."""
    if may_vary is MayVary.ANYTHING:
        return len(tensors) > 0
    if not call.args:
        return False
    first = call.args[0]
    if may_vary is MayVary.INPUT:
        return type(first) is Ragged and len(call.operands) == 1
    # MayVary.INPUT_AND_NUMBERS: any number may vary, but no tensor except the first argument.
    if type(first) is Ragged:  # x[:, :length]
        return len(tensors) == 1
    return isinstance(first, Tensor) and not tensors  # positions[:, :length]


def _pack_shared(tensor: Tensor, run: "BatchRun") -> Packed:
    if tensor.numel() == 0:
        raise NotBatched("its input is empty")
    return Packed.from_shared(tensor, run.indices)


def _call_implementation(
    implementation: Operation, func: Operation, args: Positionals, kwargs: Keywords
) -> object:
    """Call a rule or a composite, and raise NotBatched if its signature does not fit the call."""
    kwargs = {_TORCH_KEYWORDS.get(name, name): value for name, value in kwargs.items()}
    try:
        return implementation(func, *args, **kwargs)
    except TypeError as error:
        # If the traceback goes deeper than this frame, the rule was entered and has a real error.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise NotBatched("its rule does not take these arguments") from error


def _wrap_results(
    run: "BatchRun",
    call: RaggedCall,
    result: object,
    source: Ragged | None,
    packed_source: Packed,
    *,
    is_view: bool,
) -> object:
    """Turn each Packed in a result into a Ragged, in the ViewGroup that it belongs to.

    Views of one another are in one group, and see each other's writes. A tensor that might miss
    such a write gets a *linked* group, and `exact` runs each image alone if it is read afterwards.

    Args:
        run: The active run.
        call: The call that gave the result.
        result: A single Packed, or a nested result such as a tuple of them.
        source: The call's first Ragged operand, or None if only numbers vary.
        packed_source: The Packed that was passed for `source`, or else for the shared input.
        is_view: Whether plain torch may return a view for this operation.
    """

    def wrap(leaf: object) -> object:
        if type(leaf) is not Packed:
            return leaf
        shares_memory = shares_storage(leaf.data, packed_source.data)
        if source is None:
            # `positions[:, :length]` is a view of a shared tensor, to which no image may write.
            group = ViewGroup(is_shared=is_view or shares_memory)
        elif (
            shares_memory
            and source.is_packed
            and not operations.is_view_or_copy(call.func, call.kwargs)
        ):
            group = source.view_group  # `x[:, :2]` is a view both here and in plain torch
        elif is_view or shares_memory:
            group = source.view_group.new_linked()  # `x[..., 1:]` is a view only in plain torch
        else:
            group = ViewGroup()  # `x + 1` is a new tensor
        return Ragged(leaf, group, run)

    return map_leaves(wrap, result)
