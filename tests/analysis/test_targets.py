import albumentations as A
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import vistx
from tests.helpers import assert_same, write_images
from tests.labelled import assert_on_their_objects, scene, skip_where_sanitizing_fails
from vistx import trace, transforms, watch
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.steps.catalog import CATALOG

OWN = [
    transforms.SmartResizePad(70),
    transforms.SmartResizePad(70, keep_aspect=True),
    transforms.Letterbox((100, 130)),
    transforms.ResizeToFit(64),
    transforms.PadToSize(120, fill="border"),
    transforms.PadToSquare(position="top-left"),
    transforms.PadToMultiple(32),
    transforms.RandomAffine(20, (0.1, 0.1), fill="border"),
    transforms.RandomRotation(30, expand=True),
    v2.Compose([v2.ToImage(), transforms.PadDimensions((None, 111, 130))]),
]
SIZES = st.tuples(st.integers(50, 110), st.integers(50, 110))


@pytest.mark.parametrize("step", OWN, ids=lambda step: type(step).__name__)
@settings(max_examples=6)
@given(size=SIZES, seed=st.integers(0, 99))
def test_vistx_transforms_keep_every_kind_on_its_painted_pixels(step, size, seed):
    image, target = scene(*size)
    result = trace(step, image, seed, target=target)
    assert_on_their_objects(result.output, result.targets, is_tight=not hasattr(step, "degrees"))


