import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests.helpers import assert_same, noise, numbers_in, picture
from vistx import Pipeline, VistxError, trace
from vistx import transforms as T
from vistx.analysis.direct import first_checkpoint, run_steps
from vistx.data.outputs.sample import sample_from_item
from vistx.limits import Limits
from vistx.pipelines.presets import PRESETS

SMALL_OBJECTS = PRESETS["Small objects"].build()


def draws():
    return torch.rand(1).item(), random.random(), np.random.random()


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@pytest.mark.parametrize(
    "transform",
    [
        SMALL_OBJECTS,
        v1.Compose([v1.RandomResizedCrop(20), v1.Compose([v1.ColorJitter(0.4), v1.ToTensor()])]),
        nn.Sequential(v2.RandomCrop(8), v2.RandAugment(), v2.RandomRotation(30, expand=True)),
        v1.Compose([v1.ToTensor(), lambda x: x * sum(draws()), lambda x: x + sum(draws())]),
    ],
)
@given(seed=st.integers(0, 2**32 - 1))
def test_output_is_that_of_a_seeded_call(transform, seed):
    image = picture(30, 45)
    output = trace(transform, image, seed).output
    seed_all(seed)
    assert_same(output, transform(image))


def test_the_callers_random_state_and_tensors_are_left_alone():
    image = noise(3, 8, 8, dtype=torch.float32)
    steps = [v2.Normalize([0.5], [2], inplace=True), lambda x: x.mul_(0 * sum(draws()))]
    seed_all(5)
    expected = draws()
    seed_all(5)
    result = trace(v2.Compose(steps), image)
    assert draws() == expected
    assert_same(image, noise(3, 8, 8, dtype=torch.float32))
    assert_same(result.steps[0].output, (image - 0.5) / 2)


def test_threads_do_not_share_their_draws():
    def run(seed):
        return trace(SMALL_OBJECTS, picture(40, 60), seed).output

    with ThreadPoolExecutor(4) as pool:
        for seed, output in enumerate(list(pool.map(run, range(16)))):
            assert_same(output, run(seed))


def test_a_failing_step_ends_the_trace_with_its_error():
    result = trace(v2.Compose([v2.Pad(1), v2.RandomCrop(50), T.Invert()]), picture(9, 9))
    assert [step.name for step in result.steps] == ["Pad", "RandomCrop"]
    assert result.steps[0].error is None
    assert result.steps[1].failure.type_name == "ValueError"
    assert {50, 11} <= set(numbers_in(result.steps[1].error))
    assert (result.output, result.mask) == (None, None)


@pytest.mark.parametrize(
    ("step", "image"),
    [
        (v2.Pad(100_000), picture(8, 8)),
        (v2.CenterCrop(100_000), picture(8, 8)),
        (v2.Resize(256), picture(1, 5000)),
        (v2.RandomCrop(8, padding=100_000), picture(8, 8)),
        (v2.RandomRotation(45, expand=True), picture(1, 50_000)),
        (T.PadToMultiple(10**6), noise(3, 8, 8)),
        (T.PadDimensions((10**9, None, None)), noise(3, 8, 8)),
    ],
)
def test_a_huge_output_is_refused_before_it_is_made(step, image):
    assert Limits().step_pixels in numbers_in(trace(step, image).steps[0].error)


def test_the_output_that_fills_a_trace_is_dropped():
    image = picture(100, 100)
    start = first_checkpoint(image, sample_from_item(image), 0)
    limits = Limits(trace_bytes=200_000)
    checkpoints = run_steps(start, [v2.ToImage(), v2.ToDtype(torch.float32)], limits)
    steps = [each.stage for each in checkpoints[1:]]
    assert steps[0].error is None
    assert steps[1].output is None
    assert 200_000 in numbers_in(steps[1].error)


def test_a_pipeline_has_to_be_built():
    with pytest.raises(VistxError, match=r"\.build\(\)"):
        trace(Pipeline(), picture(2, 2))
