"""The batch sampler that feeds planned batches to a DataLoader.

The sampler joins four parts, each in a module of its own:

- `dealing` makes an epoch's *deal*: the batches of all ranks, in the order in which they are used.
- `progress` decides the epoch and the first step of each *pass*, or iteration over the sampler.
- `readers` detects the *reader*: the loaders and trainers that are calling the sampler.
- `rank_check` makes sure that no rank takes its share of a pass while the others do not.

A *rank* is one process of distributed training, and a `World` is the number of ranks and this rank.
In one *step*, each rank takes one batch. A deal is stored as `Groups`: the image indices of all its
batches end to end, and the `counts` of images in each.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch.utils.data import DistributedSampler, Sampler

from vistx._compat import RebuiltByLightning, callers, is_called_by_trainer
from vistx.batching.dealing import Dealer, DealKey
from vistx.batching.plan import BatchPlan, Planner
from vistx.batching.problem import Groups
from vistx.batching.progress import Pass, Progress
from vistx.batching.rank_check import RankCheck
from vistx.batching.ranks import SINGLE_PROCESS, process_group_world, resolve_world
from vistx.batching.readers import Reader, World, find_reader
from vistx.errors import VistxError, check_int

# Three deals can be in use at once: this epoch's, the next one's (for len), and the first one's
# (for other epochs to match its length).
MAX_CACHED_DEALS = 3


class BucketBatchSampler(RebuiltByLightning, Sampler[list[int]]):
    """A DataLoader's `batch_sampler` that batches images of similar size, and still shuffles.

    It detects Lightning, accelerate, the Hugging Face Trainer and StatefulDataLoader, and adapts to
    their epochs and ranks.

    Args:
        sizes, batch_size, max_pixels, strategy, multiple: As for `plan_batches`.
        shuffle, seed: The batches follow from the seed and the epoch. Each pass is the next epoch,
            unless you call `set_epoch`.
        drop_last: Whether to leave out images rather than make a short batch, or repeat a batch
            for a rank.
        num_replicas, rank: The defaults are those of torch.distributed, even if its group is made
            later. Every rank gets equally many batches, and a pass that only some ranks make raises
            an error. With `num_replicas=1`, one rank gets all images.
        sampler: A DistributedSampler to take `num_replicas` and `rank` from. Lightning passes it.
    """

    # Users pickle samplers, so the names of all instance attributes must stay. This default is for
    # pickles that lack the attribute.
    _follows_group = False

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
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = check_int("seed", seed, minimum=0)

        self._is_world_given = num_replicas is not None or rank is not None
        # The number of ranks and this rank, or None until either is known. Read it as `_world`.
        self._found_world = resolve_world(num_replicas, rank, sampler)
        # Whether the rank is the process group's because the caller has not given one.
        self._follows_group = not (self._is_world_given or isinstance(sampler, DistributedSampler))

        self._deals: dict[DealKey, Groups] = {}  # the latest few, the oldest first
        self._plans: dict[tuple[DealKey, int], BatchPlan] = {}  # the latest one, by deal and rank
        self._progress = Progress()

    @property
    def epoch(self) -> int:
        """Return the epoch that was set, or that of the pass that is running or has just ended."""
        return self._progress.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._progress.epoch = epoch
        self._progress.is_set_by_hand = True

    @property
    def num_replicas(self) -> int:
        """Return the number of processes that share the batches."""
        return self._world.num_ranks

    @num_replicas.setter
    def num_replicas(self, count: int) -> None:
        self._set_world_by_hand(World(count, self.rank))

    @property
    def rank(self) -> int:
        """Return the number of this process among those that share the batches."""
        return self._world.rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._set_world_by_hand(World(self.num_replicas, rank))

    @property
    def plan(self) -> BatchPlan:
        """Return this rank's batches for the current epoch: after a pass, those that it yielded."""
        key = (self._deal_key(self.epoch), self.rank)
        if key not in self._plans:
            deal = self._deal(self.epoch)
            own_batches = deal.select(np.arange(self.rank, deal.num_groups, self.num_replicas))
            self._plans = {key: self._planner.describe(own_batches)}
        return self._plans[key]

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass. Once you call this, passes do not advance the epoch."""
        epoch = check_int("epoch", epoch, minimum=0)
        progress = self._progress
        if not is_called_by_trainer():
            progress.go_to_epoch(epoch)
            progress.is_set_by_hand = True
            return

        is_accelerate_starting_pass = "accelerate pass" in callers()
        if not is_accelerate_starting_pass:
            progress.take_trainers_epoch(epoch)
        elif progress.now.has_begun:
            # `epoch` is the count of accelerate's loader, which is 0 in a resumed run. So it is not
            # stored: `Progress.start_pass` gets it from the reader, and decides whether to take it.
            # An epoch that the user has set holds until its pass has begun.
            progress.is_set_by_hand = False

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch. With `max_pixels` it may vary a little."""
        reader = self._adapt_to_reader()
        epoch = self.epoch
        if self._planner.max_pixels and self._progress.is_between_epochs:
            epoch += 1
        num_batches = self._deal(epoch).num_groups
        if reader.shard is not None:  # accelerate divides by the number of ranks itself
            return num_batches
        return num_batches // self.num_replicas

    def __iter__(self) -> Iterator[list[int]]:
        reader = self._adapt_to_reader()
        num_ranks = self.num_replicas
        new_pass = self._progress.start_pass(
            reader, count_steps=lambda: len(self.plan), num_ranks=num_ranks, shuffle=self.shuffle
        )
        if reader.shard is not None:  # accelerate shares the batches out itself
            return self._draw_for_all_ranks(new_pass)

        if new_pass.is_under_torchdata and new_pass.first >= new_pass.steps:
            # torchdata resumes at the very end of an epoch. If its loop had ended, it discards this
            # pass for another, whether or not it has drawn from it. So the pass counts as begun,
            # and the next one advances the epoch. An epoch that the user has set never advances,
            # and a begun pass would make the next one repeat it from its start.
            new_pass.has_begun = not self._progress.is_set_by_hand
            return iter(())

        batches = new_pass.draw(self.plan.batches, batches_per_step=1)
        if self._follows_group and num_ranks > 1 and not reader.is_inspecting:
            epoch = self._deal_key(self.epoch).epoch
            rank_check = RankCheck(self._world, self._fingerprint(), self.seed, epoch)
            return rank_check.guard(batches, new_pass)
        return batches

    def __copy__(self) -> Self:
        """Return a shallow copy that counts its epochs by itself."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone._progress = replace(self._progress)
        return clone

    def state_dict(self, batches_done: int | None = None) -> dict[str, int]:
        """Return the position of the training loop, which is the same for every rank.

        Args:
            batches_done: How many batches the loop has finished since it started or resumed. It is
                needed only if something of your own fetches ahead of the loop.
        """
        current_pass = self._progress.now
        epoch = self.epoch
        steps_done = current_pass.steps_done
        num_steps = len(self.plan)
        if batches_done is not None:
            steps_done = current_pass.first + check_int("batches_done", batches_done, minimum=0)
            if steps_done > num_steps:
                raise VistxError(
                    "batches_done counts within this pass, which has "
                    f"{num_steps - current_pass.first} batches, got {batches_done}"
                )
        if steps_done == num_steps and self._progress.is_between_epochs:
            epoch += 1
            steps_done = 0

        state = {
            "seed": self.seed,
            "epoch": epoch,
            "batches_done": steps_done,
            "setup": self._fingerprint(),
        }
        if self._progress.is_steady:  # every epoch must have as many steps as the first
            state["steady"] = 1
        return state

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Make the next pass go on from the position that `state_dict` saved."""
        reader = self._adapt_to_reader()
        if not isinstance(state, dict) or state.get("setup") != self._fingerprint():
            raise VistxError(
                "this state is not from a sampler with the same sizes, options and number of "
                "ranks, so its place means nothing here; use set_epoch to start its epoch anew"
            )
        seed = check_int("seed", state.get("seed"), minimum=0)
        saved_epoch = check_int("epoch", state.get("epoch"), minimum=0)
        steps_done = check_int("batches_done", state.get("batches_done"), minimum=0)

        progress = self._progress
        epoch_before_loading = self.epoch
        self.seed = seed
        progress.resume(saved_epoch, steps_done)
        if "steady" in state:
            progress.is_steady = True

        # torchdata loads the state only once the loop has begun, which is after the loop's call of
        # set_epoch. If the saved epoch is finished, that call must not be undone.
        was_later_epoch_set = progress.is_set_by_hand and epoch_before_loading > saved_epoch
        if reader.keeps_state and was_later_epoch_set and steps_done >= len(self.plan):
            progress.go_to_epoch(epoch_before_loading)

    def _draw_for_all_ranks(self, new_pass: Pass) -> Iterator[list[int]]:
        """Return an iterator over the whole deal, of which accelerate keeps this rank's batches."""
        deal = self._deal(self.epoch)
        if new_pass.reader.gathers_tensors and len(set(deal.counts.tolist())) > 1:
            raise VistxError(
                "on several processes the Trainer evaluates only batches of one length; leave "
                "get_eval_dataloader as it is, and write data_collator=vistx.pad_collate"
            )
        return new_pass.draw(deal.to_lists(), batches_per_step=self.num_replicas)

    def _adapt_to_reader(self) -> Reader:
        """Find what is calling the sampler, update the ranks to suit it, and return it."""
        reader = find_reader(self)
        if reader.asks_length_once:
            self._progress.is_steady = True

        accelerate_world = reader.shard
        if accelerate_world and not self._is_world_given:
            self._found_world = accelerate_world
            if process_group_world() is None:  # accelerate may run without a group
                self._follows_group = False
        elif accelerate_world and self.num_replicas == 1:
            # For each batch that the loop takes, accelerate draws one for every rank. So the pass
            # must not read its position from the loader, and counts the drawn batches instead.
            reader.loader = None
        elif accelerate_world and self.num_replicas != accelerate_world.num_ranks:
            raise VistxError(
                f"accelerate shares this loader among {accelerate_world.num_ranks} processes; "
                "write BucketBatchSampler(...) without num_replicas and rank, "
                f"got {self.num_replicas}"
            )
        elif self._follows_group:
            # The group may have been made or destroyed since the last call.
            self._found_world = process_group_world()
        return reader

    def _set_world_by_hand(self, world: World) -> None:
        self._found_world = world
        self._is_world_given = True
        self._follows_group = False

    @property
    def _world(self) -> World:
        """Return the number of ranks and this rank. While they are unknown, look for a group."""
        if self._found_world is None:
            self._found_world = process_group_world()
        return self._found_world or SINGLE_PROCESS

    def _deal_key(self, epoch: int) -> DealKey:
        """Return the cache key of an epoch's deal. It has the options, since users may set them."""
        dealer = Dealer(self._planner, self.num_replicas, self.seed, self.shuffle, self.drop_last)
        if not self.shuffle and not self.drop_last:
            epoch = 0  # all epochs have the same batches
        may_differ_in_length = epoch != 0 and self._planner.max_pixels is not None
        must_match_first_epoch = may_differ_in_length and self._progress.is_steady
        return DealKey(dealer, epoch, must_match_first_epoch)

    def _deal(self, epoch: int) -> Groups:
        """Return the batches of all ranks for an epoch, from the cache if they are there."""
        key = self._deal_key(epoch)
        if key not in self._deals:
            if key.must_match_first_epoch:
                deal = key.dealer.deal_to_match(key.epoch, reference=self._deal(0))
            else:
                deal = key.dealer.deal(key.epoch)
            # The cache is replaced and not changed in place, since copies of the sampler share it.
            entries = [*self._deals.items(), (key, deal)]
            self._deals = dict(entries[-MAX_CACHED_DEALS:])
        return self._deals[key]

    def _fingerprint(self) -> int:
        """Return a checksum of the sizes and the options. Saved states rely on this formula."""
        planner = self._planner
        planning = (planner.batch_size, planner.max_pixels, planner.strategy, planner.multiple)
        dealing = (bool(self.shuffle), bool(self.drop_last), self.num_replicas)
        sizes_checksum = zlib.crc32(planner.sizes.tobytes())
        return zlib.crc32(repr((planning, dealing)).encode(), sizes_checksum)

    def _arguments(self) -> dict[str, object] | None:
        """Return the arguments from which Lightning can construct this sampler again.

        The result is None for a subclass with its own `__init__`, whose arguments are unknown.
        """
        if type(self).__init__ is not BucketBatchSampler.__init__:
            return None
        arguments: dict[str, object] = {
            "sizes": self._planner.sizes.T,
            "batch_size": self._planner.batch_size,
            "max_pixels": self._planner.max_pixels,
            "strategy": self._planner.strategy,
            "multiple": self._planner.multiple,
            "shuffle": self.shuffle,
            "seed": self.seed,
            "drop_last": self.drop_last,
        }
        if self._is_world_given:
            arguments["num_replicas"] = self.num_replicas
            arguments["rank"] = self.rank
        return arguments

    def _hand_over(self, rebuilt: Self) -> None:
        """Share the progress with Lightning's copy, so that the user's sampler stays in step."""
        rebuilt._progress = self._progress
