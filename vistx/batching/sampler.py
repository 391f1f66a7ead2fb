"""The batch sampler that takes a plan into a DataLoader."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch.distributed as dist
from torch.utils.data import DistributedSampler, Sampler, SequentialSampler

from vistx._compat import RebuiltByLightning, callers, is_called_by_trainer
from vistx.batching.attendance import Attendance
from vistx.batching.dealing import Dealer
from vistx.batching.plan import BatchPlan, Planner
from vistx.batching.problem import Groups
from vistx.batching.progress import Pass, Progress
from vistx.batching.readers import Reader, World, find_reader
from vistx.errors import VistxError, check_int


class BucketBatchSampler(RebuiltByLightning, Sampler[list[int]]):
    """A `batch_sampler` for DataLoader that batches images of like size, and still shuffles.

    It follows Lightning, accelerate, the Hugging Face Trainer and StatefulDataLoader by itself.

    Args:
        sizes, batch_size, max_pixels, strategy, multiple: As for `plan_batches`.
        shuffle, seed: The batches follow from the seed and the epoch. Each pass is the next epoch,
            unless you call `set_epoch`.
        drop_last: Leaves out images rather than make a short batch, or repeat one for a rank.
        num_replicas, rank: By default torch.distributed's, even if its group is made later. Every
            rank gets as many batches, and a pass that only some ranks make raises. With
            `num_replicas=1`, one rank gets all images.
        sampler: A DistributedSampler to take those two from. Lightning passes it.
    """

    _follows_group = False
    """Whether its rank is the process group's only because nobody has named one."""

    def __init__(
        self,
        sizes: Any,
        batch_size: int | None = None,
        *,
        max_pixels: int | None = None,
        strategy: str = "tight",
        multiple: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
        sampler: Sampler[int] | None = None,
    ) -> None:
        self._planner = Planner(sizes, batch_size, max_pixels, strategy, multiple)
        self.shuffle, self.drop_last = shuffle, drop_last
        self.seed = check_int("seed", seed, minimum=0)
        self._is_world_given = num_replicas is not None or rank is not None
        self._found_world = _find_world(num_replicas, rank, sampler)
        self._follows_group = not (self._is_world_given or isinstance(sampler, DistributedSampler))
        self._deals: dict[object, Groups] = {}
        self._plans: dict[object, BatchPlan] = {}
        self._progress = Progress()

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._progress.epoch, self._progress.is_set_by_hand = epoch, True

    @property
    def num_replicas(self) -> int:
        return self._world.ranks

    @num_replicas.setter
    def num_replicas(self, count: int) -> None:
        self._give_world(World(count, self.rank))

    @property
    def rank(self) -> int:
        return self._world.rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._give_world(World(self.num_replicas, rank))

    @property
    def plan(self) -> BatchPlan:
        """This rank's batches for the current epoch: after a pass, those that it gave."""
        if (key := (self._key(self.epoch), self.rank)) not in self._plans:
            deal = self._deal(self.epoch)
            own = np.arange(self.rank, len(deal.counts), self.num_replicas)
            self._plans = {key: self._planner.describe(deal.select(own))}
        return self._plans[key]

    def set_epoch(self, epoch: int) -> None:
        """From now on, only this changes the epoch."""
        epoch, progress = check_int("epoch", epoch, minimum=0), self._progress
        if not is_called_by_trainer():
            progress.go_to(epoch)
            progress.is_set_by_hand = True
        elif "accelerate pass" not in callers():
            progress.go_to(epoch)
            progress.is_set_by_hand = progress.may_lead = False
        elif progress.now.has_begun:  # its own count, which is 0 in a resumed run, is only a hint
            progress.is_set_by_hand = False

    def __len__(self) -> int:
        """The batches of a whole epoch. With `max_pixels` they may vary a little between epochs."""
        reader = self._meet_reader()
        is_next = self._planner.max_pixels and self._progress.is_between_epochs
        count = len(self._deal(self.epoch + bool(is_next)).counts)
        return count if reader.shard else count // self.num_replicas

    def __iter__(self) -> Iterator[list[int]]:
        reader, ranks = self._meet_reader(), self.num_replicas
        now = self._progress.start(reader, lambda: len(self.plan), ranks, self.shuffle)
        if reader.shard:
            deal = self._deal(self.epoch)
            if reader.gathers_tensors and len(set(deal.counts.tolist())) > 1:
                raise VistxError(
                    "on several processes the Trainer evaluates only batches of one length; leave "
                    "get_eval_dataloader as it is, and write data_collator=vistx.pad_collate"
                )
            return now.draw(deal.lists(), ranks)
        if reader.keeps_state and now.first >= now.steps:
            # If its loop had ended, torchdata drops this pass for another, drawn from or not.
            now.has_begun = not self._progress.is_set_by_hand
            return iter(())
        batches = now.draw(self.plan.batches, 1)
        if self._follows_group and ranks > 1 and not reader.is_inspecting:
            _, epoch, _ = self._key(self.epoch)
            return Attendance(self._setup(), f"{self.seed}/{epoch}", self._world).checked(
                batches, now
            )
        return batches

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _progress=replace(self._progress))
        return clone

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """The place of the loop, which is the same for every rank.

        Args:
            batches_done: How many batches it has finished since it started or resumed. Needed only
                if something of your own fetches ahead of it.
        """
        now = self._progress.now
        epoch, done, length = self.epoch, now.done, len(self.plan)
        if batches_done is not None:
            done = now.first + check_int("batches_done", batches_done, minimum=0)
            if done > length:
                raise VistxError(
                    f"batches_done counts within this pass, which has {length - now.first} "
                    f"batches, got {batches_done}"
                )
        if done == length and self._progress.is_between_epochs:
            epoch, done = epoch + 1, 0
        state = {"seed": self.seed, "epoch": epoch, "batches_done": done, "setup": self._setup()}
        return state | {"steady": 1} if self._progress.is_steady else state

    def load_state_dict(self, state: dict[str, int]) -> None:
        """The next pass goes on from the saved place."""
        reader, asked = self._meet_reader(), self.epoch
        if not isinstance(state, dict) or state.get("setup") != self._setup():
            raise VistxError(
                "this state is not from a sampler with the same sizes, options and number of "
                "ranks, so its place means nothing here; use set_epoch to start its epoch anew"
            )
        progress = self._progress
        self.seed, progress.epoch, done = (
            check_int(key, state.get(key), minimum=0) for key in ("seed", "epoch", "batches_done")
        )
        progress.now, progress.may_lead = Pass(done), True
        self._progress.is_steady |= "steady" in state
        # torchdata loads only once the loop has begun, and so after its call of set_epoch.
        is_late = reader.keeps_state and progress.is_set_by_hand and asked > self.epoch
        if is_late and done >= len(self.plan):
            progress.go_to(asked)

    def _meet_reader(self) -> Reader:
        reader = find_reader(self)
        self._progress.is_steady |= reader.asks_length_once
        if reader.shard and not self._is_world_given:
            self._found_world = reader.shard
            self._follows_group &= _group_world() is not None  # accelerate may run without one
        elif reader.shard and self.num_replicas == 1:
            reader.loader = None  # its steps are not the loop's
        elif reader.shard and self.num_replicas != reader.shard.ranks:
            raise VistxError(
                f"accelerate shares this loader among {reader.shard.ranks} processes; write "
                f"BucketBatchSampler(...) without num_replicas and rank, got {self.num_replicas}"
            )
        elif self._follows_group:
            self._found_world = _group_world()  # the group may have been made or destroyed since
        return reader

    def _give_world(self, world: World) -> None:
        self._found_world = world
        self._is_world_given = True
        self._follows_group = False

    @property
    def _world(self) -> World:
        self._found_world = self._found_world or _group_world()
        return self._found_world or World(1, 0)

    def _key(self, epoch: int) -> tuple[Dealer, int, bool]:
        """All that an epoch's batches follow from."""
        dealer = Dealer(self._planner, self.num_replicas, self.seed, self.shuffle, self.drop_last)
        epoch = epoch if self.shuffle or self.drop_last else 0
        return dealer, epoch, bool(epoch and self._progress.is_steady and self._planner.max_pixels)

    def _deal(self, epoch: int) -> Groups:
        if (key := self._key(epoch)) not in self._deals:
            dealer, epoch, is_steady = key
            made = dealer.deal_like(epoch, self._deal(0)) if is_steady else dealer.deal(epoch)
            self._deals = dict([*self._deals.items(), (key, made)][-3:])
        return self._deals[key]

    def _setup(self) -> int:
        planner = self._planner
        options = planner.batch_size, planner.max_pixels, planner.strategy, planner.multiple
        flags = bool(self.shuffle), bool(self.drop_last), self.num_replicas
        return zlib.crc32(repr((options, flags)).encode(), zlib.crc32(planner.sizes.tobytes()))

    def _arguments(self) -> dict[str, Any] | None:
        if type(self).__init__ is not BucketBatchSampler.__init__:
            return None
        planned = ("batch_size", "max_pixels", "strategy", "multiple")
        own = ("shuffle", "seed", "drop_last", *("num_replicas", "rank") * self._is_world_given)
        arguments = {name: getattr(self._planner, name) for name in planned}
        return arguments | {x: getattr(self, x) for x in own} | {"sizes": self._planner.sizes.T}

    def _hand_over(self, rebuilt: Self) -> None:
        rebuilt._progress = self._progress  # so that the one that the user holds stays in step


