"""Track where a sampler is in its run: which epoch comes next, and from which step.

A *pass* is one iteration over the sampler. It is usually a whole epoch, but a resumed pass starts
in the middle of one, and a single *peek*, such as `next(iter(loader))`, does not count as an epoch.
The sampler *draws* batches, and the training loop *takes* them. A DataLoader with workers draws
ahead of the loop, so only the batches that were taken count as done. A `Reader` describes the
loaders and trainers that are iterating.

Here is a run with 10 steps in an epoch, and one worker that draws two batches ahead:

    what the user does               epoch  first  drawn  taken  state_dict()
    peeks with next(iter(loader))        0      0      3      1  epoch 0, 1 done
    takes 4 batches in a new loop        0      0      6      4  epoch 0, 4 done
    loads that into a new sampler        0      4      0      0  epoch 0, 4 done
    loops to the end                     0      4      6      6  epoch 1, 0 done
    takes 2 batches in a new loop        1      0      4      2  epoch 1, 2 done

A peek looks like a loop's first step until the next pass begins, so a state saved then counts it.

The epoch has three possible sources. `set_epoch` overrides the other two. Next comes a trainer's
own count, unless that is known to lag behind: accelerate's loader counts only the passes that it
makes from start to end. Without either, each pass is the next epoch.

Pickled samplers contain both classes, so their names and their fields must not change.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from vistx.batching.readers import Place, Reader
from vistx.errors import VistxError

# A warning points at the code that iterates over the sampler. The frames below that code are
# BucketBatchSampler.__iter__, Progress.start_pass and Progress._count_last_pass.
ITERATING_CODE_STACKLEVEL = 4


@dataclass
class Pass:
    """One iteration over an epoch, or over the rest of one.

    Attributes:
        first: The step at which the pass starts. It is 0 unless the pass resumes an epoch.
        reader: The loaders and trainers that iterate.
        steps: The number of steps in the whole epoch.
        drawn: The number of steps that the sampler has yielded, counted from `first`.
        has_begun: Whether a batch has been asked for.
        has_run_out: Whether a batch has been asked for after the last one.
    """

    first: int = 0
    reader: Reader = field(default_factory=Reader)
    steps: int = 0
    drawn: int = 0
    has_begun: bool = False
    has_run_out: bool = False

    def draw(self, batches: list[list[int]], batches_per_step: int) -> Iterator[list[int]]:
        """Yield a copy of each batch that is left, and count the steps.

        Args:
            batches: The batches of the whole epoch.
            batches_per_step: 1, or the number of ranks if `batches` holds those of all ranks.
        """
        # A generator runs this line only when its first batch is asked for. That matters, because a
        # DataLoader with workers calls iter() twice and discards the first result.
        self.has_begun = True
        # accelerate's skip_first_batches discards the finished batches, so it must be given them.
        reader_skips_by_itself = self.reader.skips is not None
        first_step = 0 if reader_skips_by_itself else self.first
        for index in range(first_step * batches_per_step, len(batches)):
            step = index // batches_per_step
            self.drawn = max(step + 1 - self.first, 0)
            yield list(batches[index])
        self.has_run_out = True

    @property
    def is_under_torchdata(self) -> bool:
        """Return whether a StatefulDataLoader saves the sampler's state with each drawn batch."""
        return self.reader.keeps_state

    @property
    def is_counted_by_accelerate(self) -> bool:
        """Return whether the trainer's epoch is the count of accelerate's loader, which may lag."""
        return self.reader.may_lag

    @property
    def taken(self) -> int:
        """Return the number of steps that the loop has taken. Workers and accelerate draw ahead."""
        loader = self.reader.loader
        return self.drawn if loader is None else loader.taken

    @property
    def steps_done(self) -> int:
        """Return the number of the epoch's steps that a resumed run must not repeat."""
        if self.is_under_torchdata:  # it corrects for its workers by itself
            return self.first + self.drawn
        return self.first + min(self.taken, self.drawn)

    @property
    def has_ended(self) -> bool:
        """Return whether the loop has ended, and is not merely in its last steps."""
        if not self.has_run_out:
            return False
        loader = self.reader.loader
        if loader is None or self.is_under_torchdata:
            return True
        return loader.taken >= self.drawn and not loader.is_open

    @property
    def is_peek(self) -> bool:
        """Return whether the loop took at most one batch, and left the rest of the epoch.

        `next(iter(loader))` takes one. Workers that were started for nothing take none.
        """
        if self.has_run_out and self.is_counted_by_accelerate:
            # `taken` is of no use: accelerate resets it before the next pass asks about this one.
            return False
        return self.taken <= 1 and self.first + self.taken < self.steps


