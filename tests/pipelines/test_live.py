import numpy as np
import pytest
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.helpers import assert_same, picture
from vistx import VistxError, trace
from vistx import transforms as T
from vistx.limits import LOCAL
from vistx.pipelines.live import as_pipeline, as_pipelines, live_objects
from vistx.pipelines.pipeline import parse_lenient
from vistx.pipelines.step import CustomStep, Step
from vistx.steps.catalog import CATALOG


@pytest.mark.parametrize("name", [name for name in CATALOG if not name.endswith(".Compose")])
def test_every_step_of_the_catalog_is_read_back_from_its_object(name):
    (step,) = as_pipeline(Step.of(name).build(), has_targets=True).steps
    assert step.to_dict()["transform"] == name


@pytest.mark.parametrize("api", [v1, v2])
def test_a_pipeline_taken_apart_does_the_same_also_after_the_browser(api):
    transform = api.Compose(
        [
            api.RandomCrop(30, (1, 2, 3, 4), fill=(1, 2, 3)),
            nn.Sequential(api.Resize(25, 3), T.PadToSize(40, fill="border")),
            api.RandomChoice([api.ColorJitter(0.3, hue=0.1), lambda x: x.rotate(5), api.Pad(1)]),
            api.PILToTensor(),
            lambda x: x / 255,
            api.RandomErasing(1, value="random"),
            api.Normalize(np.array([0.1, 0.2, 0.3]), [1, 2, 3]),
        ]
    )
    pipeline = as_pipeline(transform)
    assert [isinstance(step, Step) for step in pipeline.steps] == [True] * 5 + [False, True, True]
    returned = parse_lenient(pipeline.to_json(), live_objects([pipeline]), LOCAL)
    assert returned == pipeline
    for seed in range(6):
        image = picture(33, 44)
        assert_same(
            trace(returned.build(), image, seed).output, trace(transform, image, seed).output
        )


class Wider(v2.Pad):
    pass


def hooked():
    step = v2.Pad(1)
    step.register_forward_hook(lambda *_: None)
    return step


@pytest.mark.parametrize(
    "step", [Wider(1), v2.Pad(1, {tv_tensors.Mask: 255, tv_tensors.Image: 9}), hooked()]
)
def test_what_the_catalog_would_not_build_back_runs_as_it_is(step):
    (kept,) = as_pipeline(step).steps
    assert isinstance(kept, CustomStep)
    assert kept.build() is step


@pytest.mark.parametrize(
    ("transform", "message"), [([v2.Pad(1)], "Compose.*list"), ({}, "dict.*none")]
)
def test_what_is_no_transform(transform, message):
    with pytest.raises(VistxError, match=message):
        as_pipelines(transform)
