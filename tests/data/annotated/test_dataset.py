"""The Dataset keeps each image's labels true through orientation and transforms."""

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import vistx
from tests import labelled
from tests.data.formats.helpers import (
    write_crowd_and_keypoints,
)
from tests.labelled import SCENES, painted, voc_text, write
from vistx import load_annotated


@pytest.mark.parametrize("polygons", [False, True])
def test_it_trains_as_it_is(polygons, tmp_path):
    steps = [v2.RandomAffine(10), vistx.transforms.PadToMultiple(8), v2.SanitizeBoundingBoxes()]
    transforms = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    dataset = load_annotated(
        labelled.write_yolo(tmp_path, polygons=polygons), transforms=transforms
    )
    ((batch, targets),) = DataLoader(dataset, 3, collate_fn=vistx.pad_collate)
    assert batch.sizes == vistx.image_sizes(dataset) == [(40, 80), (64, 32), (24, 24)]
    for image, target in zip(batch.unpad(), targets, strict=True):
        assert ("masks" in target) == polygons
        labelled.assert_on_their_objects(image, target, is_tight=False)


@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_a_turned_photo_is_given_the_way_up_that_it_was_labelled(is_drawn_upright, tmp_path):
    size, objects = SCENES["a"]
    image, exif = painted(size, objects)[0], PIL.Image.Exif()
    exif[0x0112] = 6
    (image.rotate(90, expand=True) if is_drawn_upright else image).save(
        tmp_path / "a.png", exif=exif
    )
    write(tmp_path / "a.xml", voc_text("a.png", size, objects))
    dataset = load_annotated(tmp_path)
    assert (dataset[0][0].tobytes(), dataset.sizes) == (image.tobytes(), [size])


def test_keypoints_are_dropped_with_their_boxes(tmp_path):
    document = labelled.coco_document()
    for record in document["annotations"]:
        record["keypoints"] = [*record["bbox"][:2], 2]
    crop = v2.Compose([v2.Pad([-30, 0, 0, 0]), v2.SanitizeBoundingBoxes(), v2.Pad(1)])
    dataset = load_annotated(labelled.write_coco(tmp_path, document), transforms=crop)
    target = dataset[0][1]
    assert (target["keypoints"].tolist(), target["visibility"].tolist()) == ([[[11, 11]]], [[2]])
    assert vistx.show(dataset).tiles[0][1].labels.points.tolist() == [[[11, 11]]]


CROP = v2.Pad([-50, 0, 0, 0])

SANITIZE = v2.SanitizeBoundingBoxes()


@pytest.mark.parametrize(
    "steps",
    [
        [CROP, SANITIZE],
        [CROP, v2.Pad([20, 0, 0, 0]), v2.RandomHorizontalFlip(1), SANITIZE],
        [v2.RandomApply([CROP, SANITIZE], 1)],
        [v2.RandomApply(torch.nn.ModuleList([CROP]), 1), v2.RandomChoice([v2.Compose([SANITIZE])])],
    ],
)
def test_rows_follow_their_boxes_and_a_keypoint_that_is_cut_off_is_not_visible(steps, tmp_path):
    dataset = load_annotated(write_crowd_and_keypoints(tmp_path), transforms=v2.Compose(steps))
    for target in (dataset[0][1], vistx.watch(dataset, 0).targets):
        assert (len(target["boxes"]), len(target["keypoints"])) == (1, 1)
        assert (target["iscrowd"].tolist(), target["visibility"].tolist()) == ([1], [[0, 2]])
    shown = vistx.show(dataset).tiles[0][1].labels
    assert np.isfinite(shown.points).all(2).tolist() == [[False, True]]


def test_a_set_inside_a_dataset_shows_only_its_own_steps(tmp_path):
    inner = load_annotated(write_crowd_and_keypoints(tmp_path))
    inner.transforms = v2.Compose([CROP, SANITIZE])

    class Outer(Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return inner[index]

    assert [step.name for step in vistx.watch(Outer(), 0).steps] == ["Pad", "SanitizeBoundingBoxes"]


def test_a_flip_keeps_a_keypoint_in_the_last_pixel(tmp_path):
    document = labelled.coco_document()
    document["annotations"][0]["keypoints"] = [79.6, 39.6, 2]
    flip = v2.RandomHorizontalFlip(1)
    dataset = load_annotated(labelled.write_coco(tmp_path, document), transforms=flip)
    assert dataset[0][1]["visibility"].tolist() == [[2], [0]]
