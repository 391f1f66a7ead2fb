import itertools
import json
import pickle
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, RandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers import varied_sizes
from vistx import BucketBatchSampler, VistxError, plan_batches

SIZES = varied_sizes(103)
DIGESTS = [2428733403, 4261732366, 3805517486]  # as the first release gave them


def epoch(sampler, number):
    sampler.set_epoch(number)
    return list(sampler)


def indices(sampler, kind=DataLoader, **options):
    return kind(range(103), batch_sampler=sampler, collate_fn=list, **options)


def flat(batches):
    return sorted(itertools.chain(*batches))


def test_shuffling_changes_the_mates_for_little_waste():
    sizes = varied_sizes(20_000)
    sampler = BucketBatchSampler(sizes, 32)
    first, second = epoch(sampler, 0), epoch(sampler, 1)
    mates = {index: set(batch) for batch in first for index in batch}
    kept = [(len(mates[i] & set(batch)) - 1) / 31 for batch in second for i in batch]
    assert np.mean(kept) < 0.25
    assert sampler.plan.waste < plan_batches(sizes, 32).waste + 0.05
    heights = [height for height, _ in sampler.plan.shapes]
    assert abs(np.corrcoef(heights, range(len(heights)))[0, 1]) < 0.2


def test_equal_sizes_are_shuffled_too():
    sampler = BucketBatchSampler([(9, 9)] * 64, 8)
    assert not {frozenset(b) for b in epoch(sampler, 0)} & {frozenset(b) for b in epoch(sampler, 1)}


def test_batches_follow_from_seed_and_epoch():
    def batches(seed, number, **options):
        return epoch(BucketBatchSampler(SIZES, 8, seed=seed, **options), number)

    assert batches(1, 2) == batches(1, 2) != batches(2, 1)
    assert batches(3, 5, shuffle=False) == plan_batches(SIZES, 8, seed=3).batches