@dataclass
class Progress:
    """A sampler's position in its run, which decides where each new pass starts.

    Attributes:
        epoch: The epoch of `now`.
        now: The pass that is running or has just ended. After the epoch is set or a state is
            loaded, it is a pass that has not begun, and holds the step to start from.
        is_set_by_hand: Whether the user has set the epoch, so that passes do not advance it. The
            sampler sets it.
        may_lead: Whether `epoch` may rightly be ahead of the trainer's count. That is so once a
            state is loaded, or after a pass that accelerate has not counted.
        was_peeked_at: Whether the previous pass was a peek that took a batch.
        is_steady: Whether every epoch must have as many steps as the first, because the trainer
            asks for the length only once. The sampler sets it, and deals its batches by it.
    """

    epoch: int = 0
    now: Pass = field(default_factory=Pass)
    is_set_by_hand: bool = False
    may_lead: bool = False
    was_peeked_at: bool = False
    is_steady: bool = False

    @property
    def is_between_epochs(self) -> bool:
        """Return whether the last pass has ended, and the next pass will advance the epoch."""
        return self.now.has_ended and not self.is_set_by_hand

    def go_to_epoch(self, epoch: int) -> None:
        """Make the next pass take `epoch` from its start, unless it is about to resume it."""
        # A resumed loop sets the epoch that it stopped in, and must not lose its position by that.
        if epoch != self.epoch or self.now.has_begun:
            self.epoch = epoch
            self.now = Pass()

    def take_trainers_epoch(self, epoch: int) -> None:
        """Go to an epoch that a trainer knows to be true. Later passes still advance it."""
        self.go_to_epoch(epoch)
        self.is_set_by_hand = False
        self.may_lead = False

    def resume(self, epoch: int, steps_done: int) -> None:
        """Make the next pass go on from a saved position, even if a trainer counts from 0 again."""
        self.epoch = epoch
        self.now = Pass(first=steps_done)
        self.may_lead = True

    def start_pass(
        self, reader: Reader, count_steps: Callable[[], int], *, num_ranks: int, shuffle: bool
    ) -> Pass:
        """Choose the epoch and the first step of a new pass, and return that pass.

        Args:
            reader: The loaders and trainers that will iterate.
            count_steps: A function that returns the number of steps in `self.epoch`. That number
                is known only once the epoch has been chosen.
            num_ranks: The number of processes that share the batches.
            shuffle: Whether the sampler shuffles. If not, a pass does not advance the epoch.
        """
        self._check_epoch_is_known(reader)
        if reader.overfits:
            # Lightning's overfit_batches wants the same batches each time, whatever epoch was set.
            self.epoch = 0
            first_step = _step_within_epoch(reader.place, count_steps()) if reader.place else 0
            self.now = Pass(first_step, reader, count_steps())
            return self.now

        # The first step has three sources, of which the later ones take precedence.
        # 1. The sampler's own position: a loaded state, or the pass before.
        if not self.now.has_begun:
            first_step = self.now.first
        elif shuffle and not self.is_set_by_hand:
            first_step = self._count_last_pass(num_ranks)
        else:
            first_step = 0

        # 2. The trainer's position, unless the sampler is itself resuming the trainer's epoch.
        place = reader.place
        if place is not None:
            if self._should_take_trainers_epoch(place.epoch):
                self.epoch = place.epoch
                first_step = 0
            if place.epoch == self.epoch and first_step == 0:
                first_step = _step_within_epoch(place, count_steps())

        # 3. The number of batches that accelerate or torchdata will skip in any case.
        if reader.skips is not None:
            first_step = reader.skips
        self.now = Pass(first_step, reader, count_steps())
        return self.now

    def _check_epoch_is_known(self, reader: Reader) -> None:
        """Raise if the reader resumes in the middle of an epoch, and the epoch is unknown."""
        trainer_has_epoch = reader.place is not None and reader.place.epoch != 0
        is_epoch_known = self.is_set_by_hand or self.may_lead or trainer_has_epoch
        if reader.has_lost_epoch and not is_epoch_known:
            raise VistxError(
                "on several processes, accelerate's stateful loader does not save its epoch; write "
                "accelerator.register_for_checkpointing(sampler), or sampler.set_epoch(epoch) "
                "before each epoch"
            )

    def _should_take_trainers_epoch(self, trainers_epoch: int) -> bool:
        if trainers_epoch == self.epoch or self.is_set_by_hand:
            return False
        is_trainer_lagging = self.may_lead and trainers_epoch < self.epoch
        return not is_trainer_lagging

    def _count_last_pass(self, num_ranks: int) -> int:
        """Advance the epoch if the last pass counts as one, and return the step to start from.

        A peek does not count, since one rank alone may peek, and its batches would then differ
        from those of the other ranks. Without other ranks, a second peek in a row does count.
        """
        last_pass = self.now
        has_peeked = last_pass.is_peek and last_pass.taken > 0
        # A loop that calls next(iter(loader)) at every step must not get the same batch for ever.
        is_repeated_peek = has_peeked and self.was_peeked_at
        self.was_peeked_at = has_peeked
        if is_repeated_peek and num_ranks > 1:
            message = "BucketBatchSampler repeats its first batch; call set_epoch before each pass"
            warnings.warn(message, stacklevel=ITERATING_CODE_STACKLEVEL)

        counts_as_epoch = not last_pass.is_peek or (is_repeated_peek and num_ranks == 1)
        if not counts_as_epoch:
            return last_pass.first

        self.epoch += 1
        was_partial = last_pass.first > 0 or not last_pass.has_run_out
        if last_pass.is_counted_by_accelerate and was_partial:  # it counts only whole passes
            self.may_lead = True
        return 0


def _step_within_epoch(place: Place, num_steps: int) -> int:
    """Return the step at which a trainer wants to go on.

    It may have done more batches than the epoch has, since Lightning cycles through the shorter of
    two loaders.
    """
    return place.batches_done % max(num_steps, 1)
