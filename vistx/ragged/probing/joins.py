"""Make `vistx.exact` refuse to train a model that mixes the images of a batch.

For images of different sizes, `exact` shows the model what looks like a batch of one. That changes
the result of a *join*: an operation that makes one image's result depend on the other images.
Trials detect joins. A *trial* is a run of the model on noise images, with its side effects undone.
A *stack* is an ordinary (N, C, H, W) batch, and a *row* is one image of a stack.

This model centres its batch. Shown one image at a time, it would silently return zeros:

    >>> import vistx
    >>> class Centre(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x - x.mean(0)
    >>> vistx.exact(Centre())([torch.rand(3, 4, 4), torch.rand(3, 5, 6)])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    vistx.VistxError: in training, the model joins the images of a batch by mean, and ...

The model is tried on a stack of noise, and on the first and the last row of that stack alone. It
keeps its rows apart if all that it returns for a row alone is found in the stack's output.
`row_comparison` asks the same of every operation on the way. That names the operation that joins,
and shows a join inside a loss too.

A loss may differ between a row and the stack, but must be the mean of the rows' own losses. If two
rows give 1 and 3 alone, a stack that gives 2 is accepted, and one that gives 4 is refused.

A further argument such as `labels` is a *split*, with an *entry* for each image. The noise has the
size of the call's smallest image, and each row takes the entries of one image. So that a row and a
stack can be compared, every random float that torch gives in a trial is one constant, the *draw*.

A *site* is an operation's name with the line of the model that calls it. Trials are slow, so the
sites that they have found harmless are cached as **cleared**. A later call needs trials only if it
visits another site, as when the model takes a new branch.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from vistx.errors import VistxError
from vistx.ragged.arguments import FurtherArguments, SplitArgument
from vistx.ragged.dispatch.callers import CallSite
from vistx.ragged.isolation.draws import HIGH_DRAW, LOW_DRAW
from vistx.ragged.probing.rounding import is_close, rounding_tolerance
from vistx.ragged.probing.row_comparison import RowTrial, StackTrial, run_end_rows
from vistx.ragged.probing.row_search import find_row
from vistx.ragged.probing.trial_modes import LayerSite, tensors_in
from vistx.ragged.probing.trials import INPUT_SITE, NoiseBatch, Trials

# A model may treat a very small batch specially. Batches of this size or more count as alike.
_LARGE_BATCH = 8

# A loss is checked on at most this many rows. Each costs a trial, and a few reveal a join.
_MAX_AVERAGED_ROWS = 6

# Losses that differ by less count as equal. A mean of values that cancel is only rounding noise.
_NEGLIGIBLE_LOSS = 1e-6

_ADVICE_TO_JOIN_OUTSIDE = (
    "and exact has to show it one image at a time, as where their sizes differ. Return each "
    "image's features, and do that outside the model, on torch.stack of the outputs"
)
_ADVICE_TO_PASS_ALONE = "pass alone=True if each image should see only itself"


@dataclass
class _JoinChecks:
    """What earlier calls have learnt about a model's joins.

    Attributes:
        cleared: The sites that trials have found harmless.
        call_counts: For each other site, the number of calls that have visited it.
        next_seed: The first seed of the next trial's noise.
    """

    cleared: set[CallSite] = field(default_factory=set)
    call_counts: Counter[CallSite] = field(default_factory=Counter)
    next_seed: int = 0


def check_rows_stay_apart(
    visited_sites: set[CallSite], arguments: FurtherArguments, trials: Trials
) -> None:
    """Raise a VistxError if the model joins the rows of a batch in other ways than by BatchNorm.

    Trials run only if the call has visited a site that is not cleared, so a branch that joins is
    caught when it is first taken. A site that no trial clears is retried less and less often: in
    the second, the fourth and the eighth call that visits it, and so on.
    """
    # A trial with equal arguments, such as labels of one class, says nothing about unequal ones.
    argument_kinds = tuple((split.name, split.has_equal_entries()) for split in arguments.splits)
    batch_size = min(trials.image_count, _LARGE_BATCH)
    checks = trials.cached(("joins", batch_size, argument_kinds), _JoinChecks)

    # Sites with no line in the user's code, as in a plain nn.Sequential, are not tracked singly.
    # INPUT_SITE, which every trial visits, stands for them all, so that such a model is tried too.
    sites = {site for site in visited_sites if site.file}
    sites.add(INPUT_SITE)
    uncleared = sites - checks.cleared
    if any(_is_power_of_two(checks.call_counts[site] + 1) for site in uncleared):
        _try_to_clear(uncleared, checks, arguments, trials)
    checks.call_counts.update(uncleared)


def check_takes_one_row(arguments: FurtherArguments, trials: Trials) -> None:
    """Raise a VistxError if the model runs on a stack, but not on one row of it."""
    if trials.run(NoiseBatch([trials.smallest], arguments)) is not None:
        return
    error_alone = trials.last_error
    if trials.run(NoiseBatch(range(trials.image_count), arguments)) is not None:
        raise VistxError(
            f"in training, the model joins the images of a batch (one alone gives {error_alone}), "
            f"{_ADVICE_TO_JOIN_OUTSIDE}"
        )


def runs_per_image(site: CallSite, arguments: FurtherArguments, trials: Trials) -> bool:
    """Return whether the model goes through a site for each image, and not once for its batch."""

    def count_visits(row_count: int) -> int | None:
        batch = _with_entries_of_smallest(NoiseBatch(range(row_count), arguments), trials)
        counter = _VisitCounter()
        if trials.run(batch, counter) is None:
            return None
        return counter.counts[site]

    return trials.cached(("per image", site), lambda: count_visits(2) != count_visits(1))


class _VisitCounter:
    """An observer that counts how often a trial goes through each site."""

    def __init__(self) -> None:
        self.counts: Counter[CallSite] = Counter()

    def observe(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        self.counts[place.site] += 1


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _try_to_clear(
    sites: set[CallSite], checks: _JoinChecks, arguments: FurtherArguments, trials: Trials
) -> None:
    """Try the model on new noise, and once more with other draws if sites remain uncleared."""
    # A join such as `sort` may not show in one order of the rows, nor by chance on one noise.
    seeds = range(checks.next_seed, checks.next_seed + trials.image_count)
    # The two draws take both branches of `if torch.rand(()) < 0.5`.
    for draw, row_seeds in [(HIGH_DRAW, seeds), (LOW_DRAW, seeds[::-1])]:
        batch = NoiseBatch(range(trials.image_count), arguments, seeds=row_seeds, draw=draw)
        checks.cleared |= _check_despite_draws(batch, trials)
        if sites <= checks.cleared:
            break
    checks.next_seed += trials.image_count


def _check_despite_draws(batch: NoiseBatch, trials: Trials) -> set[CallSite]:
    """Check a batch, and check it again if the draws of NumPy or `random` may be to blame.

    NumPy's draws for a stack differ from those for its rows, which looks like a join. The second
    check fills each tensor that is made from an array with the draw.
    """
    try:
        return _check_batch(batch, trials)
    except VistxError:
        if not trials.draws_outside_torch:
            raise
    return _check_batch(replace(batch, has_constant_arrays=True), trials)


def _check_batch(batch: NoiseBatch, trials: Trials) -> set[CallSite]:
    """Raise a VistxError if a join reaches the output, and else return the sites to clear."""
    # Another image's arguments, such as its length, may not fit the size of the noise. So if the
    # model fails on the batch, it is tried on easier ones.
    with_equal_entries = _with_entries_of_smallest(batch, trials)
    two_rows = with_equal_entries.with_rows([0, 1])

    end_rows = None  # the trials of the first and the last row alone
    for attempt in (batch, with_equal_entries, two_rows):
        end_rows = run_end_rows(attempt, trials)
        if end_rows is None:
            continue
        stack = StackTrial(attempt, end_rows, trials)
        if stack.result is None:
            continue

        return _check_stack(stack, trials, has_own_entries=attempt is batch)

    # No stack has run. The easiest attempt, which is the last, shows whether single rows do.
    if end_rows is None:
        raise VistxError(
            "exact cannot tell whether the model joins the images of a batch, since it "
            f"fails on noise ({trials.last_error}); {_ADVICE_TO_PASS_ALONE}"
        )
    return end_rows[0].sites  # the model takes no stack, so it was written for one image


def _check_stack(stack: StackTrial, trials: Trials, *, has_own_entries: bool) -> set[CallSite]:
    """Raise a VistxError if a join reaches a stack's output, and else return the sites to clear."""
    _check_outputs(stack)
    _check_losses(stack, trials)
    if not any(row.has_join() for row in stack.end_rows):
        return stack.end_rows[0].sites

    # There is a join, but the outputs have passed. Other values may fail, so nothing is cleared.
    if has_own_entries and stack.batch.arguments.splits:
        _check_other_entries(stack.batch, trials)
    return set()


