"""Compare a batch with its first and last images alone, operation by operation.

In training, `vistx.exact` must detect a *join*: an operation such as `x - x.mean(0)` that makes one
image's result depend on the other images. A *trial* is a run of the model on noise images, with its
side effects undone. A *stack* is an ordinary (N, C, H, W) batch, and a *row* is one image of a
stack. A *site* is an operation with the line that calls it, and a *place* adds the layer.

A row runs alone first, and every tensor that is computed from it is kept. Then the stack runs, and
each of those tensors is looked for in the result of the same operation. Where it is found, the
stack's values are overwritten with the row's, so that rounding does not add up. Take a stack of the
images [1, 2] and [5, 8]:

    operation        first row alone    stack                 found?
    y = x * 2        [[2, 4]]           [[2, 4], [10, 16]]    yes
    m = y.mean(0)    [2, 4]             [6, 10]               no, so this is a join
    z = y - m        [[0, 0]]           [[-4, -6], [4, 6]]    no, because of `mean`

A **summary** is a result that is not found, and yet is no join. There are two kinds:

- One number both alone and in the stack, as a loss is. A larger tensor that is computed from it is
  a join, and so is a root, a power or a logarithm of it.
- A selection such as `x[mask]` that is empty for the row alone.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from vistx.ragged.dispatch.callers import CallSite
from vistx.ragged.probing.row_search import find_row
from vistx.ragged.probing.trial_modes import LayerSite
from vistx.ragged.probing.trials import INPUT_SITE, NoiseBatch, Trials

# The root of a mean is not the mean of the roots, so these operations make a join of a summary.
# They are known by name, since the values would not show it where the rows differ little. The
# values of a loss are checked too, in `joins`, so the list need not be complete.
_NONLINEAR = {"sqrt", "rsqrt", "pow", "__pow__", "square", "exp", "log", "log2", "log10", "log1p"}


@dataclass(eq=False)
class _Intermediate:
    """One tensor that the model has computed from a row alone.

    Attributes:
        place: The operation that made it.
        value: A copy of the tensor.
        inputs: The intermediates that it was computed from.
        is_found: Whether the stack's result at the same place holds these values.
        is_summary: Whether it may differ from the stack's result without being a join.
        join: The first operation on the way here that has made the values differ, if any has.
    """

    place: LayerSite
    value: Tensor
    inputs: list["_Intermediate"]
    is_found: bool = False
    is_summary: bool = False
    join: LayerSite | None = None


class RowTrial:
    """A trial of one row alone, which keeps every tensor that is computed from that row.

    Attributes:
        row: The row's position in the stack.
        sites: The sites of all operations that ran.
        result: The trial's result, or None if the model failed.
    """

    def __init__(self, batch: NoiseBatch, row: int, trials: Trials) -> None:
        self.row = row
        self.sites: set[CallSite] = set()
        self._intermediates: list[_Intermediate] = []  # in the order of running
        self._by_place: defaultdict[LayerSite, list[_Intermediate]] = defaultdict(list)
        self._by_tensor = WeakTensorKeyDictionary()
        self.result = trials.run(batch.with_rows([row]), observer=self)

    def observe(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        """Keep an operation's results, if the row's image or arguments have entered into them."""
        self.sites.add(place.site)
        sources = [self._by_tensor[tensor] for tensor in inputs if tensor in self._by_tensor]
        is_model_input = place.site == INPUT_SITE
        if not sources and not is_model_input:
            return
        for result in results:
            intermediate = _Intermediate(place, result.detach().clone(), sources)
            # `x[mask]` may be empty for one image and be no join. `pdist(x)`, which takes no mask
            # or index, is empty for any one image, and is a join.
            if result.numel() == 0:
                intermediate.is_summary = any(map(_may_select_nothing, inputs))
            self._intermediates.append(intermediate)
            self._by_place[place].append(intermediate)
            self._by_tensor[result] = intermediate

    def match(self, place: LayerSite, stacked: Tensor, row_count: int) -> None:
        """Find a tensor of this row in the stack's result at the same place, and write it there."""
        # A place has several tensors if it is in a loop, or if its operation returns several.
        pending = [kept for kept in self._by_place.get(place, ()) if not kept.is_found]
        for intermediate in pending:
            if intermediate.value.numel() == 1 and stacked.numel() == 1:
                intermediate.is_summary = True
        for intermediate in pending:
            view = find_row(intermediate.value, stacked, self.row, row_count)
            if view is not None:
                intermediate.is_found = True
                _overwrite(view, intermediate.value)
                return

    def trace_joins(self) -> None:
        """Give each tensor that `match` has not found the join that it comes from."""
        for intermediate in self._intermediates:
            if not intermediate.is_found:
                intermediate.join = _first_join(intermediate)

    def has_join(self) -> bool:
        """Return whether the StackTrial has shown a join, even one that misses the output."""
        return any(intermediate.join for intermediate in self._intermediates)

    def join_before(self, tensor: Tensor) -> LayerSite | None:
        """Return the join that has entered into a tensor of this trial, if any has."""
        if tensor not in self._by_tensor:
            return None
        return self._by_tensor[tensor].join


class StackTrial:
    """A trial of a stack, which searches each result for what its end rows gave alone.

    Attributes:
        batch: What the model was given.
        end_rows: The trials of the first and the last row.
        result: The trial's result, or None if the model failed.
    """

    def __init__(self, batch: NoiseBatch, end_rows: list[RowTrial], trials: Trials) -> None:
        self.batch = batch
        self.end_rows = end_rows
        self.result = trials.run(batch, observer=self)
        if self.result is not None:
            for row_trial in end_rows:
                row_trial.trace_joins()

    def observe(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        """Match an operation's results with those of the rows alone."""
        for row_trial in self.end_rows:
            for result in results:
                row_trial.match(place, result.data, len(self.batch.rows))


def run_end_rows(batch: NoiseBatch, trials: Trials) -> list[RowTrial] | None:
    """Run the first and the last row of a stack alone. Return None if the model fails on either."""
    first = RowTrial(batch, 0, trials)
    last = RowTrial(batch, len(batch.rows) - 1, trials)
    if first.result is None or last.result is None:
        return None
    return [first, last]


def _first_join(intermediate: _Intermediate) -> LayerSite | None:
    """Return the join that explains why a tensor was not found, or None for a mere summary."""
    for source in intermediate.inputs:
        if source.join is not None:
            return source.join
    is_one_number = intermediate.value.numel() == 1
    is_nonlinear = is_one_number and intermediate.place.site.operation in _NONLINEAR
    if intermediate.is_summary and not is_nonlinear:
        return None
    return intermediate.place


def _may_select_nothing(tensor: Tensor) -> bool:
    """Return whether an operation's input is empty already, or may be a mask or an index."""
    return tensor.numel() == 0 or not tensor.is_floating_point()


def _overwrite(view: Tensor, value: Tensor) -> None:
    """Let the stack go on from the exact values of the row alone, so rounding does not add up."""
    is_expanded = 0 in view.stride()  # torch refuses to write to such a view
    if not is_expanded and not torch.equal(view.reshape(value.shape), value):
        view.copy_(value.reshape(view.shape))
