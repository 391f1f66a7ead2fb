import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import sizes as size
from tests.helpers import varied_sizes
from vistx import VistxError, plan_batches
from vistx.batching.analysis import PlanAnalysis
from vistx.batching.strategies import STRATEGIES, tight

LISTS = Path(__file__).parents[3] / "shared" / "data" / "sizes"
size_lists = st.lists(size, min_size=1, max_size=60)


def box(sizes, batch, multiple=1):
    return tuple(math.ceil(max(sizes[i][k] for i in batch) / multiple) * multiple for k in (0, 1))


def padded(sizes, batches, multiple=1):
    return sum(len(batch) * math.prod(box(sizes, batch, multiple)) for batch in batches if batch)


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(
    size_lists, st.none() | st.integers(1, 9), st.none() | st.integers(1, 9000), st.integers(1, 8)
)
def test_a_plan_keeps_its_limits_and_reports_itself(strategy, sizes, batch_size, budget, multiple):
    budget = budget or (None if batch_size else 1500)
    plan = plan_batches(sizes, batch_size, max_pixels=budget, strategy=strategy, multiple=multiple)
    assert sorted(itertools.chain(*plan.batches)) == list(range(len(sizes)))
    assert all(1 <= len(batch) <= (batch_size or 60) for batch in plan.batches)
    over = [
        batch for batch in plan.batches if padded(sizes, [batch], multiple) > (budget or math.inf)
    ]
    assert sorted(over) == [[index] for index in plan.oversized]
    assert plan.shapes == [box(sizes, batch, multiple) for batch in plan.batches]
    real = sum(map(math.prod, sizes))
    assert plan.waste == pytest.approx(1 - real / padded(sizes, plan.batches, multiple))


@given(size_lists, st.integers(1, 9), st.integers(1, 8), st.integers(0, 9))
def test_tight_has_one_short_batch_and_is_never_worse(sizes, batch_size, multiple, seed):
    plans = {
        name: plan_batches(sizes, batch_size, strategy=name, multiple=multiple, seed=seed)
        for name in STRATEGIES
    }
    for plan in plans.values():
        assert len(plan) == math.ceil(len(sizes) / batch_size)
        assert sum(len(batch) < batch_size for batch in plan.batches) <= 1
        assert plans["tight"].waste <= plan.waste


def test_tight_is_close_to_the_best_of_all_plans():
    excess = []
    for seed in range(20):
        sizes = varied_sizes(9, seed)
        best = min(
            padded(sizes, [a, b, set(range(9)) - {*a, *b}])
            for a in itertools.combinations(range(9), 3)
            for b in itertools.combinations(set(range(9)) - set(a), 3)
        )
        excess.append(padded(sizes, plan_batches(sizes, 3).batches) / best)
    assert np.mean(excess) < 1.01


def test_the_simple_orders():
    sizes = [(30, 10), (10, 50), (20, 20), (10, 40)]
    expected = {
        "sequential": [[0, 1], [2, 3]],
        "sorted": [[3, 1], [2, 0]],
        "area": [[0, 2], [3, 1]],
    }
    assert {name: plan_batches(sizes, 2, strategy=name).batches for name in expected} == expected
    assert plan_batches(sizes, 2, strategy="aspect").batches[0] == [0, 2]


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"max_pixels": 400_000}])
def test_long_lists_are_planned_in_blocks(monkeypatch, options):
    monkeypatch.setattr(tight, "MAX_BLOCK_IMAGES", 500)
    sizes = varied_sizes(2003)
    plan, by_sorting = (plan_batches(sizes, **options, strategy=s) for s in ("tight", "sorted"))
    assert sorted(itertools.chain(*plan.batches)) == list(range(2003))
    assert len(plan) <= len(by_sorting)
    assert plan.waste < 0.7 * by_sorting.waste


@pytest.mark.skipif(not LISTS.is_dir(), reason="needs the size lists of the public data sets")
@pytest.mark.parametrize(
    ("name", "percent"),
    {
        "coco_photos": 1.2,
        "gtsrb_signs": 5.5,
        "iam_text_lines": 3.7,
        "imagenet_web": 23.0,
        "ndsb_plankton": 13.5,
    }.items(),
)
def test_waste_on_public_data_sets(name, percent):
    sizes = np.loadtxt(LISTS / f"{name}.csv", delimiter=",", skiprows=1)
    assert plan_batches(sizes, 32).waste <= percent / 100


def test_no_images_make_no_batches():
    assert (plan_batches([], 4).batches, plan_batches([], max_pixels=9).waste) == ([], 0)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([(1, 1)], {"batch_size": None}, "batch_size.*max_pixels"),
        ([(1, 1)], {"batch_size": 0}, r"batch_size.*\b0$"),
        ([(1, 1)], {"strategy": "best"}, "strategy.*'tight'.*'best'"),
        ([(1, 1), (0, 5)], {}, r"\(0, 5\).*\b1$"),
        ([(1.5, 1)], {}, r"\(1\.5, 1\).*\b0$"),
        ([(3, 20, 20)], {}, r"sizes.*\(1, 3\)"),
        ([(1, 1), (1,)], {}, "sizes.*pairs"),
    ],
)
def test_bad_input(sizes, options, message):
    with pytest.raises(VistxError, match=message):
        plan_batches(sizes, **{"batch_size": 2} | options)


@given(size_lists, st.integers(1, 6), st.integers(1, 4))
def test_analysis_agrees_with_counting_by_hand(sizes, batch_size, multiple):
    plan = plan_batches(sizes, batch_size, strategy="random", multiple=multiple)
    analysis = PlanAnalysis(plan, sizes, multiple)
    forced, padding = {}, []
    for number, batch in enumerate(plan.batches):
        padding.append(padded(sizes, [batch], multiple) - sum(math.prod(sizes[i]) for i in batch))
        for index in batch:
            assert analysis.batch_of[index] == number
            rest = [other for other in batch if other != index]
            forced[index] = len(rest) * math.prod(plan.shapes[number]) - padded(
                sizes, [rest], multiple
            )
    assert analysis.padding.tolist() == padding
    expected = {index: pixels / sum(padding) for index, pixels in forced.items() if pixels}
    assert dict(analysis.outliers(60)) == pytest.approx(expected)


def test_label_mix():
    plan = plan_batches([(1, 1)] * 5, 2, strategy="sequential")
    assert PlanAnalysis(plan, [(1, 1)] * 5).label_mix("aaabb") == pytest.approx((4 / 3, 1 / 3))
