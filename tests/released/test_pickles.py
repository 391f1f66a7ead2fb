"""What users have pickled with release 0.2.0 opens, and does what it did then."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import vistx
from tests.ragged.oracle import SIZES, assert_near, images_of
from tests.released import pickled

HERE = Path(__file__).parent
SAMPLER_RESULTS = json.loads((HERE / "samplers.json").read_text())

pytest.importorskip("numpy._core", reason="NumPy reads the arrays of version 2 from 1.26.1 on")


@pytest.fixture(scope="module")
def saved():
    return torch.load(pickled.FILE, weights_only=False)


@pytest.mark.parametrize("new", pickled.new_transforms(), ids=lambda new: type(new).__name__)
def test_a_transform(saved, new):
    name = type(new).__name__
    transform = saved["transforms"][name]
    assert type(transform) is getattr(vistx.transforms, name)
    assert vars(transform).keys() >= vars(new).keys()
    assert repr(transform) == saved["reprs"][name]
    assert_close(pickled.apply(transform), saved["results"][name], rtol=0, atol=0)


def test_the_model(saved):
    new = vistx.FCN()
    new.load_state_dict(saved["model"].state_dict())
    image = pickled.images()[0][None]
    assert_close(saved["model"](image), new(image))


def test_a_batch_and_its_collate_function(saved):
    for batch in saved["batch"], saved["collate"](pickled.images()):
        assert type(batch) is vistx.PaddedBatch
        assert batch.sizes == [(11, 14), (13, 12)]
        assert_close(batch.data[0], F.pad(pickled.images()[0], (0, 2, 0, 5), value=0.5))
        assert_close(batch.unpad(), pickled.images())


def test_a_batch_with_target_images(saved):
    batch, targets = saved["batch with targets"]
    assert_close(batch.unpad(), pickled.images())
    assert_close(targets.unpad(), [image[:1] for image in pickled.images()])
    assert_close(list(targets), targets.unpad())


def test_a_plan(saved):
    plan = saved["plan"]
    assert sorted(map(sorted, plan.batches)) == [[0, 2], [1, 3]]
    assert plan.waste == pytest.approx(1 - (24 + 30 + 81 + 72) / (2 * 30 + 2 * 81))


def test_the_wrapper_of_exact():
    saved = torch.load(HERE / "wrappers.pt", weights_only=False)
    wrapper = saved["plain"].double()
    assert (wrapper.epoch, wrapper.fallbacks[0].operation) == (3, "unfold")
    model = nn.Sequential(*wrapper.children())
    images = images_of(SIZES)
    assert_near(wrapper(images)[1], model(images[1][None])[0], 1e-9)
    stack = images[:1] * 2
    assert_near(wrapper.train()(stack)[0], model(torch.stack(stack))[0], 1e-9)
    assert saved["strict"].norm == 3
    with pytest.raises(vistx.VistxError, match="exact is strict"):
        saved["strict"]([torch.rand(3, 3, 2), torch.rand(3, 4, 2)], torch.rand(2))


@pytest.mark.parametrize("name", SAMPLER_RESULTS)
def test_a_sampler_goes_on_as_it_would_have(name):
    sampler = pickle.loads((HERE / "samplers.pickle").read_bytes())[name]
    assert sampler.state_dict() == SAMPLER_RESULTS[name]["state"]
    assert [list(sampler), list(sampler)] == SAMPLER_RESULTS[name]["passes"]