def _check_other_entries(batch: NoiseBatch, trials: Trials) -> None:
    """Raise if a join reaches the output once the first and last rows have other entries.

    A loss over pairs of one class, for example, shows nothing for a row that is in no such pair.
    """
    rows = list(batch.rows)
    # The last row gets the first row's entries, so that these two have the same label.
    orders = [[*rows[:-1], 0]]
    # Each rotation by two brings two more entries to the ends.
    for shift in range(2, min(len(rows), _LARGE_BATCH), 2):
        orders.append(rows[shift:] + rows[:shift])

    for order in orders:
        reordered = batch.with_entries(batch.arguments.splits, order)
        end_rows = run_end_rows(reordered, trials)
        if end_rows is None:
            continue
        stack = StackTrial(reordered, end_rows, trials)
        if stack.result is not None:
            _check_outputs(stack)


def _check_outputs(stack: StackTrial) -> None:
    """Raise unless each output of the first and last rows alone, except losses, is in the stack."""
    for row_trial in stack.end_rows:
        _check_row_outputs(row_trial, stack)


def _check_row_outputs(row_trial: RowTrial, stack: StackTrial) -> None:
    row_outputs = tensors_in(row_trial.result)
    stack_outputs = tensors_in(stack.result)
    row = row_trial.row
    row_count = len(stack.batch.rows)
    for position, output in enumerate(row_outputs):
        if len(row_outputs) == len(stack_outputs):
            candidates = [stack_outputs[position]]
        else:  # as for a list with an item for each image
            candidates = stack_outputs
        if any(find_row(output, stacked, row, row_count) is not None for stacked in candidates):
            continue

        join = row_trial.join_before(output)
        is_loss = output.numel() == 1 and all(stacked.numel() == 1 for stacked in candidates)
        if join is not None or not is_loss:
            raise _join_error(join)


