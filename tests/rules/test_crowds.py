"""Images with thousands of boxes or keypoints."""

import tracemalloc

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

from tests.datasets import Files
from tests.helpers import picture
from vistx import diagnose

SIDE = 256
MOVES = v2.Compose([v2.Resize(200), v2.RandomHorizontalFlip(1)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("crowd")
    (root / "photos/a").mkdir(parents=True)
    picture(16, 16).resize((SIDE, SIDE), 2).save(root / "photos/a/0.png")
    return root


def crowd(root, count, make):
    rng = np.random.default_rng(0)
    starts = rng.uniform(2, SIDE - 22, (count, 2))
    corners = np.hstack([starts, starts + rng.uniform(8, 20, (count, 2))])
    return Files(root, lambda _, path: make(PIL.Image.open(path), corners.tolist()))


def as_boxes(corners):
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(SIDE, SIDE))


def as_points(corners):
    return tv_tensors.KeyPoints(torch.tensor(corners)[:, :2], canvas_size=(SIDE, SIDE))


def stamp(heat, x, y):
    heat[int(y), int(x)] = 1


def with_heat_maps(image, corners):
    heat, dots = np.zeros((2, SIDE, SIDE), np.float32)
    for x, y, _, _ in corners:
        stamp(heat, x, y)
        cv2.circle(dots, (int(x), int(y)), 1, 1)
    return image, {"boxes": torch.tensor(corners), "heat": heat + dots}


def peak_bytes(dataset):
    tracemalloc.start()
    try:
        diagnose(None, dataset)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [as_boxes, as_points])
def test_memory_is_linear_in_the_labels(root, kind):
    def make(image, corners):
        return MOVES(image, kind(corners))

    assert peak_bytes(crowd(root, 4000, make)) < 5 * peak_bytes(crowd(root, 1000, make))


def test_a_function_that_is_called_for_each_box_keeps_no_image_for_each(root):
    few = peak_bytes(crowd(root, 250, with_heat_maps))
    assert peak_bytes(crowd(root, 500, with_heat_maps)) < 1.2 * few


@pytest.mark.parametrize("kind", [as_boxes, as_points])
@pytest.mark.parametrize("is_wrong", [True, False])
def test_a_crowd_that_misses_a_flip_is_named_though_each_lands_near_another(root, kind, is_wrong):
    def make(image, corners):
        image, labels = MOVES(image, kind(corners))
        if is_wrong:
            image = TF.hflip(image)
        if kind is as_boxes:
            labels = tv_tensors.wrap(labels[torch.randperm(len(labels))], like=labels)
        return image, labels

    found = diagnose(None, crowd(root, 10_000, make))
    alarms = [each.code for each in found if each.severity != "note"]
    assert alarms == ["label-misaligned"] * is_wrong


def test_a_crowd_that_is_cropped_and_rounded_is_quiet(root):
    crop = v2.Compose([MOVES, v2.RandomCrop(190), v2.SanitizeBoundingBoxes(3, labels_getter=None)])

    def make(image, corners):
        image, boxes = crop(image, as_boxes(corners))
        return image, tv_tensors.wrap(boxes.floor(), like=boxes)

    assert diagnose(None, crowd(root, 10_000, make)) == []
