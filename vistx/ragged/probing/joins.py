"""Refuse to train a model that joins the rows of its batch, when it is shown one image at a time.

The model is tried on a stack, and on the first and last rows of that stack alone. It keeps its rows
apart if all that it returns for a row alone is found in the stack's output. The same is asked of
every operation on the way, which names the one that joins, and shows it inside a loss too.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from vistx.errors import VistxError
from vistx.ragged.arguments import Arguments, Split
from vistx.ragged.dispatch.callers import CallSite
from vistx.ragged.isolation.draws import HIGH_DRAW, LOW_DRAW
from vistx.ragged.probing.rounding import is_close, rounding
from vistx.ragged.probing.trials import INPUT, LayerSite, NoiseBatch, Trials, tensors_in

# A model may treat a very small batch in another way, but hardly one above this size.
_LARGE_BATCH = 8

# Each row of a batch whose loss is checked costs a trial, and a few show any term between rows.
_AVERAGED_ROWS = 6

# Of a mean over the batch, these are not the mean of what they give for each image. That is so
# however little the rows of a trial differ.
_CURVES = {"sqrt", "rsqrt", "pow", "__pow__", "square", "exp", "log", "log2", "log10", "log1p"}

# A mean of values that cancel is rounding noise, whatever its size.
_SMALLEST_LOSS = 1e-6

_OUTSIDE = (
    "and exact has to show it one image at a time, as where their sizes differ. Return each "
    "image's features, and do that outside the model, on torch.stack of the outputs"
)
_ALONE = "pass alone=True if each image should see only itself"


@dataclass
class _History:
    """The sites that trials have found harmless, and how many calls have met each other one."""

    cleared: set[CallSite] = field(default_factory=set)
    calls: Counter[CallSite] = field(default_factory=Counter)
    seed: int = 0  # of the next noise


def check_rows_stay_apart(sites: set[CallSite], arguments: Arguments, trials: Trials) -> None:
    """Raise a VistxError if the model joins the rows of a batch in other ways than by BatchNorm.

    `sites` are those that the call has visited. Trials run only for new ones, so a branch that
    joins is caught when it is first taken. Sites that no trial clears are tried ever more seldom.
    """
    # Entries that are all equal, such as labels of one class, show nothing of those that differ.
    kinds = tuple((split.name, split.is_uniform()) for split in arguments.splits)
    history = trials.recall(("joins", min(trials.count, _LARGE_BATCH), kinds), _History)
    new = {site for site in sites if site.file} | {INPUT}
    new -= history.cleared
    if any((history.calls[site] + 1).bit_count() == 1 for site in new):
        # In one order a join such as `sort` may not show, and by chance on one noise.
        seeds = range(history.seed, history.seed + trials.count)
        for draw, order in (HIGH_DRAW, seeds), (LOW_DRAW, seeds[::-1]):
            trial = NoiseBatch(range(trials.count), arguments, seeds=order, draw=draw)
            history.cleared |= _cleared_despite_draws(trial, trials)
            if new <= history.cleared:
                break
        history.seed += trials.count
    history.calls.update(new)


def check_takes_one_row(arguments: Arguments, trials: Trials) -> None:
    """Raise a VistxError if the model runs on a stack, but not on one row of it."""
    if trials.run(NoiseBatch([trials.smallest], arguments)) is not None:
        return
    cause = f" (one alone gives {trials.error})"
    if trials.run(NoiseBatch(range(trials.count), arguments)) is not None:
        raise VistxError(f"in training, the model joins the images of a batch{cause}, {_OUTSIDE}")


def is_per_image(site: CallSite, arguments: Arguments, trials: Trials) -> bool:
    """Return whether the model goes through a site for each image, and not once for its batch."""

    def visits(rows: int) -> int | None:
        counter = _Visits()
        trial = _with_fitting_entries(NoiseBatch(range(rows), arguments), trials)
        return None if trials.run(trial, counter) is None else counter.sites[site]

    return trials.recall(("per image", site), lambda: visits(2) != visits(1))


class _Visits:
    def __init__(self) -> None:
        self.sites: Counter[CallSite] = Counter()

    def see(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        self.sites[place.site] += 1


def _cleared_despite_draws(trial: NoiseBatch, trials: Trials) -> set[CallSite]:
    """NumPy's draws for a stack differ from those for its rows, which looks like a join."""
    try:
        return _cleared_sites(trial, trials)
    except VistxError:
        if not trials.draws_outside_torch:
            raise
    return _cleared_sites(replace(trial, steadies_arrays=True), trials)


def _cleared_sites(trial: NoiseBatch, trials: Trials) -> set[CallSite]:
    # Another image's arguments, such as its length, may not fit the trial's size.
    alike = _with_fitting_entries(trial, trials)
    pair = _of_rows(alike, [0, 1])
    ends: list[_RowAlone] = []
    for each in trial, alike, pair:
        ends = [_RowAlone(each, row, trials) for row in (0, len(each.rows) - 1)]
        if not all(end.outcome for end in ends):
            ends = []
            continue
        comparison = _Comparison(each, ends, trials)
        if comparison.outcome is not None:
            cleared = comparison.cleared_sites()
            if not cleared and each is trial and trial.arguments.splits:
                _check_other_entries(trial, trials)
            return cleared
    if not ends:
        raise VistxError(
            "exact cannot tell whether the model joins the images of a batch, since it "
            f"fails on noise ({trials.error}); {_ALONE}"
        )
    return ends[0].sites  # it takes no stack, so it was written for one image