def _check_losses(stack: StackTrial, trials: Trials) -> None:
    """Raise if a stack's loss is found to differ from the mean of the losses of its rows alone.

    A loss is any output of one element that differs between a row and the stack. Nothing is checked
    if the two return different numbers of tensors, or if the model fails on the batches below.
    """
    row_outputs = tensors_in(stack.end_rows[0].result)
    stack_outputs = tensors_in(stack.result)
    if len(row_outputs) != len(stack_outputs):
        return
    loss_positions = []
    for position, (alone, stacked) in enumerate(zip(row_outputs, stack_outputs, strict=True)):
        if alone.numel() == 1 and stacked.numel() == 1 and not is_close(alone, stacked):
            loss_positions.append(position)
    if not loss_positions:
        return

    rows = stack.batch.rows[:_MAX_AVERAGED_ROWS]
    for simplify in (_with_masks_of_smallest, _with_entries_of_smallest):
        batch = simplify(stack.batch, trials)
        together = tensors_in(trials.run(batch.with_rows(rows)))
        apart = [tensors_in(trials.run(batch.with_rows([row]))) for row in rows]
        have_all_run = all(len(outputs) == len(row_outputs) for outputs in [together, *apart])
        if have_all_run:
            for position in loss_positions:
                own_losses = [outputs[position] for outputs in apart]
                _check_is_mean(together[position], own_losses)
            return


def _check_is_mean(loss: Tensor, own_losses: Sequence[Tensor]) -> None:
    values = torch.stack(list(own_losses))
    tolerance = rounding_tolerance(values) + _NEGLIGIBLE_LOSS
    mean = values.float().mean()
    if not torch.allclose(loss.float(), mean, rtol=0, atol=tolerance, equal_nan=True):
        raise VistxError(
            "in training, the model returns one number for the batch, such as a summed "
            "or weighted loss, that is not the mean of what its images give alone, and "
            "exact shows it one image at a time where their sizes differ. Return a value "
            f"for each image, and reduce those outside the model; or {_ADVICE_TO_PASS_ALONE}"
        )


def _with_entries_of_smallest(batch: NoiseBatch, trials: Trials) -> NoiseBatch:
    """Give every row the arguments of the image whose size the noise has."""
    return batch.with_entries(batch.arguments.splits, [trials.smallest] * len(batch.rows))


def _with_masks_of_smallest(batch: NoiseBatch, trials: Trials) -> NoiseBatch:
    """Give every row the smallest image's mask or boxes, but leave each row its own label.

    A mean over the labelled pixels then weighs the images equally, as it does under `exact`.
    """
    masks_or_boxes = filter(_entries_differ_in_shape, batch.arguments.splits)
    return batch.with_entries(masks_or_boxes, [trials.smallest] * len(batch.rows))


def _entries_differ_in_shape(split: SplitArgument) -> bool:
    shapes = set()
    for entry in split.entries:
        shapes.add(tuple(tensor.shape for tensor in tensors_in(entry)))
    return len(shapes) > 1


def _join_error(join: LayerSite | None) -> VistxError:
    """Return the error for a join, which names its operation, layer and line where known."""
    where = ""
    if join is not None:
        where = f" by {join.site.operation}"
        if join.layer:
            where += f" in {join.layer}"
        if join.site.file:
            where += f" ({os.path.basename(join.site.file)}:{join.site.line})"
    return VistxError(
        f"in training, the model joins the images of a batch{where}, {_ADVICE_TO_JOIN_OUTSIDE}; "
        f"or {_ADVICE_TO_PASS_ALONE}"
    )
