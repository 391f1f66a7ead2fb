"""Its entries against the real package: sizes, padding, pasted code and exported code."""

import albumentations as A
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from torchvision.transforms import v2
from torchvision.tv_tensors import Mask

from tests.helpers import picture, write_images
from tests.steps.test_entries import values
from vistx import Pipeline, VistxError, diagnose, image_sizes, parse_python, trace
from vistx.analysis.sizes import Sizer
from vistx.pipelines.live import as_pipeline
from vistx.pipelines.step import Step
from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import ValuesOnlyEffect

ON_IMAGES = [name for name, entry in CATALOG.items() if not entry.needs_targets]
AS_ADDED = ("fill", "border_mode", "interpolation", "pad_height_divisor", "pad_width_divisor")


@pytest.mark.parametrize("name", [name for name in ON_IMAGES if name.startswith("A.")])
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=8)
@given(data=st.data(), size=st.tuples(*[st.integers(42, 60)] * 2), seed=st.integers(0, 99))
def test_an_entry_says_what_its_transform_does(name, data, size, seed):
    params = CATALOG[name].params
    varied = {k: data.draw(values(x)) for k, x in params.items() if k not in (*AS_ADDED, "p")}
    try:
        step = Step.of(name, **varied, p=1).build()
        step(image=(white := np.full((*size, 3), 255, np.uint8)))
    except Exception:
        reject()
    result = trace(A.Compose([A.Pad((3, 0, 0, 0)), step]), white[:, 3:], seed)
    assert result.steps[-1].error is None
    if isinstance(CATALOG[name].effect, ValuesOnlyEffect):
        assert result.mask.sum() == size[0] * (size[1] - 3)
    else:
        np.testing.assert_array_equal(result.mask, result.output.any(2))
    if (sizer := Sizer([step])).has_rule:
        assert sizer.size_after(size) == result.steps[-1].sample.size


def test_a_reflected_border_is_padding_and_a_step_that_draws_nothing_is_not_random():
    transform = A.Compose([A.PadIfNeeded(30, 30, border_mode=4), A.Normalize(), A.HorizontalFlip()])
    result = trace(transform, picture(20, 30))
    assert result.mask.sum() == 600
    assert [step.is_random for step in result.steps] == [False, False, True]


def test_sizes_come_from_the_headers(tmp_path, monkeypatch):
    write_images(tmp_path, {"a.png": (40, 90)})
    pad = A.PadIfNeeded(None, None, pad_height_divisor=16, pad_width_divisor=16)
    transform = A.Compose([A.LongestMaxSize(50), pad, A.Normalize(), A.ToTensorV2()])
    expected = transform(image=np.zeros((40, 90, 3), np.uint8))["image"].shape[1:]
    monkeypatch.delattr("PIL.ImageFile.ImageFile.load_prepare")
    assert image_sizes(tmp_path, transform) == [expected]


SCRIPT = """
import albumentations as albu, cv2
from albumentations.pytorch import ToTensorV2
train = albu.Compose(
    [
        albu.PadIfNeeded(40, 40, border_mode=cv2.BORDER_REFLECT_101, always_apply=False),
        albu.OneOf([albu.RandomGamma(p=1), albu.Blur(blur_limit=3, p=3e-1)], p=0.9),
        albu.ShiftScaleRotate(0.1, scale_limit=0.2),
        albu.Affine(rotate=(-5, 5)),
        albu.Normalize(),
        ToTensorV2(),
    ],
    bbox_params=albu.BboxParams("yolo"),
)
"""


@pytest.mark.filterwarnings("ignore")
def test_a_script_its_object_and_the_exported_code_do_the_same():
    run, exported = {}, {}
    exec(SCRIPT, run)
    (pasted,) = parse_python(SCRIPT).values()
    exec(Pipeline.from_json(pasted.to_json()).to_python(), exported)
    live = as_pipeline(run["train"])
    assert all(isinstance(step, Step) for step in (*pasted.steps, *live.steps))
    for seed in range(6):
        outputs = []
        for each in (run["train"], exported["transform"], pasted.build(), live.build()):
            each.set_random_seed(seed)
            outputs.append(each(image=np.array(picture(30, 34)))["image"])
        assert all(each.equal(outputs[0]) for each in outputs)


def test_among_torchvisions_steps_it_is_built_and_exported_for_a_bare_image():
    pipeline, scope = Pipeline((Step.of("v2.Pad", padding=2), Step.of("A.VerticalFlip", p=1))), {}
    exec(pipeline.to_python(), scope)
    expected = np.array(v2.Pad(2)(image := picture(5, 6)))[::-1]
    for transform in (pipeline.build(), scope["transform"]):
        np.testing.assert_array_equal(transform(image), expected)


@pytest.mark.parametrize("call", ["A.GaussNoise(var_limit=9)", "A.Rotate(crop_border=True)"])
def test_an_argument_that_the_editor_lacks_leaves_the_step_as_text(call):
    (pipeline,) = parse_python(f"A.Compose([{call}])").values()
    assert [(step.code, bool(step.note)) for step in pipeline.not_run] == [(call, True)]


def test_without_the_package(monkeypatch):
    saved = Pipeline((Step.of("A.Blur"),)).to_json()
    monkeypatch.setattr(AlbumentationsAdapter, "is_installed", False)
    (pipeline,) = parse_python("A.Compose([A.Blur()])").values()
    assert "not installed" in pipeline.not_run[0].note
    with pytest.raises(VistxError, match=r"A\.Blur.*albumentations"):
        Pipeline.from_json(saved)


class _WithLabelMask:
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.transform(picture(20, 30), Mask(np.ones((20, 30), np.uint8)))


def test_in_a_dataset_of_torchvisions_a_step_with_targets_goes_by_its_own_name():
    dataset = _WithLabelMask(v2.Compose([v2.Identity(), v2.ToPILImage()]))
    too_large = Pipeline((Step.of("A.RandomCrop", height=99, width=99),))
    (finding,) = diagnose(too_large, dataset)
    assert finding.code == "step-failed"
    assert str(finding).split()[2] == "RandomCrop"