@pytest.mark.parametrize("options", [{"batch_size": 8}, {"max_pixels": 90_000}])
def test_each_pass_is_the_next_epoch_until_one_is_set(options):
    sampler, by_hand = (BucketBatchSampler(SIZES, **options) for _ in range(2))
    for number in range(8):
        length = len(sampler)
        assert list(sampler) == sampler.plan.batches == epoch(by_hand, number)
        assert length == len(by_hand)
    assert epoch(sampler, 1) == list(sampler) == epoch(by_hand, 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_peek_is_no_epoch_but_a_pass_that_is_cut_short_is(workers):
    sampler, by_hand = (BucketBatchSampler(SIZES, 8) for _ in range(2))
    loader = indices(sampler, num_workers=workers)
    next(iter(loader))
    assert list(itertools.islice(loader, 2)) == epoch(by_hand, 0)[:2]
    assert list(loader) == epoch(by_hand, 1)
    assert len({tuple(next(iter(loader))) for _ in range(4)}) >= 3


def test_ranks_that_only_ever_peek_are_warned():
    sampler = BucketBatchSampler(SIZES, 8, num_replicas=2, rank=0)
    assert next(iter(sampler)) == next(iter(sampler))
    with pytest.warns(UserWarning, match="set_epoch"):
        iter(sampler)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_over", [False, True])
@pytest.mark.parametrize("sets_epoch", [None, 0, 1])
def test_a_stateful_loader_resumes_at_the_end_of_an_epoch(workers, is_over, sets_epoch):
    def make():
        return indices(BucketBatchSampler(SIZES, 26), StatefulDataLoader, num_workers=workers)

    loader, resumed = make(), make()
    loader.batch_sampler.set_epoch(0)
    assert len(list(itertools.islice(loader, 4 + is_over))) == 4
    resumed.load_state_dict(loader.state_dict())
    if sets_epoch is not None:
        resumed.batch_sampler.set_epoch(sets_epoch)
    if sets_epoch == 0 or (sets_epoch is None and not is_over):
        assert list(resumed) == []
    if sets_epoch == 0:
        resumed.batch_sampler.set_epoch(1)
    assert list(resumed) == epoch(loader.batch_sampler, 1)


def test_it_can_be_pickled_while_workers_draw_from_it():
    sampler = BucketBatchSampler(SIZES, 8)
    batches = iter(indices(sampler, num_workers=1))
    next(batches), next(batches)
    assert pickle.loads(pickle.dumps(sampler)).state_dict()["batches_done"] == 2


def test_the_batches_of_an_epoch_stay_as_released():
    def digest(rank, **options):
        sampler = BucketBatchSampler(SIZES, num_replicas=3, rank=rank, seed=2, **options)
        return zlib.crc32(str([epoch(sampler, 4), sampler.state_dict()]).encode())

    assert [digest(0, batch_size=8), digest(1, max_pixels=90_000)] == DIGESTS[:2]
    assert digest(2, batch_size=5, drop_last=True, shuffle=False) == DIGESTS[2]


@given(
    count=st.integers(0, 50),
    batch_size=st.none() | st.integers(1, 8),
    budget=st.none() | st.integers(5_000, 200_000),
    ranks=st.integers(1, 5),
    flags=st.fixed_dictionaries({"shuffle": st.booleans(), "drop_last": st.booleans()}),
)
def test_ranks_get_equal_shares(count, batch_size, budget, ranks, flags):
    budget = budget or (None if batch_size else 50_000)
    options = {"max_pixels": budget, "num_replicas": ranks, **flags}
    samplers = [
        BucketBatchSampler(SIZES[:count], batch_size, rank=r, **options) for r in range(ranks)
    ]
    shares = [epoch(sampler, 3) for sampler in samplers]
    assert {len(each) for each in shares + samplers} == {len(shares[0])}
    batches = list(itertools.chain(*shares))
    for batch in batches:
        assert 1 <= len(batch) <= (batch_size or count)
        pixels = np.max([SIZES[i] for i in batch], axis=0).prod() * len(batch)
        assert len(batch) == 1 or pixels <= (budget or pixels)
    if flags["drop_last"]:
        assert (
            len(set(flat(batches)))
            == len(flat(batches))
            > count - (batch_size or 1) * ranks - ranks
        )
        assert budget or all(len(batch) == batch_size for batch in batches)
    elif len(batches) > count:  # too few to go round
        assert set(flat(batches)) == set(range(count))
        assert len(batches) < count + ranks
    else:
        assert flat(batches) == list(range(count))


def test_a_step_costs_every_rank_about_the_same():
    sizes = varied_sizes(4000)
    plans = [BucketBatchSampler(sizes, 16, num_replicas=4, rank=rank).plan for rank in range(4)]
    costs = np.array([np.prod(p.shapes, axis=1) * [len(b) for b in p.batches] for p in plans])
    assert costs.max(axis=0).sum() < 1.1 * costs.mean(axis=0).sum()


def test_drop_last_drops_a_fresh_remainder():
    sampler = BucketBatchSampler(SIZES, 10, drop_last=True, shuffle=False)
    dropped = [set(range(103)) - set(flat(epoch(sampler, number))) for number in range(8)]
    assert {len(each) for each in dropped} == {3}
    assert len(set.union(*dropped)) > 15


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [1, 5, 13])
def test_resumes_mid_epoch(workers, stop):
    loader = partial(indices, num_workers=workers)
    sampler = BucketBatchSampler(SIZES, 8, seed=7)
    following, expected = epoch(sampler, 3), epoch(sampler, 2)
    seen = list(itertools.islice(loader(sampler), stop))
    state = json.loads(json.dumps(sampler.state_dict()))
    assert state == sampler.state_dict(stop)

    resumed = BucketBatchSampler(SIZES, 8)
    resumed.load_state_dict(state)
    resumed.set_epoch(2)
    assert seen + list(loader(resumed)) == expected
    assert epoch(resumed, 3) == following


def test_bad_input():
    state = BucketBatchSampler(SIZES, 8).state_dict()
    for call, message in [
        (lambda: BucketBatchSampler(SIZES, 9).load_state_dict(state), "state.*sizes"),
        (lambda: BucketBatchSampler(SIZES[::-1], 8).load_state_dict(state), "state.*sizes"),
        (lambda: BucketBatchSampler(SIZES, 8, num_replicas=2), "num_replicas=2.*rank"),
        (
            lambda: BucketBatchSampler(SIZES, 8, num_replicas=2, rank=2),
            r"rank.*num_replicas=2.*\b2$",
        ),
        (lambda: BucketBatchSampler(SIZES, 8, sampler=RandomSampler(SIZES)), "RandomSampler"),
    ]:
        with pytest.raises(VistxError, match=message):
            call()


def test_a_resumed_pass_can_be_resumed_again():
    first, second, third = (BucketBatchSampler(varied_sizes(40), 4) for _ in range(3))
    second.load_state_dict(first.state_dict(batches_done=6))
    assert len(list(second)) == 4
    third.load_state_dict(second.state_dict(batches_done=2))
    assert list(third) == list(first)[8:]
    with pytest.raises(VistxError, match=r"batches_done.*\b10\b.*\b11\b"):
        first.state_dict(batches_done=11)


def test_drop_last_keeps_every_image_under_a_budget():
    sampler = BucketBatchSampler(varied_sizes(50), 32, max_pixels=100_000, drop_last=True)
    assert sorted(index for batch in sampler for index in batch) == list(range(50))
