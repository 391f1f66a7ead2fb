"""Real short trainings. A run's name gives its sampler's options, and where it was resumed."""

import json
import re
from itertools import chain

import pytest

from tests.helpers import run_ranks
from tests.trainers import job
from vistx import BucketBatchSampler

pytestmark = pytest.mark.trainers


def by_hand(options, ranks, rank):
    sampler = BucketBatchSampler(job.SIZES, seed=9, num_replicas=ranks, rank=rank, **options)
    epochs = []
    for epoch in range(job.EPOCHS):
        sampler.set_epoch(epoch)
        epochs.append(list(sampler))
    return epochs


def check_whole(shares):
    assert len(set(map(len, shares))) == 1
    steps, rest = divmod(len(shares[0]), job.EPOCHS)
    epochs = [[x[n * steps : (n + 1) * steps] for x in shares] for n in range(job.EPOCHS)]
    assert not rest
    assert len(set(map(str, epochs))) == job.EPOCHS
    for epoch in epochs:
        assert sorted(chain(*chain(*epoch))) == list(range(len(job.SIZES)))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("trainer", ["torch", "accelerate", "transformers", "lightning"])
def test_each_image_is_seen_once_in_an_epoch(trainer, ranks, tmp_path):
    assert run_ranks(ranks, "-m", f"tests.trainers.with_{trainer}", folder=tmp_path) == [0] * ranks
    records = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    whole = {"count": [[*chain(*by_hand(job.OPTIONS["count"], ranks, r))] for r in range(ranks)]}
    for name in (name for name in records[0] if not name.startswith("unchecked")):
        shares = [record[name] for record in records]
        expected, done = whole.setdefault(name.partition(":")[0], shares), 0
        check_whole(expected)
        if resumed := re.search(r"from (\d)\.(\w+)", name):
            steps = len(expected[0]) // job.EPOCHS
            done = int(resumed[1]) * steps + int(resumed[2].replace("end", str(steps)))
        assert shares == [share[done:] for share in expected], name


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_budget_would_give_a_later_epoch_more_steps(ranks):
    first, *later = map(len, by_hand(job.OPTIONS["budget"], ranks, 0))
    assert max(later) > first
