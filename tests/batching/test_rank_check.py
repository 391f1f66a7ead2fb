"""A rank never gets a part of the set unless the other ranks get the rest."""

import multiprocessing
import os
import sys
from itertools import chain, islice

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import vistx
from tests.helpers import noise, varied_sizes
from vistx.batching import rank_check

RANKS = 3
SIZES = varied_sizes(40)
EVERY = list(chain(*DataLoader(range(40), 4, collate_fn=list)))


def loader(batch_size=4, workers=0, **options):
    sampler = vistx.BucketBatchSampler(SIZES, batch_size, **options)
    return DataLoader(range(40), batch_sampler=sampler, collate_fn=list, num_workers=workers)


def check_shared(batches):
    shares = [None] * RANKS
    dist.all_gather_object(shares, list(chain(*batches)))
    assert sorted(chain(*shares)) == EVERY


def check_refused(batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rank_check, "WAIT_SECONDS", 0.1)
        patch.setattr(rank_check, "WAIT_FOR_RANK_0_SECONDS", 0.1)
        with pytest.raises(vistx.VistxError, match="num_replicas=1"):
            list(batches)


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    shared = loader()
    dist.init_process_group("gloo", store, rank=rank, world_size=RANKS)

    if rank == 0:  # neither of these is a pass
        next(iter(shared))
        images = [noise(3, 8, 8)] * 40
        vistx.diagnose(None, DataLoader(images, batch_sampler=shared.batch_sampler), limit=1)
    dist.barrier()
    check_shared(shared)
    check_shared(loader(workers=1))
    check_shared(loader(40))
    next(iter(shared))

    if rank == 0:
        check_refused(shared)
        check_refused(islice(shared, len(shared)))
        check_refused(loader(40))
        check_refused(loader(5, workers=1))
        assert sorted(chain(*loader(num_replicas=1))) == EVERY
        assert len(list(loader(num_replicas=RANKS, rank=0))) == len(shared)
    else:
        check_refused(loader(6))
    dist.barrier()
    check_shared(loader())
    check_refused(loader(7, seed=rank))

    drifting = loader(3)
    if rank == 0:
        list(islice(drifting, 2))
        check_refused(drifting)
    drifting.batch_sampler.set_epoch(1)
    dist.barrier()
    check_shared(drifting)

    dist.destroy_process_group()
    assert sorted(chain(*shared)) == EVERY


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to import torch only once")
def test_ranks_share_a_pass_or_are_refused(tmp_path):
    fork, store = multiprocessing.get_context("fork"), (tmp_path / "store").as_uri()
    ranks = [fork.Process(target=run_rank, args=(rank, store)) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * RANKS