def _group_world() -> World | None:
    if dist.is_available() and dist.is_initialized():
        return World(dist.get_world_size(), dist.get_rank())
    return None


def _find_world(num_replicas: int | None, rank: int | None, sampler: object) -> World | None:
    """Return the number of ranks and this one, or None while nothing is known."""
    known = _group_world()
    if isinstance(sampler, DistributedSampler):
        known = World(sampler.num_replicas, sampler.rank)
    elif sampler is not None and not isinstance(sampler, SequentialSampler):
        raise VistxError(
            "BucketBatchSampler draws every image itself, so sampler can only be a "
            f"DistributedSampler, got {type(sampler).__name__}"
        )
    if num_replicas is None and rank is None:
        return known
    if known:
        num_replicas = known.ranks if num_replicas is None else num_replicas
        rank = known.rank if rank is None and num_replicas != 1 else rank
    num_replicas = check_int("num_replicas", 1 if num_replicas is None else num_replicas)
    if rank is None and num_replicas > 1:
        raise VistxError(
            f"outside a process group, num_replicas={num_replicas} needs a rank, got none"
        )
    rank = check_int("rank", rank or 0, minimum=0)
    if rank >= num_replicas:
        raise VistxError(f"rank must be below num_replicas={num_replicas}, got {rank}")
    return World(num_replicas, rank)
