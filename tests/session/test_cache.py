from dataclasses import replace

import pytest

from tests.helpers import assert_same, picture, write_images
from vistx import Pipeline, trace
from vistx.data.items import Items
from vistx.data.randomness.global_state import item_seed
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.session.cache import CachedTracer, StageCache

PIPELINE = PRESETS["Small objects"]


@pytest.fixture
def tracer(tmp_path):
    items = Items(write_images(tmp_path, {"a.png": (40, 60)}))
    return CachedTracer(items, PIPELINE, 4, cache=StageCache(10**9))


def test_an_edit_reruns_only_from_its_step_and_gives_what_a_fresh_trace_does(tracer):
    edited = Pipeline((*PIPELINE.steps[:2], Step.of("v2.RandomCrop", size=99), *PIPELINE.steps[3:]))
    first, second = tracer.trace(0), replace(tracer, pipeline=edited).trace(0)
    kept = [a is b for a, b in zip(first.stages, second.stages, strict=True)]
    assert kept == [True] * 3 + [False] * 6
    for seed in (4, 5):
        cached = replace(tracer, pipeline=edited, seed=seed).trace(0)
        fresh = trace(edited.build(), picture(40, 60), item_seed(seed, 0))
        assert_same(cached.output, fresh.output)
        assert_same(cached.mask, fresh.mask)


def test_a_dragged_slider_leaves_only_its_last_values_behind(tracer):
    edits = [replace(tracer, pipeline=Pipeline((Step.of("v2.Pad", padding=n),))) for n in range(6)]
    for edit in edits:
        edit.trace(0)
    assert [edit.is_cached(0) for edit in edits] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("capacity", [1000, 1_000_000])
def test_it_forgets_what_does_not_fit(tracer, capacity):
    tracer = replace(tracer, cache=StageCache(capacity))
    assert tracer.trace(0).input is not tracer.trace(0).input


def test_a_full_cache_drops_only_the_oldest_stages_of_the_set_that_was_used_longest_ago():
    cache = StageCache(capacity=650_000)  # six small stages
    first, second, third = (
        CachedTracer(Items([picture(4, 4)] * 3), Pipeline(), cache=cache) for _ in range(3)
    )
    for tracer, indices in (first, [0, 1, 2]), (second, [0, 1, 2]), (first, [0]), (third, [0]):
        for index in indices:
            tracer.trace(index)
    assert [first.is_cached(index) for index in range(3)] == [True, True, True]
    assert [second.is_cached(index) for index in range(3)] == [False, True, True]
    assert third.is_cached(0)