def _check_other_entries(trial: NoiseBatch, trials: Trials) -> None:
    """Raise if a join that the end rows' arguments keep from the output reaches it with others."""
    rows = list(trial.rows)
    orders = [[*rows[:-1], 0]]  # a pair of one class, among others
    for shift in range(2, min(len(rows), _LARGE_BATCH), 2):
        orders.append(rows[shift:] + rows[:shift])
    for order in orders:
        other = replace(trial, entries=dict.fromkeys(trial.arguments.splits, order))
        ends = [_RowAlone(other, row, trials) for row in (0, len(rows) - 1)]
        if not all(end.outcome for end in ends):
            continue
        comparison = _Comparison(other, ends, trials)
        if comparison.outcome is not None:
            comparison.check_ends()


@dataclass(eq=False)
class _Step:
    """One result that the model has computed from a row alone."""

    place: LayerSite
    value: Tensor
    inputs: list["_Step"]
    is_found: bool = False  # in what the model computed at that place from the stack
    is_summary: bool = False  # of the whole batch, as a loss is, which alone joins nothing
    join: LayerSite | None = None  # the first operation before it that has made it differ


class _RowAlone:
    """A trial of one row of a stack, with every step that its image or arguments enter into."""

    def __init__(self, trial: NoiseBatch, row: int, trials: Trials) -> None:
        self.row = row
        self.steps: list[_Step] = []
        self.at: defaultdict[LayerSite, list[_Step]] = defaultdict(list)
        self.sites: set[CallSite] = set()
        self.step_of = WeakTensorKeyDictionary()
        self.outcome = trials.run(_of_rows(trial, [row]), self)

    def see(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        self.sites.add(place.site)
        sources = [self.step_of[tensor] for tensor in inputs if tensor in self.step_of]
        if not sources and place.site != INPUT:
            return
        for result in results:
            step = _Step(place, result.detach().clone(), sources)
            # A selection may be empty for one image. Pairs of rows are empty for any.
            step.is_summary = not result.numel() and any(map(_may_select_nothing, inputs))
            self.step_of[result] = step
            self.steps.append(step)
            self.at[place].append(step)

    def trace_joins(self) -> None:
        for step in self.steps:
            if step.is_found:
                continue
            step.join = next((each.join for each in step.inputs if each.join), None)
            is_curve = step.value.numel() == 1 and step.place.site.operation in _CURVES
            if step.join is None and (is_curve or not step.is_summary):
                step.join = step.place

    def join_before(self, tensor: Tensor) -> LayerSite | None:
        return self.step_of[tensor].join if tensor in self.step_of else None


class _Comparison:
    """A trial of a stack, in which the steps of its first and last rows are looked for."""

    def __init__(self, trial: NoiseBatch, ends: list[_RowAlone], trials: Trials) -> None:
        self._trial = trial
        self._ends = ends
        self._trials = trials
        self.outcome = trials.run(trial, self)

    def see(self, place: LayerSite, inputs: list[Tensor], results: list[Tensor]) -> None:
        for end in self._ends:
            for result in results:
                self._look_for_step(end, place, result.data)

    def _look_for_step(self, end: _RowAlone, place: LayerSite, result: Tensor) -> None:
        steps = [step for step in end.at.get(place, ()) if not step.is_found]
        for step in steps:
            step.is_summary |= step.value.numel() == result.numel() == 1
        for step in steps:
            part = _find(step.value, result, end.row, len(self._trial.rows))
            if part is not None:
                step.is_found = True
                _overwrite(part, step.value)
                return

    def cleared_sites(self) -> set[CallSite]:
        """Raise if a join reaches the output. One that does not may yet, so it clears nothing."""
        self.check_ends()
        self._check_losses()
        if any(step.join for end in self._ends for step in end.steps):
            return set()
        return self._ends[0].sites

    def check_ends(self) -> None:
        for end in self._ends:
            end.trace_joins()
            self._check_row(end)

    def _check_row(self, end: _RowAlone) -> None:
        own = tensors_in(end.outcome)
        stacked = tensors_in(self.outcome)
        count = len(self._trial.rows)
        for position, tensor in enumerate(own):
            # A list with an item for each image has more tensors for a stack.
            wholes = [stacked[position]] if len(own) == len(stacked) else stacked
            if any(_find(tensor, whole, end.row, count) is not None for whole in wholes):
                continue
            join = end.join_before(tensor)
            is_loss = tensor.numel() == 1 and all(whole.numel() == 1 for whole in wholes)
            if join is not None or not is_loss:
                _refuse(join)

    def _check_losses(self) -> None:
        """Check that the loss of a batch is the mean of its images' own, which the caller gets."""
        own = tensors_in(self._ends[0].outcome)
        stacked = tensors_in(self.outcome)
        if len(own) != len(stacked):
            return
        positions = []
        for position, (alone, whole) in enumerate(zip(own, stacked, strict=True)):
            if alone.numel() == whole.numel() == 1 and not is_close(alone, whole):
                positions.append(position)
        if not positions:
            return
        rows = self._trial.rows[:_AVERAGED_ROWS]
        for with_entries in _with_fitting_maps, _with_fitting_entries:
            trial = with_entries(self._trial, self._trials)
            together = tensors_in(self._trials.run(_of_rows(trial, rows)))
            apart = [tensors_in(self._trials.run(_of_rows(trial, [row]))) for row in rows]
            if all(len(tensors) == len(own) for tensors in (together, *apart)):
                break
        else:
            return
        for position in positions:
            if not _is_mean(together[position], [tensors[position] for tensors in apart]):
                raise VistxError(
                    "in training, the model returns one number for the batch, such as a summed "
                    "or weighted loss, that is not the mean of what its images give alone, and "
                    "exact shows it one image at a time where their sizes differ. Return a value "
                    f"for each image, and reduce those outside the model; or {_ALONE}"
                )


def _with_fitting_entries(trial: NoiseBatch, trials: Trials) -> NoiseBatch:
    """Return the trial with the arguments of the image whose size it has, for every row."""
    entries = [trials.smallest] * len(trial.rows)
    return replace(trial, entries=dict.fromkeys(trial.arguments.splits, entries))


def _with_fitting_maps(trial: NoiseBatch, trials: Trials) -> NoiseBatch:
    """Return the trial with one image's mask or boxes for all rows, and each row's own label.

    A mean over the labelled pixels then weighs the images equally, as it does under `exact`.
    """
    maps = filter(_has_many_shapes, trial.arguments.splits)
    return replace(trial, entries=dict.fromkeys(maps, [trials.smallest] * len(trial.rows)))


def _has_many_shapes(split: Split) -> bool:
    shapes = {tuple(tensor.shape for tensor in tensors_in(entry)) for entry in split.entries}
    return len(shapes) > 1


def _of_rows(trial: NoiseBatch, rows: Sequence[int]) -> NoiseBatch:
    entries = {split: [own[row] for row in rows] for split, own in trial.entries.items()}
    return replace(trial, rows=rows, entries=entries)


def _may_select_nothing(tensor: Tensor) -> bool:
    return not tensor.numel() or not tensor.is_floating_point()


def _is_mean(loss: Tensor, parts: Sequence[Tensor]) -> bool:
    values = torch.stack(list(parts))
    tolerance = rounding(values) + _SMALLEST_LOSS
    return torch.allclose(loss.float(), values.float().mean(), 0, tolerance, equal_nan=True)


def _find(own: Tensor, whole: Tensor, row: int, count: int) -> Tensor | None:
    """Return the view of a stack's tensor that equals what its first or last row gave alone."""
    for part in _parts_for_row(own, whole, row, count):
        if is_close(part.reshape(own.shape), own):
            return part
    return None


def _parts_for_row(own: Tensor, whole: Tensor, row: int, count: int) -> Iterator[Tensor]:
    """Yield each view of `whole` in which that row's values may lie."""
    if own.shape == whole.shape:
        yield whole
    elif not own.numel():
        return
    elif own.ndim < whole.ndim:  # `squeeze()` has dropped a batch of one
        for dim, length in enumerate(whole.shape):
            if length == count and whole.numel() == count * own.numel():
                yield whole.select(dim, row)
    elif own.ndim == whole.ndim:
        longer = [dim for dim in range(own.ndim) if own.shape[dim] != whole.shape[dim]]
        if len(longer) == 1:
            yield from _parts_along(longer[0], own.shape[longer[0]], whole, row, count)


def _parts_along(dim: int, length: int, whole: Tensor, row: int, count: int) -> Iterator[Tensor]:
    if length > whole.shape[dim]:
        return
    # The images follow one another, each with as many rows as it has heads, windows or boxes.
    yield whole.narrow(dim, 0 if row == 0 else -length, length)
    if whole.shape[dim] != count * length:
        return
    # Or the batch comes round several times, as after `cat([x, x.flip(-1)])`.
    small = [factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0]
    for rounds in sorted({*small, *(length // factor for factor in small)} - {1}):
        yield whole.unflatten(dim, (rounds, count, -1)).select(dim + 1, row)


def _overwrite(part: Tensor, value: Tensor) -> None:
    """Go on from the very values of the row alone, so that rounding does not add up."""
    is_expanded = 0 in part.stride()
    if not is_expanded and not torch.equal(part.reshape(value.shape), value):
        part.copy_(value.reshape(part.shape))


def _refuse(join: LayerSite | None) -> NoReturn:
    where = ""
    if join is not None:
        where = f" by {join.site.operation}"
        if join.layer:
            where += f" in {join.layer}"
        if join.site.file:
            where += f" ({os.path.basename(join.site.file)}:{join.site.line})"
    raise VistxError(
        f"in training, the model joins the images of a batch{where}, {_OUTSIDE}; or {_ALONE}"
    )