@given(SIZES)
def test_a_letterbox_is_torchvisions_resize_and_pad_for_every_kind(size):
    image, target = scene(*size)
    resized = [round(side * 128 / max(size)) for side in size]
    top, left = ((128 - side) // 2 for side in resized)
    padding = [left, top, 128 - resized[1] - left, 128 - resized[0] - top]
    moved = transforms.Letterbox(128)(image, target)[1]
    if F.get_size(transforms.ResizeToFit(128)(F.resize(image, resized))) == resized:
        for name in target.keys() - {"labels"}:
            expected = F.pad(F.resize(target[name], resized), padding)
            assert (moved[name] - expected).abs().float().mean() < 0.5
            assert type(moved[name]) is type(expected)


@pytest.mark.parametrize("name", ["Detection", "Segmentation", "Small objects"])
@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_a_trace_ends_where_the_whole_transform_does(name, seed):
    skip_where_sanitizing_fails(name)
    transform, (image, target) = PRESETS[name].build(), scene()
    result = trace(transform, image, seed, target=target)
    torch.manual_seed(seed)
    expected, moved = transform(image, target)
    assert_same(result.output, expected)
    assert result.mask is not None
    for key, value in moved.items():
        assert_same(result.targets[key], value)


@pytest.mark.parametrize(
    "name",
    [
        *(name for name, entry in CATALOG.items() if entry.needs_targets),
        *["A.Resize", "A.PadIfNeeded", "A.RandomRotate90", "A.Affine", "A.OneOf"],
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_steps_that_need_targets_and_those_of_albumentations_move_them(name, seed):
    skip_where_sanitizing_fails(name)
    image, target = scene(240, 300)
    step = Step.of(name).build()
    result = trace(step, np.array(image) if name[0] == "A" else image, seed, target=target)
    assert result.steps[0].error is None
    assert result.mask.shape == result.targets["segmentation"].shape
    if name == "v2.RandomIoUCrop":  # it empties the boxes that it drops
        result = trace(v2.Compose([step, v2.SanitizeBoundingBoxes()]), image, seed, target=target)
    assert_on_their_objects(result.output, result.targets, 4, is_tight=name != "A.Affine")


def test_albumentations_drops_boxes_by_its_own_params_and_in_its_own_format():
    image, target = scene()
    boxes = F.convert_bounding_box_format(target["boxes"], new_format="XYWH").numpy()
    params = A.BboxParams("coco", ["labels"], min_visibility=0.9)
    crop, given = A.Compose([A.Crop(20, 0, 90, 60)], params), {"bboxes": boxes, "labels": [0, 1, 2]}
    result, expected = (
        trace(crop, np.array(image), target=given),
        crop(image=np.array(image), **given),
    )
    assert result.targets["labels"] == expected["labels"] == [1, 2]
    corners = result.targets["bboxes"].numpy()
    np.testing.assert_allclose(
        corners - np.c_[0 * corners[:, :2], corners[:, :2]], expected["bboxes"], atol=1e-3
    )


def test_a_step_of_ones_own_gets_the_target_if_it_takes_one():
    image, target = scene()
    paired = trace(lambda x, mask: (F.pad(x, 5), F.pad(mask, 5)), image, target=target["masks"])
    assert_same(paired.targets["masks"], F.pad(target["masks"], 5))
    assert int(paired.mask.sum()) == 60 * 90
    alone = trace(v1.Compose([v1.Resize(30), transforms.PadToSquare()]), image, target=target)
    assert (alone.steps[0].leaves_targets, alone.output.size) == (True, (45, 45))
    assert_same(alone.targets["boxes"], target["boxes"])


def test_on_bare_images_a_step_that_needs_boxes_is_not_checked(tmp_path):
    found = vistx.diagnose(PRESETS["Detection"], write_images(tmp_path, {"a.png": (9, 9)}))
    assert [(each.code, each.step) for each in found] == [("not-checked", "RandomIoUCrop")]


class Returning(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.make(*scene())


@pytest.mark.parametrize("labels", [[0, 1, 2], ["z", "a", "m"]])
@pytest.mark.parametrize("form", ["pascal_voc", "coco", "yolo"])
def test_plain_boxes_are_followed_through_a_watched_albumentations_pipeline(form, labels):
    steps = [A.HorizontalFlip(p=1), A.Resize(120, 100), A.PadIfNeeded(140, 140), A.Blur(p=0)]
    augment = A.Compose(steps, A.BboxParams(form, ["labels"]))

    def make(image, target):
        name = {"pascal_voc": "XYXY", "coco": "XYWH", "yolo": "CXCYWH"}[form]
        boxes = F.convert_bounding_box_format(target["boxes"], new_format=name).numpy()
        boxes = boxes / (90, 60, 90, 60) if form == "yolo" else boxes
        out = augment(image=np.array(image), bboxes=boxes, labels=labels)
        return out["image"], {"boxes": torch.tensor(out["bboxes"]), "labels": out["labels"]}

    result = watch(Returning(make), 0)
    for stage in result.stages[-4:]:
        (boxes,) = (x for x in stage.targets.values() if type(x) is tv_tensors.BoundingBoxes)
        assert_on_their_objects(stage.output, {"boxes": boxes, "labels": [0, 1, 2]})
        assert not stage.sample.schema.assumed_format


@pytest.mark.parametrize(
    ("name", "scale", "assumed"),
    [("XYXY", 1, "XYXY"), ("XYWH", 1, "XYWH"), ("CXCYWH", (90, 60, 90, 60), "CXCYWH in 0..1")],
)
def test_a_guessed_format_is_said_on_the_picture(name, scale, assumed):
    def make(image, target):
        boxes = F.convert_bounding_box_format(target["boxes"], new_format=name).numpy() / scale
        return image, {"boxes": boxes, "labels": target["labels"]}

    result = watch(Returning(make), 0)
    assert_on_their_objects(result.output, result.targets)
    assert f"boxes assumed {assumed}<" in vistx.show(result)._repr_html_()


def test_only_what_is_sure_to_be_a_label_mask_is_taken_for_one():
    def make(image, target):
        ids, ramp = target["segmentation"].numpy(), np.arange(60 * 90).reshape(60, 90)
        others = {"depth": ids, "matte": ids / 7, "clean": np.array(image), "grey": ramp % 256}
        return {"image": image, "y": ids.astype(np.int64), "mask": ids[None] / 1, **others}

    found = watch(Returning(make), 0).targets
    assert {key for key, x in found.items() if type(x) is tv_tensors.Mask} == {"y", "mask"}
