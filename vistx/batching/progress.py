"""Where a sampler is in its run: which epoch its next pass takes, and from which step."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from vistx.batching.readers import Reader
from vistx.errors import VistxError


@dataclass
class Pass:
    """One run through an epoch, or through the rest of one."""

    first: int = 0  # the steps that were done before it
    reader: Reader = field(default_factory=Reader)
    steps: int = 0  # of the whole epoch
    drawn: int = 0
    has_begun: bool = False
    has_run_out: bool = False

    def draw(self, batches: list[list[int]], in_a_step: int) -> Iterator[list[int]]:
        # Not before the first batch is drawn: a DataLoader with workers calls iter() twice.
        self.has_begun = True
        start = self.first if self.reader.skips is None else 0
        for index in range(start * in_a_step, len(batches)):
            self.drawn = max(index // in_a_step + 1 - self.first, 0)
            yield list(batches[index])
        self.has_run_out = True

    @property
    def taken(self) -> int:
        """By the loop, which workers and accelerate fetch ahead of."""
        return self.reader.loader.taken if self.reader.loader else self.drawn

    @property
    def done(self) -> int:
        return self.first + (self.drawn if self.reader.keeps_state else min(self.taken, self.drawn))

    @property
    def is_over(self) -> bool:
        """Whether the loop has ended, and is not just in its last step."""
        loader = None if self.reader.keeps_state else self.reader.loader
        return self.has_run_out and not (loader and (loader.taken < self.drawn or loader.is_open))

    @property
    def is_peek(self) -> bool:
        """As of `next(iter(loader))`, or of workers that were started for nothing."""
        # accelerate has reset its counts by the time that the next pass asks.
        is_whole = self.has_run_out and self.reader.may_lag
        return self.taken <= 1 and self.first + self.taken < self.steps and not is_whole


@dataclass
class Progress:
    epoch: int = 0
    now: Pass = field(default_factory=Pass)
    is_set_by_hand: bool = False
    may_lead: bool = False  # whether this count of epochs may be ahead of the trainer's
    was_peeked_at: bool = False
    is_steady: bool = False  # whether every epoch has as many steps as the first

    @property
    def is_between_epochs(self) -> bool:
        return self.now.is_over and not self.is_set_by_hand

    def go_to(self, epoch: int) -> None:
        # A resumed loop sets the epoch that it stopped in, and must not lose its place by that.
        if epoch != self.epoch or self.now.has_begun:
            self.epoch, self.now = epoch, Pass()

    def start(self, reader: Reader, steps: Callable[[], int], ranks: int, counts: bool) -> Pass:
        """`steps` gives those of the epoch that it has come to. `counts`: whether passes do."""
        is_epoch_known = (
            self.is_set_by_hand or self.may_lead or (reader.place and reader.place.epoch)
        )
        if reader.has_lost_epoch and not is_epoch_known:
            raise VistxError(
                "on several processes, accelerate's stateful loader does not save its epoch; write "
                "accelerator.register_for_checkpointing(sampler), or sampler.set_epoch(epoch) "
                "before each epoch"
            )
        if reader.overfits:
            self.epoch = 0
            done = reader.place.done if reader.place else 0
            self.now = Pass(done % (steps() or 1), reader, steps())
            return self.now
        first = 0 if self.now.has_begun else self.now.first
        if self.now.has_begun and counts and not self.is_set_by_hand:
            first = self._count(self.now, ranks)
        if told := reader.place:
            knows_better = self.is_set_by_hand or (self.may_lead and told.epoch < self.epoch)
            if told.epoch != self.epoch and not knows_better:
                self.epoch, first = told.epoch, 0
            if told.epoch == self.epoch:
                # Lightning goes round and round the shorter of two loaders.
                first = first or told.done % (steps() or 1)
        self.now = Pass(first if reader.skips is None else reader.skips, reader, steps())
        return self.now

    def _count(self, last: Pass, ranks: int) -> int:
        """A peek is no epoch: if one rank alone counted it, the ranks would part ways."""
        is_habit = last.is_peek and last.taken and self.was_peeked_at
        self.was_peeked_at = last.is_peek and last.taken > 0
        if is_habit and ranks > 1:
            message = "BucketBatchSampler repeats its first batch; call set_epoch before each pass"
            warnings.warn(message, stacklevel=4)
        if last.is_peek and not (is_habit and ranks == 1):
            return last.first
        self.epoch += 1
        self.may_lead |= last.reader.may_lag and bool(last.first or not last.has_run_out)
        return 0
