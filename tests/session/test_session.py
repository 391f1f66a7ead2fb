from dataclasses import replace

import pytest
from torchvision.datasets import ImageFolder

import vistx
from tests.helpers import varied_sizes, write_images
from vistx.limits import LOCAL
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path, {f"a/{i:02}.png": x for i, x in enumerate(varied_sizes(11))})


def session(folder, limits=LOCAL, **settings):
    return Session(Source.of(folder), Settings.of(**settings), Resources(limits))


def test_it_plans_the_batches_that_the_sampler_makes(folder):
    pipeline = PRESETS["Keep sizes"]
    sizes = [image.size[::-1] for image, _ in ImageFolder(folder, pipeline.build())]
    sampler = vistx.BucketBatchSampler(sizes, 3, seed=5)
    planned = session(folder, pipeline=pipeline, batch_size=3, seed=5, shuffle=True).batches
    assert planned.analysis().plan.batches == list(sampler)


def test_a_check_in_slices_finds_what_diagnose_does(folder):
    pipeline = vistx.Pipeline((Step.of("v2.CenterCrop", size=120),))
    chosen = Settings.of(pipeline=pipeline, check="one", is_checking=True)
    make = Source.of(folder), chosen, Resources()
    while (checks := Session(*make).checks).running:
        checks.advance(0.01)
    assert checks.is_whole
    assert checks.findings == vistx.diagnose(pipeline, folder) != []


def test_limits_are_a_value(folder):
    pipeline = vistx.Pipeline((Step.of("v2.Resize", size=(900, 900)),))
    assert session(folder, pipeline=pipeline).page.result(0).size == (900, 900)
    with pytest.raises(vistx.VistxError, match="500,000"):
        session(folder, replace(LOCAL, step_pixels=500_000), pipeline=pipeline).page.result(0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": -1}, "seed .* -1"),
        ({"strategy": "best"}, "strategy .*'tight'.* 'best'"),
        ({"batch_size": None}, "batch size.*megapixels"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(vistx.VistxError, match=message):
        Settings.of(**settings)
